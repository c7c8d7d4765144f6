"""Figures of how tuned models differ from their base, for `compare` and for the arms of a sweep.

Each table's `series` column labels its rows. The checkpoints of one condition share a label.
"""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe import plots
from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, rows_of, where
from pragmaprobe.plots.changes import lines
from pragmaprobe.plots.drawing import curve, level, title
from pragmaprobe.plots.palettes import GREY
from pragmaprobe.reports.page import Exhibit
from pragmaprobe.reports.style import finish, panels, wrapped_panels

Palette = Mapping[str, str]

_BAND = ("change", "band_low", "band_high")


def change_exhibits(tables: Tables, palette: Palette, suffix: str = "") -> list[Exhibit]:
    exhibits = [
        Exhibit(
            "Debiased linear CKA with the base, where 1 means the same geometry, and the mean relative shift with a "
            "95% interval. A few wide dimensions can rule the plain CKA. An undefined measure is left blank.",
            _similarity(tables, palette),
            f"similarity{suffix}",
            tables=["similarity", "noise_floor"],
        )
    ]
    if len(rows_of(tables, "directions")):
        caption = (
            "Above: the cosine of the mean shift with the base's direction between two levels. Below: the cosine of "
            "that direction in the tuned model with the base's, where 1 means that it has not turned. 95% intervals."
        )
        exhibits.append(
            Exhibit(caption, _directions(tables["directions"], palette), f"directions{suffix}", tables=["directions"])
        )
    if len(changes := rows_of(tables, "distance_changes", space=HEADLINE_SPACE)):
        caption = (
            "Paired changes in centroid distance in the standardised space. The 95% bands cover all layers at once."
        )
        exhibits.append(
            Exhibit(caption, _distances(changes, palette), f"distance-changes{suffix}", tables=["distance_changes"])
        )
    if len(changes := rows_of(tables, "probe_changes")):
        caption = (
            f"The linear probe on unseen {changes['split'].iloc[0]}s. Left: the paired change in accuracy, with a "
            "95% band for all layers at once. Middle: the base's probe, applied to the tuned model as it is. Right: "
            "the same after taking out the shift that all sentences share."
        )
        exhibits.append(Exhibit(caption, _probes(changes, palette), f"probe-changes{suffix}", tables=["probe_changes"]))
    if len(pooled := rows_of(tables, "conditions")):
        caption = "Means over the checkpoints of a condition, with 95% intervals across those checkpoints."
        exhibits.append(Exhibit(caption, _conditions(pooled, palette), f"conditions{suffix}", tables=["conditions"]))
    return exhibits


def _similarity(tables: Tables, palette: Palette) -> Figure:
    colors = {name: palette[name] for name in tables["similarity"]["series"].unique()}
    figure, (axes,) = panels(1, 3, sharex=True)
    for axis, measure in zip(axes, ("cka", "cka_standardised", "shift"), strict=True):
        plots.similarity(tables, measure=measure, colors=colors, legend=False, ax=axis).set_title("")
    return finish(figure)


def _directions(rows: pd.DataFrame, palette: Palette) -> Figure:
    pairs = rows.groupby(["factor", "from_level", "to_level"], sort=False)
    figure, axes = panels(2, len(pairs), height=2.1, sharex=True, sharey="row")
    for column, ((factor, start, end), own) in zip(axes.T, pairs, strict=True):
        for axis, name in zip(column, ("shift_cosine", "direction_cosine"), strict=True):
            lines(axis, own, [name, f"{name}_low", f"{name}_high"], palette)
        level(column[0], 0)
        title(column[0], f"{factor}: {start} to {end}")
    axes[0][0].set_ylabel("Cosine of the shift")
    axes[1][0].set_ylabel("Cosine of the direction")
    return finish(figure)


def _distances(changes: pd.DataFrame, palette: Palette) -> Figure:
    measure = changes["measure"].iloc[0]
    factors = where(changes, measure=measure).groupby("factor", sort=False)
    figure, axes = wrapped_panels(len(factors), sharey=True)
    for axis, (factor, rows) in zip(axes, factors, strict=True):
        lines(axis, rows, _BAND, palette)
        level(axis, 0)
        title(axis, factor)
    return finish(figure, ylabel="Change in relative distance" if measure == "relative" else "Change in distance")


def _probes(changes: pd.DataFrame, palette: Palette) -> Figure:
    factors = changes.groupby("factor", sort=False)
    figure, axes = panels(len(factors), 3, height=2.1, sharex=True)
    for (change, *transfers), (factor, rows) in zip(axes, factors, strict=True):
        lines(change, rows, _BAND, palette, 100)
        level(change, 0)
        change.set_ylabel("Change (points)")
        title(change, factor)
        for axis, name in zip(transfers, ("transfer", "recentred"), strict=True):
            if rows[name].notna().any():
                base = rows.dropna(subset=name).drop_duplicates("layer")
                curve(axis, base, ["base_accuracy"], GREY, 100, label="the base itself", linestyle="--", marker="")
            lines(axis, rows, [name, f"{name}_low", f"{name}_high"], palette, 100)
            level(axis, 100 * rows["chance"].iloc[0], "chance")
            axis.set(ylabel="Accuracy (%)", ylim=(-3, 103))
            title(axis, factor, name)
    return finish(figure)


def _conditions(pooled: pd.DataFrame, palette: Palette) -> Figure:
    shown = pooled[pooled["measure"].isin(["cka", "shift", "relative_change", "accuracy_change"])]
    measures = shown.groupby(["measure", "factor"], sort=False)
    figure, axes = wrapped_panels(len(measures), height=2.1)
    for axis, ((measure, factor), rows) in zip(axes, measures, strict=True):
        lines(axis, rows, ["mean", "low", "high"], palette)
        axis.set(xlabel="Layer", ylabel="CKA" if measure == "cka" else measure.replace("_", " ").capitalize())
        title(axis, factor)
    return finish(figure, xlabel=None)
