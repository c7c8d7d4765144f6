"""The search for a learning rate, in `tuning-study` and in `refgame`."""

from collections.abc import Mapping

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from pragmaprobe.plots.palettes import GREY
from pragmaprobe.reports.page import Exhibit
from pragmaprobe.reports.style import finish, panels


def search_exhibit(rows: pd.DataFrame, palette: Mapping[str, str], score: str, items: str, suffix: str = "") -> Exhibit:
    """`score` is what the study calls the column `accuracy`, and `items` what it is tested on."""
    caption = (
        f"The search: each objective trains for {rows['steps'].max()} steps at each rate, and the best {score} on "
        f"dev {items} wins. Bars are 95% intervals. No test {items} have a part in it."
    ) + (f" Trials that diverged: {rows['diverged'].sum()}." if rows["diverged"].any() else "")
    return Exhibit(caption, _figure(rows, palette, score), f"search{suffix}", tables=["search"])


def _figure(rows: pd.DataFrame, palette: Mapping[str, str], score: str) -> Figure:
    figure, ((axis,),) = panels(1, 1)
    for place, (series, own) in enumerate(rows[~rows["diverged"]].groupby("series", sort=False)):
        rates, colour = own["learning_rate"] * 1.06**place, palette.get(series, GREY)
        axis.plot(rates, 100 * own["accuracy"], ".-", color=colour, linewidth=1.2, label=series)
        axis.vlines(rates, 100 * own["low"], 100 * own["high"], color=colour, linewidth=1.2)
        best = own["chosen"]
        axis.plot(rates[best], 100 * own.loc[best, "accuracy"], "o", color="black", mfc="none", ms=9, label="chosen")
    axis.set_xscale("log")
    axis.set_xticks(tried := sorted(rows["learning_rate"].unique()), [f"{rate:g}" for rate in tried])
    axis.xaxis.set_minor_formatter(NullFormatter())
    return finish(figure, "Learning rate", f"Dev {score} (%)")
