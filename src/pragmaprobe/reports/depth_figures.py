"""A sweep's figures, each from the rows of one model and prompt format. `series` names each row's arm."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pragmaprobe import plots
from pragmaprobe.data.tidy import Tables, where
from pragmaprobe.plots.drawing import legend_entries
from pragmaprobe.plots.palettes import GREY, colours
from pragmaprobe.reports.style import finish, panels, wrapped_panels

_CHANGES = ("accuracy", "margin", "gold_logprob")
READINGS = {"literal_accuracy": "Literal", "nonliteral_accuracy": "Non-literal", "pair_accuracy": "Both of a pair"}


def accuracy(tables: Tables) -> Figure:
    datasets = tables["depth"]["dataset"].unique()
    figure, axes = panels(1, len(datasets))
    for axis, dataset in zip(axes[0], datasets, strict=True):
        plots.depth(tables, dataset=dataset, legend=False, ax=axis).set_title(_short(dataset))
    entries = legend_entries(figure.axes)
    figure.legend(entries.values(), entries.keys(), loc="outside upper right")
    return figure


def changes(tables: Tables) -> Figure:
    datasets = tables["depth"]["dataset"].unique()
    figure, axes = panels(len(datasets), len(_CHANGES))
    for row, dataset in zip(axes, datasets, strict=True):
        for axis, metric in zip(row, _CHANGES, strict=True):
            plots.depth(tables, dataset=dataset, metric=metric, change=True, ax=axis).set_title(_short(dataset))
    return figure


def readings(tables: Tables) -> Figure:
    rows = tables["depth"][tables["depth"]["metric"].isin(list(READINGS))]
    datasets, metrics = rows["dataset"].unique(), rows["metric"].unique()
    figure, axes = panels(len(datasets), len(metrics), sharey=True)
    for line, dataset in zip(axes, datasets, strict=True):
        for axis, metric in zip(line, metrics, strict=True):
            if len(where(rows, dataset=dataset, metric=metric)):
                plots.depth(tables, dataset=dataset, metric=metric, ax=axis)
            axis.set_title(f"{READINGS[metric]}: {_short(dataset)}")
    axes[0][0].set_ylim(bottom=0)
    return finish(figure, None, "Accuracy (%)")


def shift(tables: Tables) -> Figure:
    datasets = tables["shift"]["dataset"].unique()
    figure, axes = panels(1, len(datasets), sharey=True)
    for axis, dataset in zip(axes[0], datasets, strict=True):
        plots.shift(tables, dataset=dataset, legend=False, ax=axis)
        axis.set(title=_short(dataset), xlabel="Layer (0 is the first block's input)")
    for axis in axes[0][1:]:
        axis.set_ylabel("")
    _legend(figure, axes[0][0])
    return figure


def training(curves: pd.DataFrame) -> Figure:
    """Each objective has its own loss, and so its own panel."""
    views = [(f"{name.upper()} loss", "loss", own) for name, own in curves.groupby("objective", sort=False)]
    if len(preferring := curves.dropna(subset="reward_margin")):
        views.append(("Reward margin", "reward_margin", preferring))
    views.append(("Change in gold\nlog-probability (nats)", "gold_logprob_change", curves))
    figure, axes = wrapped_panels(len(views))
    palette: Mapping[Any, str] = colours(curves["series"].unique())
    for axis, (label, column, own) in zip(axes, views, strict=True):
        for (series, _), rows in own.groupby(["series", "seed"], sort=False):
            axis.plot(rows["step"], rows[column], ".-", color=palette[series], label=series, lw=0.8, ms=2.5, alpha=0.85)
        if column != "loss" or label == "DPO loss":
            axis.axhline(np.log(2) if column == "loss" else 0, color=GREY, linestyle=":", linewidth=1)
        axis.set(xlabel="Step", ylabel=label)
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    _legend(figure, axes[-1])
    return figure


def _legend(figure: Figure, axis: Axes) -> None:
    lines = legend_entries([axis])
    figure.legend(lines.values(), lines.keys(), loc="outside right upper")


def _short(dataset: str) -> str:
    return dataset if len(dataset) <= 30 else PurePath(dataset).name[-30:]
