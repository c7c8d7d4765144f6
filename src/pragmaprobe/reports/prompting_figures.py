"""The figures of `prompting`."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pragmaprobe.data.tidy import Tables, rows_of, where
from pragmaprobe.plots.drawing import title
from pragmaprobe.plots.palettes import GREY
from pragmaprobe.reports.forest import forest, grid, marks, row_height, tick
from pragmaprobe.reports.style import finish, panels, wrapped_panels

Palette = Mapping[str, str]


def accuracy(tables: Tables, palette: Palette) -> Figure:
    rows, levels = tables["accuracy"], tables["levels"].iloc[0]
    methods, tests = rows["method"].unique().tolist(), rows_of(tables, "contrasts", family="baselines")
    baselines = tests["versus"].unique() if len(tests) else []
    figure, ((first, *rest),) = panels(1, 1 + len(baselines), row_height(len(methods), len(palette)), sharey=True)
    forest(first, rows, "method", methods, ("accuracy", "low", "high"), palette)
    marks(first, [levels["chance"]] * len(methods), "chance", ":")
    marks(first, [levels["human"]] * len(methods), "people", "-")
    first.set(xlim=(0, 100), xlabel="Accuracy (%)")
    for axis, versus in zip(rest, baselines, strict=True):
        forest(axis, where(tests, versus=versus), "method", methods, ("difference", "low", "high"), palette)
        axis.axvline(0, color=GREY, linewidth=0.8)
        axis.set_xlabel(f"Difference from {versus} (points)")
    return finish(figure, None)


def phenomena(tables: Tables) -> Figure:
    models, levels = tables["phenomena"].groupby("series", sort=False), tables["phenomenon_levels"]
    methods = tables["phenomena"]["method"].unique().tolist()
    known = levels.set_index("phenomenon")[["chance", "human"]].dropna(axis=1).rename(columns={"human": "people"}).T
    figure, axes = wrapped_panels(len(models), row_height(len(methods) + len(known)) + 0.5, sharey=True)
    for axis, (series, rows) in zip(axes, models, strict=True):
        shares = rows.pivot_table("accuracy", "method", "phenomenon").reindex(index=methods, columns=known.columns)
        grid(axis, pd.concat([shares, known]), 1)
        axis.axhline(len(methods) - 0.5, color="white", linewidth=3)
        title(axis, series)
    return figure


def lengths(rows: pd.DataFrame, palette: Palette) -> Figure:
    figure, (axes,) = panels(1, 2, sharey=True)
    for axis, kind in zip(axes, ("prompt", "reply"), strict=True):
        for series, own in rows.groupby("series", sort=False):
            axis.plot(own[f"{kind}_tokens"], 100 * own["accuracy"], "o", color=palette[series], label=series, ms=4)
        axis.set_xlabel(f"Mean {kind} length (tokens)")
    return finish(figure, None, "Accuracy (%)")


def layer_maps(measures: Mapping[str, pd.DataFrame]) -> Figure:
    """Each table has `method`, `layer` and `value`, and may say where the value is `reliable`."""
    methods = next(iter(measures.values()))["method"].unique().tolist()
    figure, (axes,) = panels(1, len(measures), row_height(len(methods)) + 0.6, sharey=True)
    figure.set_figwidth(1.3 + 3 * len(measures))
    for axis, (label, rows) in zip(axes, measures.items(), strict=True):
        values = rows.pivot(index="method", columns="layer", values="value").reindex(methods).to_numpy(dtype=float)
        most = np.nanmax(np.abs(values), initial=1e-6)
        axis.set_facecolor("#bbbbbb")
        image = axis.imshow(values, cmap="RdBu_r", vmin=-most, vmax=most, aspect="auto")
        figure.colorbar(image, ax=axis, location="top", label=label)
        if "reliable" in rows:
            sure = rows[rows["reliable"]]
            axis.plot(sure["layer"], [methods.index(name) for name in sure["method"]], ".", color="black", ms=2)
        axis.set_yticks(range(len(methods)), list(map(tick, methods)))
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    return finish(figure)
