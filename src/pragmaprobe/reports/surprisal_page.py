"""The surprisal study's page, laid out from its tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe import plots
from pragmaprobe.data.row_columns import own_name
from pragmaprobe.data.tidy import CORRECTED, ENTROPY, PSEUDO, SURPRISAL, WORD_MEASURES, Tables, rows_of, where
from pragmaprobe.plots.drawing import title
from pragmaprobe.plots.palettes import GREY, model_colours
from pragmaprobe.reports.forest import forest, row_height
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.people_exhibits import (
    MOST_POINTS,
    contrast_exhibit,
    correlation_exhibit,
    rating_exhibit,
    scatters,
)
from pragmaprobe.reports.sources import design_section, model_line, settings_line
from pragmaprobe.reports.style import finish, house_style, wrapped_panels
from pragmaprobe.reports.views import VERDICTS, interval, intervals, labelled, verdict_columns

MAIN = (SURPRISAL, PSEUDO)
_MOST_EFFECTS = 60
_LIMITS = (
    "Surprisal shows what a model expects, not what it understands. A word can be unexpected for its frequency or its "
    "length, so compare a word with itself across conditions where you can.",
    "The tests are over items, so they say how far an effect would hold for other items like these, in this model. "
    "They are corrected by Holm's method for the regions and effects of one model and measure.",
    "The finding rests on plain surprisal. A masked model has none: its pseudo-log-likelihood also sees the later "
    "words, and is higher where a word is more expected. So it is tested only against other masked models'.",
    f"{VERDICTS} In bits, the bound is that of a word that becomes more probable by this share.",
)
_METHOD = (
    "Surprisal is -log2 p(word | all before it), summed over a region's tokens; the space before a word belongs to it. "
    "The corrected value moves the probability of a word's end to that word (Oh and Schuler 2024; Pimentel and Meister "
    "2024). Entropy is that of the next token, just before the region. For pseudo-log-likelihood, each token is masked "
    "with the rest of its word (Kauf and Ivanova 2023). Every number here is in tables/, and the versions and hashes "
    "are in run.json."
)


def surprisal_page(tables: Tables, finding: str, notes: Sequence[str], record: Mapping[str, Any]) -> Page:
    everyone = tables["regions"][["model", "prompt_format"]].drop_duplicates()
    named = ("means", "effects", "correlations", "correlation_contrasts")
    shown = tables | {name: labelled(tables[name], everyone) for name in named if name in tables}
    with house_style():
        sections = [
            Section("Regions by condition", list(_conditions(shown))),
            Section("Effects of the factors", list(_effects(rows_of(shown, "effects")))),
            Section("Against people", list(_people(shown, everyone))),
            Section("The other measures", list(_others(shown))),
        ]
    sources = [*(model_line(*each) for each in record["models"].items()), record["data"]["credit"]]
    closing = [
        design_section(tables, notes),
        Section("Limits", points=_LIMITS),
        Section("Method and sources", points=list(filter(None, [*sources, settings_line(record), _METHOD]))),
    ]
    return Page("pragmaprobe: surprisal by region", finding, [*sections, *closing])


def _conditions(tables: Tables) -> Iterator[Exhibit]:
    if figure := _by_condition(tables, MAIN):
        caption = (
            "Each condition's mean, with its 95% interval over items. Items differ more than their conditions do, so "
            "bars that overlap do not show that there is no effect: see the paired tests."
        )
        yield Exhibit(caption, figure, "regions", tables=["means"])
    if "means" in tables:
        rows = tables["means"][tables["means"]["measure"].isin(MAIN)]
        table = {"Condition": rows["condition"], "Rows": rows["rows"]}
        table["Mean (bits)"] = intervals(rows, ("mean", "low", "high"), ".2f")
        yield Exhibit("The means, with 95% intervals over items.", pd.DataFrame(_keys(rows) | table))


def _by_condition(tables: Tables, measures: Sequence[str]) -> Figure | None:
    if "means" not in tables or (rows := tables["means"][tables["means"]["measure"].isin(measures)]).empty:
        return None
    if len(views := rows.drop_duplicates(["series", "measure"])) == len(rows):
        return None
    figure, axes = wrapped_panels(len(views), height=2.9)
    for axis, view in zip(axes, views.itertuples(), strict=True):
        title(axis, view.series)
        own = {"model": view.model, "prompt_format": view.prompt_format, "measure": view.measure}
        plots.surprisal({"means": tables["means"]}, **own, legend=False, ax=axis)
    return finish(figure, xlabel=None)


def _effects(effects: pd.DataFrame) -> Iterator[Exhibit]:
    if effects.empty or (rows := effects[effects["measure"].isin(MAIN)]).empty:
        return
    # An interaction's contrast is long, and is needed only where its factors have several.
    is_plain = (rows["contrast"].str[0] == "(") & (rows.groupby("effect")["contrast"].transform("nunique") == 1)
    rows = rows.assign(label=rows["region"] + ": " + rows["contrast"].mask(is_plain, rows["effect"]))
    if len(labels := rows["label"].unique().tolist()) <= _MOST_EFFECTS:
        palette, measures = model_colours(rows["series"].unique()), rows.groupby("measure", sort=False)
        figure, axes = wrapped_panels(len(measures), row_height(len(labels), len(palette)), sharey=True)
        figure.set_figwidth(3.4 + 3 * len(axes))
        for axis, (measure, own) in zip(axes, measures, strict=True):
            forest(axis, own, "label", labels, ("difference", "low", "high"), palette, scale=1)
            axis.axvline(0, color=GREY, linestyle=":", linewidth=1)
            axis.set_xlabel(f"Difference in {WORD_MEASURES[str(measure)]} (bits)")
        caption = (
            "Main effects and interactions, with 95% intervals over items. A main effect is one level less another, "
            "as a mean over the other factors. An interaction is the difference between two such differences."
        )
        yield Exhibit(caption, finish(figure, xlabel=None), "effects", tables=["effects"])
    yield _effect_table(rows)


def _effect_table(rows: pd.DataFrame) -> Exhibit:
    table = {
        "Contrast": rows["contrast"],
        "Bits": intervals(rows, ("difference", "low", "high"), "+z.2f"),
        "t (df)": [
            f"{interval([t], '+z.2f', '')} ({interval([df], '.0f', 'none')})" for t, df in rows[["t", "df"]].values
        ],
    }
    caption = "t tests over items, which are paired for a factor that varies within items."
    return Exhibit(caption, pd.DataFrame(_keys(rows) | table | verdict_columns(rows, in_points=False)))


def _people(tables: Tables, everyone: pd.DataFrame) -> Iterator[Exhibit]:
    if len(rows := rows_of(tables, "correlations")):
        panels = []
        for row in rows[rows["measure"].isin(MAIN)].itertuples():
            own = where(tables["regions"], model=row.model, prompt_format=row.prompt_format, region=row.region)
            axes = [f"{WORD_MEASURES[row.measure].capitalize()} (bits)", f"People: {row.rating}"]
            heading = row.series, row.region, f"r = {interval([row.pearson], '+.2f')}"
            panels.append((heading, own[[row.measure, own_name(row.rating)]].set_axis(axes, axis=1)))
        if panels:
            yield Exhibit(
                f"A point for each row, up to a random {MOST_POINTS:,}.",
                scatters(panels),
                "people",
                tables=["regions", "correlations"],
            )
        yield correlation_exhibit(rows, _keys(rows))
    if len(rows := rows_of(tables, "correlation_contrasts")):
        yield contrast_exhibit(rows, {"Model": rows["series"]} | _keys(rows), everyone)
    if "ratings" in tables:
        yield rating_exhibit(tables["ratings"])


def _others(tables: Tables) -> Iterator[Exhibit]:
    if figure := _by_condition(tables, (CORRECTED, ENTROPY)):
        yield Exhibit(
            "Surprisal with the correction for the word's end, and entropy.",
            figure,
            "other-measures",
            tables=["effects"],
        )
    if "effects" in tables and len(rows := tables["effects"][~tables["effects"]["measure"].isin(MAIN)]):
        yield _effect_table(rows)


def _keys(rows: pd.DataFrame) -> dict[str, Any]:
    """A column is left out where every row has the same."""
    keys = {"Model": rows["series"], "Measure": rows["measure"].map(WORD_MEASURES), "Region": rows["region"]}
    keys |= {"Rating": rows["rating"]} if "rating" in rows else {}
    return {name: values for name, values in keys.items() if values.nunique() > 1}
