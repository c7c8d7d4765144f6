"""The page of `human-study`."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables, ci_columns, short_names
from pragmaprobe.plots.drawing import level, title
from pragmaprobe.plots.palettes import GREY, model_colours
from pragmaprobe.reports.forest import forest, row_height
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import headed, settings_line
from pragmaprobe.reports.style import finish, house_style, wrapped_panels
from pragmaprobe.reports.views import VERDICTS, interval, intervals, verdict_columns

_LIMITS = (
    "Of n answers, the first earns n points and the last 1. Answers with the same text share their points. Points are "
    "relative: they change when other answers are ranked beside them.",
    "The sheets name no model, but a rater may still know the gold by its brevity, or a model by its style.",
)
_OVER_BOTH = (
    "Intervals are at 95%, cover the choice of both questions and raters, and are not corrected for their number. "
    "A value stands alone where there are too few of either."
)
_OVER_QUESTIONS = (
    "These tables have 95% intervals over questions alone, which can leave the scale. Run human-study on this folder "
    "again for intervals that stay within it, and cover the choice of raters."
)


def human_page(tables: Tables, finding: str, record: Mapping[str, Any]) -> Page:
    returns = [Exhibit("The questions dealt to each rater, and those with a whole ranking.", headed(tables["raters"]))]
    if "skipped" in tables:
        returns.append(Exhibit("Why questions were left out.", headed(tables["skipped"]), prose=True))
    if "set_aside" in tables:
        questions = tables["set_aside"].drop_duplicates(["rater", "number", "reason"])
        counts = questions.groupby(["rater", "reason"]).size().rename("questions").reset_index()
        caption = "Questions that were ranked twice, differently. The ranks that do not count are in set_aside.csv."
        returns.append(Exhibit(caption, headed(counts)))
    coverage = _OVER_QUESTIONS if "points" in tables and "raters" not in tables["points"] else _OVER_BOTH
    settings = [settings_line(record)] if "settings" in record else []
    with house_style():
        sections = [
            Section("Points", list(_points(tables)) if "points" in tables else []),
            Section("Agreement among raters", list(_agreement(tables))),
            Section("Against the automatic scores", list(_correlations(tables))),
        ]
    method = "The design follows Wu et al. (2024), with several raters a question. Every number here is in tables/."
    sections += [
        Section("Returns", returns),
        Section("Method and limits", points=[*_LIMITS, coverage, *settings, method]),
    ]
    return Page("pragmaprobe: people's rankings", finding, sections)


def system_names(points: pd.DataFrame) -> dict[str, str]:
    return short_names(points["system"])


def estimate(numbers: Iterable[float], style: str) -> str:
    """A value, with its interval if it has one."""
    value, low, high = numbers
    return interval([value] if pd.isna(low) else [value, low, high], style)


def _estimates(rows: pd.DataFrame, column: str, style: str) -> list[str]:
    return [estimate(numbers, style) for numbers in rows[ci_columns(column)].to_numpy(dtype=float)]


def _points(tables: Tables) -> Iterator[Exhibit]:
    names, sets = system_names(tables["points"]), tables["points"].groupby("dataset", sort=False)
    labels = list(names.values())
    figure, axes = wrapped_panels(len(sets), row_height(len(labels)) + 0.3, sharey=True)
    for axis, (dataset, rows) in zip(axes, sets, strict=True):
        forest(
            axis,
            rows.assign(series="", name=rows["system"].map(names)),
            "name",
            labels,
            ci_columns("points"),
            {"": GREY},
            1,
        )
        axis.axvline((len(labels) + 1) / 2, color=GREY, linestyle=":", linewidth=1, label="ranks at random")
        axis.set_xlim(1, len(labels))
        title(axis, dataset)
    caption = "Mean points, with 95% intervals." if tables["points"]["points_low"].notna().any() else "Mean points."
    yield Exhibit(caption, finish(figure, "Mean points"), "points", tables=["points"])
    rows = tables["differences"]
    table = {"Answers of": rows["system"].map(names), "Against": rows["versus"].map(names)}
    table["Difference (points)"] = _estimates(rows, "difference", "+.2f")
    caption = f"Paired differences, question by question, with verdicts that are corrected for their number. {VERDICTS}"
    yield Exhibit(caption, _by_set(rows, table | verdict_columns(rows, in_points=False)))


def _agreement(tables: Tables) -> Iterator[Exhibit]:
    if "agreement" in tables:
        rows = tables["agreement"]
        table = {
            "Questions": rows["questions"],
            "Spearman's rho between two raters": _estimates(rows, "spearman", "+.2f"),
            "Kendall's W": _estimates(rows, "kendall_w", ".2f"),
            "W by chance": intervals(rows, ["chance_w"], ".2f"),
        }
        caption = (
            "Means over the questions with two raters or more. Answers with the same text are tied for every rater."
        )
        yield Exhibit(caption, _by_set(rows, table))


def _correlations(tables: Tables) -> Iterator[Exhibit]:
    if "correlations" in tables:
        yield Exhibit(
            "Each point is a model.",
            _scatter(tables["scores"], system_names(tables["points"])),
            "scores",
            tables=["scores"],
        )
        rows = tables["correlations"]
        table = {"Score": rows["measure"], "Models": rows["models"]}
        table |= {name.capitalize(): intervals(rows, [name], "+.2f") for name in ("pearson", "spearman")}
        caption = (
            "Correlations across the models, without the gold. They need three models, and with so few they describe "
            "and test nothing. Each score is that of its own run, whose questions may be more than those ranked."
        )
        yield Exhibit(caption, _by_set(rows, table))


def _scatter(scores: pd.DataFrame, names: Mapping[str, str]) -> Figure:
    groups, palette = scores.groupby(["dataset", "measure"], sort=False), model_colours(scores["system"].unique())
    figure, axes = wrapped_panels(len(groups), sharey=True)
    for axis, ((dataset, measure), rows) in zip(axes, groups, strict=True):
        for row in rows.itertuples():
            axis.plot(row.score, row.points, "o", color=palette[row.system], label=names[row.system])
        level(axis, (len(names) + 1) / 2, "ranks at random")
        title(axis, dataset, measure)
    return finish(figure, "Score", "Mean points")


def _by_set(rows: pd.DataFrame, columns: Mapping[str, Any]) -> pd.DataFrame:
    return pd.DataFrame({"Set": rows["dataset"], **columns} if rows["dataset"].nunique() > 1 else columns)
