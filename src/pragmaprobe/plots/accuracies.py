"""The probe study's panel: how well each factor can be read at each layer."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any, NamedTuple

import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes

from pragmaprobe.data.tidy import TEST, Tables, rows_of, where
from pragmaprobe.plots.drawing import curve, level, width
from pragmaprobe.plots.palettes import GREY
from pragmaprobe.plots.panel import Colors, Labels, Panel
from pragmaprobe.plots.selection import (
    ModelName,
    Plottable,
    at_region,
    chosen,
    key_of,
    of_format,
    of_model,
    of_seed,
    one_of,
    tables_of,
    values_of,
)


class _Measure(NamedTuple):
    table: str
    columns: Sequence[str]
    scale: float
    ylabel: str


_MEASURES = {
    "accuracy": _Measure("probes", ("accuracy", "low", "high"), 100, "Accuracy (%)"),
    "cues": _Measure("cues", ("share", "low", "high"), 100, "Indirect acts sorted\nby {factor} (%)"),
    "compression": _Measure("code_lengths", ("compression",), 1, "Compression\n(uniform / online code)"),
    "selectivity": _Measure("selectivity", ("selectivity", "low", "high"), 100, "Selectivity (points)"),
}
_NO_EFFECT: dict[str, tuple[float, str | None]] = {
    "cues": (50, "neither cue"),
    "compression": (1, None),
    "selectivity": (0, None),
}


def probes(
    result: Plottable,
    *,
    model: ModelName | None = None,
    prompt_format: str | None = None,
    seed: int | None = None,
    region: str | None = None,
    factor: str | None = None,
    split: str | None = None,
    probe: str | Sequence[str] | None = None,
    measure: str = "accuracy",
    baselines: bool = True,
    labels: Labels | None = None,
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw a probe's accuracy over layers, with its 95% band, its baselines and chance.

    By default it shows every factor, on the split that the finding rests on: unseen frames, or else unseen groups.
    `probe` may be a list, whose first gets the band and the baselines. `measure` is "accuracy", "selectivity",
    "compression" or "cues".
    """
    measure = one_of("measure", measure, _MEASURES)
    shown = _MEASURES[measure]
    tables = at_region(tables_of(result, shown.table, "probe"), shown.table, region)
    rows = of_seed(of_format(of_model(tables, tables[shown.table], model), prompt_format), seed)
    if factor is not None:
        rows = chosen(rows, "factor", factor)
    # Code lengths are those of the linear probe alone, and cues have a split of their own.
    kinds, splits = rows.get("probe", ["linear"]), rows.get("split", [None])
    split = one_of("split", split, sorted(splits, key=lambda name: (name != "frame", name != "group")))
    asked = [probe] if isinstance(probe, str) else probe or ()
    kinds = [one_of("probe", kind, kinds) for kind in asked] or [one_of("probe", None, kinds)]
    view = key_of(rows, "model", "prompt_format", "seed") | ({"split": split} if split else {})
    rows = where(rows, **view)

    panel = Panel(tables, labels, colors, ax)
    palette, factors = panel.palette(values_of(tables, "factor")), rows["factor"].unique().tolist()
    for each in factors:
        name, colour = panel.label(each), palette[each]
        views = [view | {"factor": each} | ({"probe": kind} if "probe" in rows else {}) for kind in kinds]
        legends = [f"{name}, {kind.replace('_', '-')} probe" for kind in kinds]
        curve(panel.ax, where(rows, **views[0]), shown.columns, colour, shown.scale, label=legends[0])
        for own, label, dashes in zip(views[1:], legends[1:], cycle(["--", (0, (6, 2)), (0, (3, 1, 1, 1, 1, 1))])):
            line: dict[str, Any] = {"label": label, "linestyle": dashes, "marker": ""}
            curve(panel.ax, where(rows, **own), shown.columns[:1], colour, shown.scale, **line)
        if baselines:
            _baselines(panel.ax, tables, shown, views[0], (name, colour) if len(factors) > 1 else None)
    if measure == "accuracy":
        _chance(panel, rows)
    else:
        level(panel.ax, *_NO_EFFECT[measure])
    if measure in ("accuracy", "cues"):
        panel.ax.set_ylim(-3, 103)
    heading = [panel.model(view["model"]), view["prompt_format"], held_out(split) if split else ""]
    return panel.finish(heading, "Layer", shown.ylabel.format(factor=panel.label(factors[0])), legend=legend)


def held_out(split: str) -> str:
    """Say what a split tests a probe on."""
    if split == TEST:
        return "the test set"
    return f"trained on {split.removeprefix('across ')}" if split.startswith("across ") else f"unseen {split}s"


def _baselines(
    axis: Axes, tables: Tables, shown: _Measure, view: dict[str, Any], factor: tuple[str, Any] | None
) -> None:
    """Where several factors share the panel, their baselines bear the name and the colour in `factor`."""
    prefix, colour, words_colour = "", GREY, rcParams["text.color"]
    if factor:
        prefix, colour, words_colour = f"{factor[0]}, ", factor[1], factor[1]
    if len(rows := rows_of(tables, f"baseline_{shown.table}", baseline="untrained", **view)):
        line: dict[str, Any] = {"linewidth": width(0.9), "marker": "", "linestyle": (0, (1, 1)) if factor else "-"}
        curve(axis, rows, shown.columns, colour, shown.scale, label=f"{prefix}untrained model", **line)
    if len(rows := rows_of(tables, f"baseline_{shown.table}", baseline="bag of words", **view)):
        height = shown.scale * rows[shown.columns[0]].iloc[0]
        level(axis, height, f"{prefix}bag of words", color=words_colour, linestyle="-.", linewidth=width(0.9))


def _chance(panel: Panel, rows: pd.DataFrame) -> None:
    """Factors with different numbers of levels differ in chance."""
    chances = rows.groupby("chance", sort=False)["factor"].unique()
    for chance, factors in zip(chances.index, chances, strict=True):
        label = "chance" if len(chances) == 1 else f"chance for {', '.join(map(panel.label, factors))}"
        level(panel.ax, 100 * chance, label)
