"""The sentences in the PCA plane: a figure of the last layer, and the data of the page's layer slider."""

from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables, headlines, short_names, where
from pragmaprobe.plots.drawing import title
from pragmaprobe.plots.palettes import model_colours
from pragmaprobe.reports.style import finish, wrapped_panels
from pragmaprobe.reports.views import last_layer

Levels = Mapping[str, Sequence[str]]

_MARKERS = "o^sD"


def last_plane(tables: Tables, levels: Levels) -> Figure:
    spreads = last_layer(headlines(tables["variance"]))
    names = short_names(spreads["model"])
    figure, axes = wrapped_panels(len(spreads), height=3.1)
    cells = _shown(tables)["cell"].to_numpy()
    for axis, (_, spread) in zip(axes, spreads.iterrows(), strict=True):
        title(axis, names[spread["model"]], spread["prompt_format"])
        if not spread["defined"]:
            axis.text(0.5, 0.5, "Undefined: every sentence\nhas the same state", ha="center", transform=axis.transAxes)
            continue
        points = where(tables["points"], **spread[["model", "prompt_format", "layer"]])
        for cell in _cells(levels):
            own = points[cells == cell["name"]]
            style: dict[str, Any] = {"color": cell["colour"], "marker": cell["marker"], "alpha": 0.65, "linewidths": 0}
            axis.scatter(own["pc1"], own["pc2"], s=14, label=cell["name"], **style)
        axis.set(xlabel=f"PC 1 ({spread['pc1_share']:.0%} of the variance)", ylabel=f"PC 2 ({spread['pc2_share']:.0%})")
    return finish(figure, xlabel=None)


def slider(tables: Tables, levels: Levels, texts: Sequence[str] | None) -> dict[str, Any]:
    """Each layer's points are scaled into a square of side 1000, both axes alike."""
    cells, stimuli = _cells(levels), _shown(tables)
    index = {cell["name"]: place for place, cell in enumerate(cells)}
    names = short_names(tables["points"]["model"].unique())
    return {
        "cells": cells,
        "rows": list(zip(stimuli["cell"].map(index).tolist(), texts or "item " + stimuli["item"], strict=True)),
        "layers": sorted(tables["points"]["layer"].unique().tolist()),
        "planes": [
            {
                "model": names[model],
                "format": prompt_format,
                "layers": {int(layer): _places(own) for layer, own in points.groupby("layer")},
            }
            for (model, prompt_format), points in tables["points"].groupby(["model", "prompt_format"], sort=False)
        ],
    }


def _shown(tables: Tables) -> pd.DataFrame:
    return tables["stimuli"][tables["stimuli"]["row"].isin(tables["points"]["row"])]


def _cells(levels: Levels) -> list[dict[str, str]]:
    """The first factor sets the marker, and the others the colour. Where markers run out, each cell has a colour."""
    names = [" / ".join(cell) for cell in product(*levels.values())]
    markers = len(next(iter(levels.values())))
    per_marker = len(names) // markers
    hues = per_marker if per_marker > 1 and markers <= len(_MARKERS) else len(names)
    palette = list(model_colours(map(str, range(hues))).values())
    return [
        {"name": name, "marker": _MARKERS[place // per_marker % len(_MARKERS)], "colour": palette[place % hues]}
        for place, name in enumerate(names)
    ]


def _places(points: pd.DataFrame) -> list[int] | None:
    plane = points[["pc1", "pc2"]].to_numpy()
    if not (side := np.ptp(plane, axis=0).max()):
        return None
    return np.rint(500 + 1000 * (plane - (plane.max(0) + plane.min(0)) / 2) / side).astype(int).ravel().tolist()
