"""The figures that `tuning-study` has beyond a sweep's, each from the rows of one model and prompt format."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, rows_of, where
from pragmaprobe.plots.arms import STATE_MEASURES
from pragmaprobe.plots.drawing import curve, level, title
from pragmaprobe.plots.palettes import GREY
from pragmaprobe.reports.forest import forest, row_height
from pragmaprobe.reports.style import finish, panels

Palette = Mapping[str, str]


def by_layer(tables: Tables, palette: Palette) -> Figure:
    """A row for the distances and one for the probe, and a column for each factor."""
    views = {"relative": rows_of(tables, "distance_changes", space=HEADLINE_SPACE, measure="relative")}
    if "probe_changes" in tables:
        views["accuracy"] = tables["probe_changes"].rename(columns={"accuracy": "value", "base_accuracy": "base_value"})
    views = {measure: rows for measure, rows in views.items() if len(rows)}
    factors = list(dict.fromkeys(factor for rows in views.values() for factor in rows["factor"]))
    figure, axes = panels(len(views), len(factors), sharex=True)
    for line, (measure, rows) in zip(axes, views.items(), strict=True):
        scale = 100 if measure == "accuracy" else 1
        line[0].set_ylabel(STATE_MEASURES[measure][0])
        for axis, factor in zip(line, factors, strict=True):
            if not len(own := where(rows, factor=factor)):
                axis.remove()
                continue
            curve(axis, own.drop_duplicates("layer"), ["base_value"], GREY, scale, label="base", linestyle="--")
            for series, seeds in own.groupby("series", sort=False):
                pooled = rows_of(tables, "conditions", series=series, measure=measure, factor=factor)
                drawn = (pooled, ["mean", "low", "high"]) if len(pooled) else (seeds, ["value"])
                curve(axis, *drawn, palette[series], scale, label=series)
            if measure == "accuracy":
                level(axis, 100 * own["chance"].iloc[0], "chance")
                axis.set_ylim(-3, 103)
            elif " - " in factor:
                level(axis, 0)
            title(axis, factor)
    return finish(figure)


def retention(rows: pd.DataFrame, palette: Palette) -> Figure:
    arms, tasks = rows[rows["layers"] != "base"], list(rows["task"].unique())
    names = arms["series"] + (", seed " + arms["seed"].astype(str) if arms["seed"].nunique() > 1 else "")
    colours = dict(zip(names, arms["series"].map(palette), strict=True))
    figure, ((axis,),) = panels(1, 1, row_height(len(tasks), len(colours)))
    forest(axis, arms.assign(series=names), "task", tasks, ["difference", "difference_low", "difference_high"], colours)
    axis.axvline(0, color=GREY, linewidth=0.8)
    return finish(figure, "Change from the base (points)")
