"""A sweep's figures, each from the rows of one model and prompt format. `series` names each row's arm."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pragmaprobe.reports.style import GREY, colours, panels, wrapped_panels

_CHANGES = {
    "accuracy": ("Change in accuracy\n(points)", 100),
    "margin": ("Change in gold margin\n(nats per token)", 1),
    "gold_logprob": ("Change in gold\nlog-probability (nats)", 1),
}
READINGS = {"literal_accuracy": "Literal", "nonliteral_accuracy": "Non-literal", "pair_accuracy": "Both of a pair"}


def accuracy(depth: pd.DataFrame, baselines: pd.DataFrame) -> Figure:
    datasets = depth["dataset"].unique()
    figure, axes = panels(1, len(datasets))
    chance = baselines[baselines["baseline"] == "chance"].set_index("dataset")["accuracy"]
    for axis, dataset in zip(axes[0], datasets, strict=True):
        _points(axis, depth[(depth["dataset"] == dataset) & (depth["metric"] == "accuracy")], ("value", "low", "high"))
        line = axis.axhline(100 * chance[dataset], color=GREY, linestyle=":", linewidth=1)
        axis.set(title=_short(dataset), xlabel="Arm", ylabel="Accuracy (%)")
    figure.legend([line], ["chance"], loc="outside upper right")
    return figure


def changes(depth: pd.DataFrame) -> Figure:
    arms = depth[depth["series"] != "base"]
    datasets = arms["dataset"].unique()
    figure, axes = panels(len(datasets), len(_CHANGES))
    for row, dataset in zip(axes, datasets, strict=True):
        for axis, (metric, (label, scale)) in zip(row, _CHANGES.items(), strict=True):
            rows = arms[(arms["dataset"] == dataset) & (arms["metric"] == metric)]
            _points(axis, rows, ("difference", "difference_low", "difference_high"), scale)
            axis.axhline(0, color=GREY, linewidth=0.8)
            axis.set(title=_short(dataset), xlabel="Arm", ylabel=label)
    return figure


def readings(depth: pd.DataFrame) -> Figure:
    rows = depth[depth["metric"].isin(list(READINGS))]
    datasets, metrics = rows["dataset"].unique(), rows["metric"].unique()
    figure, axes = panels(len(datasets), len(metrics), sharey=True)
    for line, dataset in zip(axes, datasets, strict=True):
        for axis, metric in zip(line, metrics, strict=True):
            _points(axis, rows[(rows["dataset"] == dataset) & (rows["metric"] == metric)], ("value", "low", "high"))
            axis.set(title=f"{READINGS[metric]}: {_short(dataset)}", xlabel="Arm")
        line[0].set(ylabel="Accuracy (%)")
    axes[0][0].set_ylim(bottom=0)
    return figure


def shift(shifts: pd.DataFrame) -> Figure:
    datasets = shifts["dataset"].unique()
    figure, axes = panels(1, len(datasets), sharey=True)
    palette = _palette(shifts)
    for axis, dataset in zip(axes[0], datasets, strict=True):
        for (series, _), rows in shifts[shifts["dataset"] == dataset].groupby(["series", "seed"], sort=False):
            axis.plot(rows["layer"], rows["shift"], color=palette[series], label=series, marker=".", markersize=4)
            axis.fill_between(rows["layer"], rows["low"], rows["high"], color=palette[series], alpha=0.25, linewidth=0)
        axis.set(title=_short(dataset), xlabel="Layer (0 is the first block's input)")
        axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes[0][0].set_ylabel("Shift, ‖tuned \N{MINUS SIGN} base‖ / ‖base‖")
    _legend(figure, axes[0][0])
    return figure


def training(curves: pd.DataFrame) -> Figure:
    """Each objective has its own loss, and so its own panel."""
    views = [(f"{name.upper()} loss", "loss", own) for name, own in curves.groupby("objective", sort=False)]
    if len(preferring := curves.dropna(subset="reward_margin")):
        views.append(("Reward margin", "reward_margin", preferring))
    views.append(("Change in gold\nlog-probability (nats)", "gold_logprob_change", curves))
    figure, axes = wrapped_panels(len(views))
    palette = _palette(curves)
    for axis, (label, column, own) in zip(axes, views, strict=True):
        for (series, _), rows in own.groupby(["series", "seed"], sort=False):
            axis.plot(rows["step"], rows[column], ".-", color=palette[series], label=series, lw=0.8, ms=2.5, alpha=0.85)
        if column != "loss" or label == "DPO loss":
            axis.axhline(np.log(2) if column == "loss" else 0, color=GREY, linestyle=":", linewidth=1)
        axis.set(xlabel="Step", ylabel=label)
        axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    _legend(figure, axes[-1])
    return figure


def _points(axis: Axes, rows: pd.DataFrame, columns: Sequence[str], scale: float = 100) -> None:
    """A point with its interval for each arm, and its seeds side by side."""
    palette = {"base": GREY, **_palette(rows)}
    ranges = list(rows["series"].unique())
    for place, series in enumerate(ranges):
        values = scale * rows.loc[rows["series"] == series, list(columns)].to_numpy(dtype=float)
        values = values[:1] if series == "base" else values
        places = place + np.linspace(-0.35, 0.35, len(values) + 2)[1:-1]
        axis.vlines(places, values[:, 1], values[:, 2], color=palette[series], linewidth=1.6)
        axis.plot(places, values[:, 0], "o", color=palette[series], clip_on=False)
    crowded: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(ranges) * max(map(len, ranges)) > 28 else {}
    axis.set_xticks(range(len(ranges)), ranges, **crowded)
    axis.set_xlim(-0.6, max(len(ranges), 1) - 0.4)


def _palette(rows: pd.DataFrame) -> Mapping[object, str]:
    return dict(colours(series for series in rows["series"].unique() if series != "base").items())


def _legend(figure: Figure, axis: Axes) -> None:
    lines = dict(zip(*reversed(axis.get_legend_handles_labels()), strict=True))
    figure.legend(lines.values(), lines.keys(), title="Arm", loc="outside right upper")


def _short(dataset: str) -> str:
    return dataset if len(dataset) <= 30 else PurePath(dataset).name[-30:]
