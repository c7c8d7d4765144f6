"""Figures of paths through training. In the tables, `series` names each condition, and `run` tells its runs apart."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, MaxNLocator

from pragmaprobe.data.tidy import EFFECT, where
from pragmaprobe.plots.arms import STATE_MEASURES, first_two_factors
from pragmaprobe.plots.drawing import MINUS, curve, level, title
from pragmaprobe.plots.palettes import GREY, LEVEL_COLOURS
from pragmaprobe.reports.style import finish, panels, wrapped_panels

Palette = Mapping[str, str]
View = Mapping[str, Any]
"""The values that pick one measure's rows."""
_UNITS = {"accuracy": "points", "test_accuracy": "points", "test_accuracy_without_context": "points"}


def by_layer(rows: pd.DataFrame, palette: Palette) -> Figure:
    """The middle and the last layer, which are fixed in advance."""
    last, factors = int(rows["layer"].max()), first_two_factors(rows)
    distance = "relative" if (rows["measure"] == "relative").any() else "distance"
    views = [
        *(("accuracy", factor) for factor in factors[-1:]),
        *((distance, factor) for factor in factors),
        ("cka", ""),
    ]
    views = [view for view in views if len(where(rows, measure=view[0], factor=view[1]))]
    layers = list(dict.fromkeys(((last + 1) // 2, last)))
    figure, axes = panels(len(views), len(layers), height=1.8, sharex=True, sharey="row")
    for line, (measure, factor) in zip(axes, views, strict=True):
        for axis, layer in zip(line, layers, strict=True):
            _runs(axis, where(rows.dropna(subset="layer"), measure=measure, factor=factor, layer=layer), palette)
            title(axis, factor, f"layer {layer}")
        line[0].set_ylabel(STATE_MEASURES[measure][0])
    return finish(figure, "Step")


def overall(rows: pd.DataFrame, palette: Palette) -> Figure:
    """The measures that have no layer: each test set's accuracy, and the crossover."""
    datasets = where(rows, measure="test_accuracy")["dataset"].unique()
    has_crossover = (rows["measure"] == "crossover").any()
    figure, axes = wrapped_panels(len(datasets) + has_crossover)
    for axis, dataset in zip(axes, datasets, strict=False):
        _runs(axis, where(rows, measure="test_accuracy", dataset=dataset), palette)
        blind = where(rows, measure="test_accuracy_without_context", dataset=dataset)
        _runs(axis, blind, palette, linestyle="--", marker="")
        axis.plot([], [], "--", color=GREY, linewidth=1, label="without the context" if len(blind) else None)
        axis.set_ylabel("Accuracy (%)")
        title(axis, dataset)
    if has_crossover:
        _crossovers(axes[-1], rows, palette)
    for axis in axes:
        axis.set_xlabel("Step")
    return finish(figure, None)


def differences(rows: pd.DataFrame, names: Sequence[tuple[str, View]]) -> Figure:
    """A panel for each measure, at the last layer, and a line for each pair of conditions."""
    figure, axes = wrapped_panels(len(names), height=2.3)
    for axis, (name, view) in zip(axes, names, strict=True):
        own = where(rows, **view)
        own = own[own["layer"] == own["layer"].max()] if own["layer"].notna().any() else own
        pairs = rows[["series", "rival"]].drop_duplicates().itertuples(index=False)
        for (series, rival), colour in zip(pairs, LEVEL_COLOURS, strict=False):
            pair, label = where(own, series=series, rival=rival), f"{series} {MINUS} {rival}"
            curve(axis, pair, ["change", "band_low", "band_high"], colour, _scale(own), x="step", label=label)
        level(axis, 0)
        unit = _UNITS.get(view["measure"])
        axis.set(xlabel="Step", ylabel=f"Difference ({unit})" if unit else "Difference")
        title(axis, name)
    return finish(figure, None)


def step_map(rows: pd.DataFrame, names: Sequence[tuple[str, View]]) -> Figure:
    """A row for each comparison, and a column for each measure, whose panels share one scale."""
    pairs = rows.groupby(["series", "rival"], sort=False)
    figure, axes = panels(len(pairs), len(names), height=2.3, sharey=True)
    for column, (name, view) in zip(axes.T, names, strict=True):
        shown = where(rows, **view)
        largest = _scale(shown) * shown["change"].abs().max() or 1
        for axis, ((series, rival), pair) in zip(column, pairs, strict=True):
            image = _cells(axis, where(pair, **view), largest)
            title(axis, f"{series} {MINUS} {rival}")
        unit = _UNITS.get(view["measure"])
        label = f"{name} ({unit})" if unit else name
        figure.colorbar(
            image, ax=list(column), location="top", label=label, shrink=0.9, aspect=25, ticks=MaxNLocator(5)
        )
    for line in axes:
        line[0].set_ylabel("Layer")
    for axis in axes[-1]:
        axis.set_xlabel("Step")
    return figure


def _cells(axis: Axes, rows: pd.DataFrame, largest: float) -> Any:
    """Steps stand side by side, however they are spaced. A dot marks a significant difference."""
    steps, layers = (sorted(map(int, rows[name].unique())) for name in ("step", "layer"))
    across, up = (
        np.searchsorted(steps, rows["step"].to_numpy(int)),
        np.searchsorted(layers, rows["layer"].to_numpy(int)),
    )
    grid = np.full((max(len(layers), 1), max(len(steps), 1)), np.nan)
    grid[up, across] = _scale(rows) * rows["change"]
    image = axis.imshow(
        grid, "PuOr_r", aspect="auto", origin="lower", interpolation="nearest", vmin=-largest, vmax=largest
    )
    marked = (rows["verdict"] == EFFECT).to_numpy()
    axis.scatter(across[marked], up[marked], 7, "black", edgecolors="white", linewidths=0.4)
    for scale, values in ((axis.xaxis, steps), (axis.yaxis, layers)):
        ticks = dict(enumerate(map(str, values)))
        scale.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
        scale.set_major_formatter(FuncFormatter(lambda place, _, ticks=ticks: ticks.get(round(place), "")))
    return image


def _runs(axis: Axes, rows: pd.DataFrame, palette: Palette, **line: Any) -> None:
    for (series, _), own in rows.groupby(["series", "run"], sort=False):
        name = str(series)
        curve(axis, own, ["value"], palette[name], _scale(rows), x="step", label=None if line else name, lw=1, **line)


def _crossovers(axis: Axes, rows: pd.DataFrame, palette: Palette) -> None:
    """Runs stand a little apart. A step with no crossover has its mark above the last layer."""
    last, runs = int(rows["layer"].max()), rows.groupby(["series", "run"], sort=False)
    none, gap = 1.12 * last + 0.5, rows["step"].max() / rows["step"].nunique() / 3
    for offset, ((series, _), own) in zip(np.linspace(-gap, gap, len(runs) + 2)[1:-1], runs, strict=True):
        claimed, described = (where(own, measure=name) for name in ("crossover", "descriptive_crossover"))
        steps, colour = claimed["step"].to_numpy(float) + offset, palette[str(series)]
        is_claimed = claimed["value"].notna().to_numpy()
        layers = np.where(is_claimed, claimed["value"], described["value"].fillna(none))
        axis.vlines(steps, claimed["low"], claimed["high"], color=colour, linewidth=1)
        axis.plot(steps[is_claimed], layers[is_claimed], "o", color=colour, ms=4, label=series)
        axis.plot(steps[~is_claimed], layers[~is_claimed], "o", color=colour, ms=4, mfc="none", mew=0.8)
    axis.plot([], [], "o", color=GREY, ms=4, mfc="none", label="not significant")
    ticks = [tick for tick in MaxNLocator(4, integer=True).tick_values(0, last) if tick <= last]
    axis.set_yticks([*ticks, none], [*(f"{tick:g}" for tick in ticks), "none"])
    axis.set(ylim=(-0.5, none + 0.06 * last + 0.3), ylabel="Crossover layer")
    axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))


def _scale(rows: pd.DataFrame) -> int:
    return 100 if len(rows) and rows["measure"].iloc[0] in _UNITS else 1
