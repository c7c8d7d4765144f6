"""What the pages show of a model against people."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import REGRESSION, RSA, Tables, rows_of, where
from pragmaprobe.plots.drawing import curve, level, literal, title
from pragmaprobe.plots.palettes import GREY, LEVEL_COLOURS
from pragmaprobe.reports.page import Exhibit
from pragmaprobe.reports.style import finish, wrapped_panels
from pragmaprobe.reports.views import interval, intervals, labelled, verdict_columns

MOST_POINTS = 2000
_NAMES = {REGRESSION: "regression on the states", RSA: "RSA"}
_BAND = ("correlation", "low", "high")


def rating_exhibit(ratings: pd.DataFrame) -> Exhibit:
    table = {
        "Rating": ratings["rating"],
        "Rows with one": ratings["rated"],
        "Rows without": ratings["unrated"],
        "Responses": ratings["responses"],
        "Reliability": [interval([value], ".2f", "not known") for value in ratings["reliability"]],
        "Noise ceiling": [interval([value], ".2f", "not known") for value in ratings["ceiling"]],
    }
    caption = (
        "The reliability is that of each row's mean: split halves, stepped up by Spearman and Brown. Its square root, "
        "the noise ceiling, is the correlation that a perfect model could expect. Both need people's single responses."
    )
    return Exhibit(caption, pd.DataFrame(table))


def correlation_exhibit(rows: pd.DataFrame, keys: Mapping[str, Any]) -> Exhibit:
    """`keys` are the table's first columns."""
    table = {
        "Pearson's r": intervals(rows, ("pearson", "low", "high"), "+.2f"),
        "Spearman's rho": intervals(rows, ("spearman", "spearman_low", "spearman_high"), "+.2f"),
    }
    caption = "Correlations with people, with 95% intervals from a bootstrap over items. The test is of Pearson's r."
    return Exhibit(caption, pd.DataFrame({**keys, **table, **verdict_columns(rows, in_points=False)}))


def contrast_exhibit(rows: pd.DataFrame, keys: Mapping[str, Any], everyone: pd.DataFrame) -> Exhibit:
    against = labelled(rows.assign(model=rows["against"], prompt_format=rows["against_format"]), everyone)
    table = {"Against": against["series"], "Difference in r": intervals(rows, ("difference", "low", "high"), "+.2f")}
    caption = (
        "One model's r less another's, on the same rows and in the same bootstrap. Where both are negative, a negative "
        "difference means the stronger correlation."
    )
    return Exhibit(caption, pd.DataFrame({**keys, **table, **verdict_columns(rows, in_points=False)}))


def scatters(panels: Sequence[tuple[Sequence[str], pd.DataFrame]]) -> Figure:
    """A panel for each heading, with its table's second column over the first. The columns' names label the axes."""
    figure, axes = wrapped_panels(len(panels), height=2.8)
    for axis, (heading, points) in zip(axes, panels, strict=True):
        shown = points.dropna().sample(frac=1, random_state=0).head(MOST_POINTS)
        axis.scatter(shown.iloc[:, 0], shown.iloc[:, 1], s=14, color=LEVEL_COLOURS[0], alpha=0.6, linewidths=0)
        axis.set(xlabel=literal(points.columns[0]), ylabel=literal(points.columns[1]))
        title(axis, *heading)
    return finish(figure, xlabel=None)


def layer_exhibit(tables: Tables, earlier: Tables, suffix: str) -> Exhibit:
    """Of one model and region. `earlier` holds the tables of the words before it."""
    rows = tables["correlations"]
    rows = rows[(rows["statistic"] == "pearson") | (rows["measure"] == RSA)]
    keys = ["rating", "measure", "statistic"]
    panels = rows.groupby(keys, sort=False)
    figure, axes = wrapped_panels(len(panels), sharey=True)
    for axis, (values, own) in zip(axes, panels, strict=True):
        key = dict(zip(keys, values, strict=True))
        curve(axis, own, _BAND, LEVEL_COLOURS[0], label="the model")
        if len(rival := rows_of(earlier, "correlations", **key)):
            curve(axis, rival, _BAND[:1], LEVEL_COLOURS[0], label="before the region", linestyle="--", marker="")
        if len(rival := rows_of(tables, "baseline_correlations", baseline="untrained", **key)):
            curve(axis, rival, _BAND, GREY, label="untrained model", linewidth=0.9, marker="")
        for height in rows_of(tables, "baseline_correlations", baseline="bag of words", **key).get("correlation", ()):
            level(axis, height, "bag of words", color="black", linestyle="-.", linewidth=0.9)
        if key["measure"] != RSA and pd.notna(
            ceiling := where(tables["ratings"], rating=key["rating"])["ceiling"].item()
        ):
            level(axis, ceiling, "noise ceiling", color=LEVEL_COLOURS[1], linestyle="-")
        level(axis, 0)
        title(axis, key["rating"], _NAMES.get(key["measure"], key["measure"]))
    caption = (
        "Each layer against people, with 95% intervals. The regression predicts the rating of unseen items. A factor's "
        "probe gives its probability of the named level, also on unseen items. RSA asks whether rows with more "
        "distant states have more distant ratings, by Spearman's correlation over pairs from different items."
    )
    return Exhibit(
        caption,
        finish(figure, ylabel="Correlation with people"),
        f"people{suffix}",
        tables=["correlations", "baseline_correlations", "ratings"],
    )
