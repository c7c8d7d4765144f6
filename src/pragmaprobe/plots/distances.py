"""The crossover study's panel: each factor's centroid distance over layers."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes

from pragmaprobe.data.tidy import HEADLINE_SPACE, rows_of, where
from pragmaprobe.plots.drawing import MINUS, curve, level, width
from pragmaprobe.plots.palettes import GREY, LEVEL_COLOURS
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
)

DISTANCES = {
    "relative": (["relative", "low", "high"], "Relative centroid distance"),
    "distance": (["distance", "distance_low", "distance_high"], "Centroid distance"),
    "cross_validated": (["cross_validated", "cv_low", "cv_high"], "Cross-validated squared distance"),
}
"""Each measure's columns, and its axis's label."""
GAP = ["gap", "band_low", "band_high"]


def crossover(
    result: Plottable,
    *,
    model: ModelName | None = None,
    prompt_format: str | None = None,
    space: str = HEADLINE_SPACE,
    seed: int | None = None,
    region: str | None = None,
    measure: str | None = None,
    untrained: bool = False,
    marker: bool = True,
    labels: Labels | None = None,
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each factor's centroid distance over layers, with its 95% band, and mark the crossover if there is one.

    `measure` is "relative" (the default for several factors), "distance", "cross_validated", or "gap": the second
    factor's lead over the first, with the band over all layers that decides whether there is a crossover. Curves that
    cross without that support get no marker. `untrained` draws the model's untrained baseline in its place.
    """
    prefix = "baseline_" if untrained else ""
    tables = at_region(tables_of(result, f"{prefix}distances", "crossover"), f"{prefix}distances", region)
    rows = tables[f"{prefix}distances"]
    baseline = {"baseline": "untrained"} if untrained else {}
    if untrained:
        rows = chosen(rows, "baseline", "untrained")
    rows = chosen(of_seed(of_format(of_model(tables, rows, model), prompt_format), seed), "space", space)
    view = key_of(rows, "model", "prompt_format", "seed", "space") | baseline
    factors = rows["factor"].unique().tolist()
    measure = one_of("measure", measure, measures(factors))
    if measure == "gap":
        tables_of(tables, f"{prefix}leads", "crossover")
    if marker and len(factors) > 1:
        # Without this table, a missing marker would pass for the finding that there is no crossover.
        tables_of(tables, f"{prefix}crossovers", "crossover")

    panel = Panel(tables, labels, colors, ax)
    if measure == "gap":
        curve(panel.ax, where(tables[f"{prefix}leads"], **view), GAP, GREY)
        level(panel.ax, 0)
        ylabel = gap_label([panel.label(factor) for factor in factors])
    else:
        columns, ylabel = DISTANCES[measure]
        for factor, colour in panel.palette(factors).items():
            curve(panel.ax, where(rows, factor=factor), columns, colour, label=panel.label(factor))
        for layer in rows.loc[~rows["defined"], "layer"].unique():
            panel.ax.axvspan(layer - 0.5, layer + 0.5, color="#e6e6e6", linewidth=0, zorder=0, label="undefined")
    if marker:
        _mark_crossover(panel.ax, rows_of(tables, f"{prefix}crossovers", **view))
    heading = [panel.model(view["model"]), *baseline.values(), view["prompt_format"]]
    if view["space"] != HEADLINE_SPACE:
        heading.append(f"{view['space']} space")
    return panel.finish(heading, "Layer", ylabel, legend=legend)


def measures(factors: Sequence[str]) -> list[str]:
    """The measures that these factors have, with the default first."""
    return [*DISTANCES, "gap"] if len(factors) > 1 else ["distance", "cross_validated"]


def gap_label(factors: Sequence[str]) -> str:
    return f"{factors[1]} {MINUS} {factors[0]}\n(cross-validated)"


def _mark_crossover(axis: Axes, crossovers: pd.DataFrame) -> None:
    for found in crossovers.to_dict("records"):
        if found["claimed"]:
            label, colour = "claimed crossover, with its interval", LEVEL_COLOURS[0]
            axis.axvline(found["layer"], color=colour, linewidth=width(1), label=label)
            axis.axvspan(found["low"], found["high"], color=colour, alpha=0.1, linewidth=0)
