"""The page of `evaluate`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables, rows_of, where
from pragmaprobe.plots.drawing import title
from pragmaprobe.plots.palettes import model_colours
from pragmaprobe.reports.answer_exhibits import by_dataset, error_exhibit, level_exhibit, order_exhibit
from pragmaprobe.reports.forest import forest, marks, row_height
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.people_exhibits import contrast_exhibit, correlation_exhibit, scatters
from pragmaprobe.reports.sources import answer_sources
from pragmaprobe.reports.style import finish, house_style, panels
from pragmaprobe.reports.views import VERDICTS, interval, intervals, labelled, percent, verdict_columns

_WHOLE = "All questions"
_LIMITS = (
    "symbol and generate show the numbered options, and are averaged over their orders. sum, per_token and pmi score "
    "each option's text by itself. The rules measure different things: report the rule with the number.",
    "Intervals are 95% intervals over items, clustered by group. An item's orders and samples count as that one item. "
    "A difference is called significant when an exact paired test stays under 0.05 after Holm's correction in the set.",
    "People saw the options listed, so their level fits symbol and generate, and the other rules only roughly.",
    "A published test set may be in a model's training data. Nothing here checks that.",
    VERDICTS,
)


def evaluate_page(tables: Tables, finding: str, record: Mapping[str, Any]) -> Page:
    palette, sections = model_colours(labelled(tables["accuracy"])["series"].unique()), []
    with house_style():
        for dataset, suffix, own in by_dataset(tables, "accuracy"):
            caption = "Accuracy under each rule, with 95% intervals."
            main = [
                Exhibit(
                    caption,
                    _accuracy(own, palette),
                    f"accuracy{suffix}",
                    tables=["accuracy", "phenomena", "levels", "phenomenon_levels"],
                ),
                _scores(own["accuracy"]),
            ]
            sections.append(Section(f"Accuracy on {dataset}", [*main, level_exhibit(own["levels"])]))
            errors = [error_exhibit(own, suffix)] if "errors" in own else []
            sections.append(Section(f"Wrong answers on {dataset}", errors))
            sections.append(Section(f"Against people on {dataset}", list(_people(own, suffix, tables["accuracy"]))))
            orders = [order_exhibit(own)] if "order_sensitivity" in own else []
            sections.append(Section(f"Option order on {dataset}", orders))
            sections.append(Section(f"Rules and rankings on {dataset}", _comparisons(own, tables["accuracy"])))
    method = (
        "Without examples, symbol and generate give PRAGMEGA its published prompt: as it is in raw text, and as the "
        "user's turn in a chat. Every other prompt is our own wording."
    )
    sections += [Section("Limits", points=_LIMITS), answer_sources(tables, record, method)]
    return Page("pragmaprobe: multiple choice", finding, sections)


def _accuracy(tables: Tables, palette: Mapping[str, str]) -> Figure:
    rows = pd.concat([tables["accuracy"].assign(phenomenon=_WHOLE), rows_of(tables, "phenomena")])
    levels = pd.concat([tables["levels"].assign(phenomenon=_WHOLE), rows_of(tables, "phenomenon_levels")])
    labels, methods = levels["phenomenon"].tolist(), rows.groupby("method", sort=False)
    figure, (axes,) = panels(1, len(methods), row_height(len(labels), len(palette)), sharex=True, sharey=True)
    figure.set_figwidth(max(1.4 + 2.1 * len(methods), 5))
    for axis, (method, own) in zip(axes, methods, strict=True):
        forest(axis, own, "phenomenon", labels, ("accuracy", "low", "high"), palette)
        marks(axis, levels["chance"].tolist(), "chance", ":")
        marks(axis, levels["human"].tolist(), "people", "-")
        axis.set_xlim(0, 100)
        title(axis, method)
    return finish(figure, "Accuracy (%)")


def _scores(rows: pd.DataFrame) -> Exhibit:
    table = {
        "Model": rows["series"],
        "Method": rows["method"],
        "Accuracy (%)": intervals(rows, ("accuracy", "low", "high"), ".1f", 100),
        "Rank": rows["rank"],
        "Items": rows["items"],
        "Answers": rows["answers"],
    }
    caption = "The rank is among the models under that rule and seed."
    if (symbol := rows["method"] == "symbol").any():
        table["On the numbers (%)"] = percent(rows["mass"].where(symbol))
        caption += " symbol renormalises the probability that falls on the numbers, however little that is."
    if (written := rows["method"] == "generate").any():
        table |= {"Unparsed (%)": percent(rows["unparsed"].where(written)), "Cut off (%)": percent(rows["cut_off"])}
        caption += " An unparsed reply names no option, and counts as wrong."
    return Exhibit(caption, pd.DataFrame(table))


def _people(tables: Tables, suffix: str, everyone: pd.DataFrame) -> Iterator[Exhibit]:
    if "correlations" not in tables:
        return
    rows, panels = tables["correlations"], []
    for row in where(rows, method=rows["method"].iloc[0]).itertuples():
        own = where(tables["human_items"], series=row.series, method=row.method)[["probability", "people"]]
        points = 100 * own.set_axis(["Model's probability of the gold (%)", "People who chose it (%)"], axis=1)
        panels.append(((row.series, row.method, f"r = {interval([row.pearson], '+.2f')}"), points))
    caption = (
        f"A point for each item. The noise in people's answers allows a correlation of {rows['ceiling'].iloc[0]:.2f}. "
        "Phenomena differ in their number of options, which is part of these correlations."
    )
    yield Exhibit(caption, scatters(panels), f"people{suffix}", tables=["human_items", "correlations"])
    yield correlation_exhibit(rows, {"Model": rows["series"], "Method": rows["method"]})
    if len(tests := rows_of(tables, "correlation_contrasts")):
        yield contrast_exhibit(tests, {"Method": tests["method"], "Model": tests["series"]}, everyone)


def _comparisons(tables: Tables, everyone: pd.DataFrame) -> list[Exhibit]:
    exhibits = []
    if len(pairs := rows_of(tables, "rule_agreement")):
        table = {
            "Rule": pairs["method"],
            "Other rule": pairs["other_method"],
            "Same option (%)": percent(pairs["same_option"]),
        }
        caption = "How often a model picks the same option under two rules, in the first order."
        if pairs["models"].max() > 1:
            table["Kendall's tau"] = [interval([tau], "+.2f") for tau in pairs["kendall_tau"]]
            table["Pairs of models that swap"] = pairs["reversed_pairs"]
            caption += (
                " Tau compares their rankings of the models. Models that do not significantly differ swap by chance."
            )
        exhibits.append(Exhibit(caption, pd.DataFrame(table)))
    if len(tests := rows_of(tables, "contrasts")):
        against = labelled(tests.assign(model=tests["versus"], prompt_format=tests["versus_format"]), everyone)
        table = {"Method": tests["method"], "Model": tests["series"], "Against": against["series"]}
        table["Difference (points)"] = intervals(tests, ("difference", "low", "high"), "+.1f", 100)
        exhibits.append(Exhibit("Paired differences between models.", pd.DataFrame(table | verdict_columns(tests))))
    return exhibits
