"""The probe study's figures. Each is drawn from the rows of one model and prompt format."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables, rows_of, where
from pragmaprobe.reports.curves import curve, finish, level, title
from pragmaprobe.reports.style import GREY, colours, panels


def accuracy(tables: Tables) -> Figure:
    """A column for each factor, and a row for each split."""
    rows = tables["probes"]
    splits = {factor: own["split"].unique() for factor, own in rows.groupby("factor", sort=False)}
    figure, axes = panels(max(map(len, splits.values())), len(splits), height=1.8, sharex=True, sharey=True)
    for column, (factor, names) in zip(axes.T, splits.items(), strict=True):
        for axis, split in zip(column, names, strict=False):
            _with_baselines(axis, tables, "probes", ["accuracy", "low", "high"], 100, factor=factor, split=split)
            level(axis, 100 * where(rows, factor=factor)["chance"].iloc[0], "chance")
            held_out = (
                f"trained on {split.removeprefix('across ')}" if split.startswith("across ") else f"unseen {split}s"
            )
            title(axis, factor, held_out)
        for axis in column[len(names) :]:
            axis.set_axis_off()
    axes[0][0].set_ylim(-3, 103)
    return finish(figure, ylabel="Accuracy (%)")


def cues(tables: Tables) -> Figure:
    factor = tables["cues"]["factor"].iloc[0]
    figure, axes = panels(1, 1)
    _with_baselines(axes[0][0], tables, "cues", ["share", "low", "high"], 100, factor=factor)
    level(axes[0][0], 50, "neither cue")
    axes[0][0].set_ylim(-3, 103)
    return finish(figure, ylabel=f"Indirect acts sorted\nby {factor} (%)")


def compression(tables: Tables) -> Figure:
    figure = _by_factor(tables, "code_lengths", ["compression"], 1, reference=1)
    return finish(figure, ylabel="Compression\n(uniform / online code)")


def selectivity(tables: Tables) -> Figure:
    figure = _by_factor(tables, "selectivity", ["selectivity", "low", "high"], 100, reference=0)
    return finish(figure, ylabel="Selectivity (points)")


def _by_factor(tables: Tables, name: str, columns: Sequence[str], scale: float, reference: float) -> Figure:
    factors = tables[name]["factor"].unique()
    figure, axes = panels(1, len(factors))
    for axis, factor in zip(axes[0], factors, strict=True):
        _with_baselines(axis, tables, name, columns, scale, factor=factor)
        level(axis, reference)
        title(axis, factor)
    return figure


def _with_baselines(axis: Axes, tables: Tables, name: str, columns: Sequence[str], scale: float, **view: Any) -> None:
    factor = view["factor"]
    colour = colours(tables["probes"]["factor"].unique())[factor]
    linear = view | ({"probe": "linear"} if "probe" in tables[name] else {})
    curve(axis, where(tables[name], **linear), columns, colour, scale, label=f"{factor}, linear probe")
    if "probe" in linear:
        rows = where(tables[name], probe="mass_mean", **view)
        curve(axis, rows, columns[:1], colour, scale, label=f"{factor}, mass-mean probe", linestyle="--", marker="")
    if len(rows := rows_of(tables, f"baseline_{name}", baseline="untrained", **linear)):
        curve(axis, rows, columns, GREY, scale, label="untrained model", linewidth=0.9, marker="")
    if len(rows := rows_of(tables, f"baseline_{name}", baseline="bag of words", **linear)):
        axis.axhline(
            scale * rows[columns[0]].iloc[0], color="black", linestyle="-.", linewidth=0.9, label="bag of words"
        )
