"""The crossover study's figures over layers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pragmaprobe import plots
from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, headlines, rows_of, short_names, where
from pragmaprobe.plots.distances import DISTANCES, GAP, gap_label, measures
from pragmaprobe.plots.drawing import MINUS, curve, level, title
from pragmaprobe.plots.palettes import colours, model_colours
from pragmaprobe.reports.style import finish, panels, wrapped_panels
from pragmaprobe.reports.views import last_layer


def bars(distances: pd.DataFrame) -> Figure:
    rows = last_layer(where(distances, space="pca"))
    names, palette = short_names(rows["model"].unique()), colours(rows["factor"].unique())
    columns, label = _measure(distances)
    figure, axes = panels(1, rows["prompt_format"].nunique(), sharey=True)
    for axis, (prompt_format, own) in zip(axes[0], rows.groupby("prompt_format", sort=False), strict=True):
        models = own["model"].unique()
        for place, (factor, of_factor) in enumerate(own.groupby("factor", sort=False)):
            value, low, high = of_factor[columns].to_numpy(dtype=float).T
            places = np.arange(len(models)) + 0.8 * ((place + 0.5) / len(palette) - 0.5)
            axis.bar(places, value, 0.75 / len(palette), color=palette[factor], label=factor)
            axis.vlines(places, low, high, color="black", linewidth=1)
        axis.set_xticks(range(len(models)), [names[model] for model in models], rotation=20, ha="right")
        title(axis, prompt_format)
    return finish(figure, None, label)


def headline(tables: Tables, factors: Sequence[str]) -> Figure:
    """A column for each model, and one for the first untrained model."""
    distances = where(headlines(tables["distances"]), space=HEADLINE_SPACE)
    names = short_names(distances["model"].unique())
    keys = distances[["model", "prompt_format"]].drop_duplicates().to_numpy()
    views: list[tuple[str, dict[str, Any]]] = [
        (names[model], {"model": model, "prompt_format": own}) for model, own in keys
    ]
    if len(rows_of(tables, "baseline_distances", baseline="untrained", **views[0][1])):
        views.append(("Untrained", {**views[0][1], "untrained": True}))
    shown = [None, "gap"] if len(factors) > 1 else [None]
    figure, axes = panels(len(shown), len(views), sharex="col", sharey="row")
    for column, (name, view) in zip(axes.T, views, strict=True):
        for axis, measure in zip(column, shown, strict=True):
            plots.crossover(tables, **view, measure=measure, legend=False, ax=axis).set_title("")
        title(column[0], name, view["prompt_format"])
    for axis in axes[:, 1:].flat:
        axis.set_ylabel("")
    return finish(figure)


def curves(distances: pd.DataFrame) -> Figure:
    """One model, in every format and space."""
    figure, axes = _grid(distances, sharey=distances["relative"].notna().any())
    for axis, view in axes:
        plots.crossover({"distances": distances}, **view, marker=False, legend=False, ax=axis)
    return finish(figure, ylabel=_measure(distances)[1])


def bands(leads: pd.DataFrame, factors: Sequence[str]) -> Figure:
    names = short_names(leads["model"].unique())
    palette = model_colours(names)
    figure, axes = _grid(leads, sharey=False)
    for axis, view in axes:
        for model, rows in where(leads, **view).groupby("model", sort=False):
            curve(axis, rows, GAP, palette[model], label=names[model])
            level(axis, 0)
    return finish(figure, ylabel=gap_label(factors))


def advantages(table: pd.DataFrame) -> Figure:
    names = short_names(table["model"].unique())
    palette = model_colours(names)
    figure, axes = wrapped_panels(table["rival"].nunique(), sharey=True)
    for axis, (rival, own) in zip(axes, table.groupby("rival", sort=False), strict=True):
        for model, rows in own.groupby("model", sort=False):
            curve(axis, rows, ["advantage", "band_low", "band_high"], palette[model], label=names[model])
        level(axis, 0)
        title(axis, f"Rival: {rival}")
    return finish(figure, ylabel=f"Lead {MINUS} the rival's lead")


def nulls(table: pd.DataFrame, factors: Sequence[str]) -> Figure:
    rows = where(headlines(table), space=HEADLINE_SPACE)
    names, palette = short_names(rows["model"].unique()), colours(factors)
    figure, axes = wrapped_panels(len(names), sharey=True)
    for axis, (model, own) in zip(axes, rows.groupby("model", sort=False), strict=True):
        for factor, of_factor in own.groupby("factor", sort=False):
            curve(axis, of_factor, ["distance"], palette[factor], label=factor)
            curve(
                axis, of_factor, ["threshold"], palette[factor], label=f"null for {factor}", linestyle="--", marker=""
            )
        title(axis, names[model], own["prompt_format"].iloc[0])
    return finish(figure, ylabel="Centroid distance\n(standardised space)")


def widest(variance: pd.DataFrame) -> Figure:
    names = short_names(variance["model"].unique())
    palette = model_colours(names)
    figure, axes = panels(1, variance["prompt_format"].nunique(), sharey=True)
    for axis, (prompt_format, own) in zip(axes[0], variance.groupby("prompt_format", sort=False), strict=True):
        for model, rows in own.groupby("model", sort=False):
            curve(axis, rows, ["widest_share"], palette[model], 100, label=names[model])
        title(axis, prompt_format)
    axes[0][0].set_ylim(bottom=0)
    return finish(figure, ylabel="Variance in the widest\ndimension (%)")


def _grid(table: pd.DataFrame, *, sharey: bool) -> tuple[Figure, list[tuple[Axes, dict[str, Any]]]]:
    formats, spaces = table["prompt_format"].unique(), table["space"].unique()
    figure, axes = panels(len(formats), len(spaces), height=2.0, sharex=True, sharey=bool(sharey))
    views = [{"prompt_format": each, "space": space} for each in formats for space in spaces]
    for axis, view in zip(axes.flat, views, strict=True):
        title(axis, *view.values())
    return figure, list(zip(axes.flat, views, strict=True))


def _measure(distances: pd.DataFrame) -> tuple[list[str], str]:
    return DISTANCES[measures(distances["factor"].unique().tolist())[0]]
