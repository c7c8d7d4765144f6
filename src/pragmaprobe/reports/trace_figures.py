"""The figures of `trace`."""

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe import plots
from pragmaprobe.data.tidy import (
    BUILT,
    DAS,
    GAIN,
    METHOD_NAMES,
    READ,
    SHUFFLED,
    TRACE_METHODS,
    Tables,
    short_names,
    where,
)
from pragmaprobe.plots.drawing import curve, level, title
from pragmaprobe.plots.maps import SCALE
from pragmaprobe.plots.palettes import GREY, colours
from pragmaprobe.reports.forest import forest, row_height
from pragmaprobe.reports.style import finish, panels, wrapped_panels


def maps(tables: Tables) -> Figure:
    """A row for each method that ran at every site, and a column for each model."""
    table = tables["trace"]
    sites = table.groupby("method", sort=False).size()
    models, methods = table["model"].unique(), sites.index[sites == sites.max()]
    figure, axes = panels(len(methods), len(models), height=0.95 + 0.3 * table["region"].nunique())
    figure.set_figwidth(1.4 + 4.2 * len(models))
    names = short_names(tables["behaviour"]["model"])
    for row, method in zip(axes, methods, strict=True):
        for axis, model in zip(row, models, strict=True):
            axis.set_title(f"{names[model]}: {METHOD_NAMES[method]}")
            plots.trace({"trace": table}, model=model, method=method, legend=False, ax=axis)
    figure.colorbar(axes[0, 0].images[0], ax=axes, label=SCALE, shrink=min(1, 2.4 / figure.get_figheight()), aspect=15)
    for axis in axes[:-1].flat:
        axis.set_xlabel("")
    for axis in axes[:, 1:].flat:
        axis.set_ylabel("")
    return figure


def curves(tables: Tables) -> Figure:
    """DAS can overshoot many times over, and would flatten the others, so it is left out beside them."""
    table = tables["trace"]
    if (table["method"] != DAS).any():
        table = table[table["method"] != DAS]
    views, names = table.groupby(["model", "region"], sort=False), short_names(tables["behaviour"]["model"])
    figure, axes = panels(table["model"].nunique(), table["region"].nunique(), sharey=True)
    palette = colours(TRACE_METHODS) | {SHUFFLED: GREY}
    for axis, ((model, region), rows) in zip(axes.flat, views, strict=False):
        title(axis, names[model], region)
        level(axis, 0)
        for method, own in rows.groupby("method", sort=False):
            curve(axis, own, ("recovered", "low", "high"), palette[method], 100, label=METHOD_NAMES[method])
    return finish(figure, ylabel="Recovered (%)")


def tuning(tests: pd.DataFrame, names: dict[str, str]) -> Figure:
    parts = {GAIN: "gain", BUILT: "built by tuning", READ: "read better"}
    rows = tests[tests["contrast"].isin(parts)]
    rows = rows.assign(series=rows["contrast"].map(parts), site=rows["region"] + ", layer " + rows["layer"].astype(str))
    models, most = rows["tuned"].unique(), rows.groupby("tuned")["site"].nunique().max()
    figure, axes = wrapped_panels(len(models), 0.6 + row_height(most, len(parts)), sharex=True)
    figure.set_figwidth(figure.get_figwidth() + min(len(models), 3))
    for axis, model in zip(axes, models, strict=True):
        own = where(rows, tuned=model)
        forest(
            axis, own, "site", own["site"].unique().tolist(), ("difference", "low", "high"), colours(parts.values()), 1
        )
        axis.axvline(0, color=GREY, linestyle=":", linewidth=1)
        title(axis, names[model])
    return finish(figure, xlabel="Change in log odds (nats)")
