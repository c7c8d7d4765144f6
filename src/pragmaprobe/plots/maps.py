"""The panel of `trace`: how much of the answer a patch carries, by layer and region."""

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes

from pragmaprobe.data.tidy import METHOD_NAMES
from pragmaprobe.plots.drawing import literal
from pragmaprobe.plots.panel import Labels, Panel
from pragmaprobe.plots.selection import ModelName, Plottable, chosen, of_model, tables_of

SCALE = "Share of the effect recovered (%)"
_MOST_NUMBERED = 13


def trace(
    result: Plottable,
    *,
    model: ModelName | None = None,
    method: str | None = None,
    labels: Labels | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw the share recovered at each layer and region. A star marks a share that is significant.

    `method` is "whole", "mean", "probe", "das" or "shuffled". The colours end at 100%, and `legend` is their scale. A
    site that was not patched stays grey.
    """
    tables = tables_of(result, "trace", "trace")
    own = of_model(tables, tables["trace"], model)
    rows, regions, layers = chosen(own, "method", method), own["region"].unique(), np.unique(own["layer"])
    shares = 100 * rows.pivot(index="region", columns="layer", values="recovered").reindex(regions, columns=layers)
    panel = Panel(tables, labels, None, ax)
    panel.ax.set_facecolor("#dddddd")
    image = panel.ax.imshow(shares, cmap="RdBu", vmin=-100, vmax=100, aspect="auto", interpolation="nearest")
    for row in rows.itertuples():
        number = _number(row.recovered, row.reliable) if len(layers) <= _MOST_NUMBERED else ""
        panel.ax.text(
            layers.tolist().index(row.layer),
            regions.tolist().index(row.region),
            number + ("*" if row.reliable else ""),
            color="white" if abs(row.recovered) > 0.6 else "black",
            fontsize=0.85 * rcParams["font.size"],
            horizontalalignment="center",
            verticalalignment="center",
        )
    step = -(-len(layers) // _MOST_NUMBERED)
    panel.ax.set_xticks(range(0, len(layers), step), map(str, layers[::step]))
    panel.ax.set_yticks(range(len(regions)), [literal(panel.label(region)) for region in regions])
    if legend:
        panel.ax.figure.colorbar(image, ax=panel.ax, label=literal(SCALE))
    first = rows.iloc[0]
    return panel.finish([panel.model(first["model"]), METHOD_NAMES[first["method"]]], "Layer", "Region", legend=False)


def _number(share: float, is_significant: bool) -> str:
    """A starred 0 would look like a fault."""
    return f"{100 * share:z.{int(is_significant and abs(share) < 0.005)}f}"
