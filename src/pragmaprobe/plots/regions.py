"""The surprisal study's panel: each condition's mean, region by region."""

from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from pragmaprobe.data.tidy import WORD_MEASURES
from pragmaprobe.plots.drawing import literal
from pragmaprobe.plots.panel import Colors, Labels, Panel
from pragmaprobe.plots.selection import ModelName, Plottable, chosen, of_format, of_model, tables_of

_LINES = (("-", "o"), ("--", "s"), (":", "^"), ("-.", "D"))


def surprisal(
    result: Plottable,
    *,
    model: ModelName | None = None,
    prompt_format: str | None = None,
    measure: str | None = None,
    labels: Labels | None = None,
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each condition's mean in each region, with its 95% interval over items.

    `measure` is "surprisal", "surprisal_corrected" or "entropy"; for a masked model, "pseudo_log_likelihood". The
    first factor sets the colour, and the others the line. Items differ more than their conditions do, so bars that
    overlap do not show that there is no effect: the paired tests are in the table `effects`.
    """
    tables = tables_of(result, "means", "surprisal_study")
    rows = chosen(of_format(of_model(tables, tables["means"], model), prompt_format), "measure", measure)
    regions, conditions = rows["region"].unique().tolist(), tables["means"]["condition"].unique().tolist()
    panel, levels = Panel(tables, labels, colors, ax), {name: name.partition(" / ") for name in conditions}
    hues = panel.palette(first for first, _, _ in levels.values())
    palette = panel.palette(conditions, lambda names: {name: hues[levels[name][0]] for name in names})
    lines = dict(zip(dict.fromkeys(rest for _, _, rest in levels.values()), cycle(_LINES), strict=False))
    shifts = dict(zip(conditions, np.linspace(-0.15, 0.15, len(conditions) + 2)[1:-1], strict=True))
    for name, own in rows.groupby("condition", sort=False):
        places, (line, marker) = own["region"].map(regions.index) + shifts[name], lines[levels[name][2]]
        label = literal(panel.label(str(name))) if len(conditions) > 1 else None
        panel.ax.plot(places, own["mean"], color=palette[name], linestyle=line, marker=marker, label=label)
        panel.ax.vlines(places, own["low"], own["high"], color=palette[name])
    names = [literal(panel.label(region)) for region in regions]
    slant = {"rotation": 30, "horizontalalignment": "right"} if sum(map(len, names)) > 32 else {}
    panel.ax.set_xticks(range(len(regions)), names, **slant)  # type: ignore[arg-type]
    panel.ax.set_xlim(-0.5, len(regions) - 0.5)
    first = rows.iloc[0]
    ylabel = f"{WORD_MEASURES[first['measure']].capitalize()} (bits)"
    return panel.finish([panel.model(first["model"]), first["prompt_format"]], "Region", ylabel, legend=legend)
