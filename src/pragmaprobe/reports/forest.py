"""Draw estimates as points with intervals, one row for each label, and shares as a grid."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pragmaprobe.plots.palettes import GREY


def forest(
    axis: Axes,
    rows: pd.DataFrame,
    label: str,
    labels: Sequence[str],
    columns: Sequence[str],
    palette: Mapping[str, str],
    scale: float = 100,
) -> None:
    """`columns` name the value and its interval's ends. Each `series` keeps its place within a label's row."""
    offsets = dict(zip(palette, np.linspace(-0.45, 0.45, len(palette) + 2)[1:-1], strict=True))
    for series, own in rows.groupby("series", sort=False):
        places = np.array([labels.index(name) for name in own[label]]) + offsets[series]
        value, low, high = scale * own[list(columns)].to_numpy(dtype=float).T
        axis.hlines(places, low, high, color=palette[series], linewidth=1.3)
        axis.plot(value, places, "o", color=palette[series], markersize=4, label=series, clip_on=False)
    axis.set_yticks(range(len(labels)), list(map(tick, labels)))
    axis.set_ylim(len(labels) - 0.5, -0.5)


def marks(axis: Axes, levels: Sequence[float], label: str, style: Literal[":", "-"]) -> None:
    """A short line across each row, at that row's own level."""
    places = np.flatnonzero(~np.isnan(levels))
    if len(places):
        at = 100 * np.asarray(levels)[places]
        axis.vlines(at, places - 0.45, places + 0.45, color=GREY, linestyles=style, linewidth=1.2, label=label)


def grid(axis: Axes, shares: pd.DataFrame, most: float) -> None:
    """Each cell shows its share in per cent."""
    axis.imshow(shares.to_numpy(dtype=float), cmap="Blues", vmin=0, vmax=most, aspect="auto")
    for (row, column), share in np.ndenumerate(shares.to_numpy(dtype=float)):
        if not np.isnan(share):
            colour = "white" if share > 0.6 * most else "black"
            axis.text(column, row, f"{100 * share:.0f}", ha="center", va="center", color=colour, fontsize=8)
    axis.set_xticks(range(shares.shape[1]), list(map(tick, shares.columns)), rotation=35, ha="right")
    axis.set_yticks(range(len(shares)), list(map(tick, shares.index)))


def tick(label: str) -> str:
    return label if len(label) <= 50 else f"{label[:20]}...{label[-27:]}"


def row_height(labels: int, series: int = 1) -> float:
    """A panel's height in inches. Past a page's length, rows are drawn closer together."""
    return min(0.7 + labels * (0.13 + 0.07 * series), 30)
