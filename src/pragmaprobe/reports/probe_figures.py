"""The probe study's figures. Each is drawn from the rows of one model and prompt format."""

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe import plots
from pragmaprobe.data.tidy import Tables
from pragmaprobe.plots.accuracies import held_out
from pragmaprobe.plots.drawing import title
from pragmaprobe.reports.style import finish, panels


def accuracy(tables: Tables) -> Figure:
    """A column for each factor, and a row for each split."""
    rows = tables["probes"]
    splits = {str(factor): own["split"].unique() for factor, own in rows.groupby("factor", sort=False)}
    figure, axes = panels(max(map(len, splits.values())), len(splits), height=1.8, sharex=True, sharey=True)
    for column, (factor, names) in zip(axes.T, splits.items(), strict=True):
        for axis, split in zip(column, names, strict=False):
            plots.probes(tables, factor=factor, split=split, probe=_probes(rows), legend=False, ax=axis)
            title(axis, factor, held_out(split))
        for axis in column[len(names) :]:
            axis.set_axis_off()
    return finish(figure, ylabel=axes[0][0].get_ylabel())


def by_factor(tables: Tables, name: str, measure: str) -> Figure:
    """A panel for each factor in the table `name`."""
    factors = tables[name]["factor"].unique()
    figure, axes = panels(1, len(factors))
    for axis, factor in zip(axes[0], factors, strict=True):
        plots.probes(tables, factor=factor, probe=_probes(tables[name]), measure=measure, legend=False, ax=axis)
        title(axis, "" if measure == "cues" else factor)
    return finish(figure, ylabel=axes[0][0].get_ylabel())


def _probes(rows: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(rows.get("probe", ())))
