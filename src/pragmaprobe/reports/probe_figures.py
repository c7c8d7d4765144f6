"""The probe study's figures. Each is drawn from the rows of one model and prompt format."""

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe import plots
from pragmaprobe.data.tidy import Tables, before, where
from pragmaprobe.plots.accuracies import held_out
from pragmaprobe.plots.drawing import curve, level, title
from pragmaprobe.plots.palettes import model_colours
from pragmaprobe.reports.style import finish, panels, wrapped_panels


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


def regions(tables: Tables) -> Figure:
    """A panel for each factor, with a line for each region, on the split that the finding rests on."""
    rows = where(tables["probes"], probe=tables["probes"]["probe"].iloc[0])
    split = "frame" if (rows["split"] == "frame").any() else "group"
    names = rows["region"].unique().tolist()
    palette = model_colours(name for name in names if name not in map(before, names))
    factors = where(rows, split=split).groupby("factor", sort=False)
    figure, axes = wrapped_panels(len(factors), sharey=True)
    for axis, (factor, own) in zip(axes, factors, strict=True):
        for name, colour in palette.items():
            for region, line in ((name, "-"), (before(name), "--")):
                if len(drawn := where(own, region=region)):
                    curve(axis, drawn, ("accuracy", "low", "high"), colour, 100, label=region, linestyle=line)
        level(axis, 100 * own["chance"].iloc[0], "chance")
        axis.set_ylim(-3, 103)
        title(axis, str(factor), held_out(split))
    return finish(figure, ylabel="Accuracy (%)")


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
