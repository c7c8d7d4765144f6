"""A sweep's judged answers, with the paper's figure: the judged score against the first tuned layer."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pragmaprobe.data.tidy import Tables, arm_names, short_names
from pragmaprobe.plots.drawing import title
from pragmaprobe.plots.palettes import GREY, colours
from pragmaprobe.reports.audit_page import audit_marks, audit_section
from pragmaprobe.reports.judged_exhibits import MEASURES, browser, caveats, score_tables
from pragmaprobe.reports.page import Exhibit, Section
from pragmaprobe.reports.style import finish, house_style, wrapped_panels
from pragmaprobe.reports.views import labelled


def judged_sections(tables: Tables, record: Mapping[str, Any], *, by_layer: bool) -> list[Section]:
    if "verdicts" not in tables:
        return []
    caption = (
        "{} against the first tuned layer, with 95% intervals. Each seed has its own point, and a line joins "
        "ranges of one kind. The grey band is the untuned model."
    )
    with house_style():
        figures = [
            Exhibit(caption.format(label), _by_first_layer(tables[measure], measure), measure, tables=[measure])
            for measure, label in MEASURES.items()
            if measure in tables and by_layer
        ]
    return [
        Section("Free answers, judged", [*figures, *score_tables(tables, record)], caveats(tables, record)),
        audit_section(tables),
        Section("Free answers", browser(tables)),
    ]


def _by_first_layer(scores: pd.DataFrame, measure: str) -> Figure:
    scores = labelled(scores).assign(line=_lines(scores))
    groups, names = scores.groupby(["series", "dataset", "judge"], sort=False), short_names(scores["judge"])
    figure, axes = wrapped_panels(len(groups), 3)
    palette = colours(scores.loc[scores["layers"] != "base", "line"].unique())
    for axis, ((series, dataset, judge), rows) in zip(axes, groups, strict=True):
        _draw(axis, rows, measure, palette)
        title(axis, series, dataset, names[judge], audit_marks(rows).iloc[0])
    return finish(figure, "First tuned layer", MEASURES[measure])


def _lines(scores: pd.DataFrame) -> list[str]:
    """A line joins the ranges that end at the last tuned layer. Those that end earlier go together by their width."""
    spans = {layers: tuple(map(int, layers.split("-"))) for layers in scores["layers"] if "-" in layers}
    top = max((last for _, last in spans.values()), default=0)
    kinds = {
        layers: f"up to layer {top}" if last == top else f"{last - first + 1} layers wide"
        for layers, (first, last) in spans.items()
    }
    return arm_names(scores.assign(layers=scores["layers"].replace(kinds)), scores)


def _draw(axis: Axes, rows: pd.DataFrame, measure: str, palette: Mapping[str, str]) -> None:
    for level, low, high in rows.loc[rows["layers"] == "base", [measure, "low", "high"]].to_numpy(dtype=float):
        axis.axhline(level, color=GREY, linewidth=1, label="base")
        if not np.isnan(low):
            axis.axhspan(low, high, color=GREY, alpha=0.15, linewidth=0)
    arms = rows[rows["layers"] != "base"]
    for (line, _), own in arms.groupby(["line", "seed"], sort=False):
        first = [0 if layers == "all" else int(layers.split("-")[0]) for layers in own["layers"]]
        axis.plot(first, own[measure], "o-", color=palette[line], linewidth=1.3, label=line)
        axis.vlines(first, own["low"], own["high"], color=palette[line], linewidth=1.3)
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
