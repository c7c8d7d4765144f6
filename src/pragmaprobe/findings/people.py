"""Say how well a model agrees with people."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS
from pragmaprobe.data.tidy import REGRESSION, Tables, headlines, rows_of, short_names, where
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import interval
from pragmaprobe.sentences import where_it_holds


def correlation_clause(row: pd.Series) -> str:
    if pd.isna(row["pearson"]):
        return "undefined, as one side does not vary"
    verdict = "significant" if row["reliable"] else "not significant"
    return f"r = {interval(row[['pearson', 'low', 'high']], '+.2f')} ({verdict})"


def contrast_sentences(tests: pd.DataFrame) -> Iterator[str]:
    """Of the paired tests between models' correlations."""
    if len(tests):
        if found := tests["reliable"].sum():
            yield f"The models' correlations differ significantly in {found} of {len(tests)} paired tests."
        else:
            yield "No paired test shows a significant difference between two models' correlations."
        yield from verdict_sentences(tests, "paired tests", in_points=False)


def ceiling_sentences(ratings: pd.DataFrame) -> Iterator[str]:
    for row in ratings.itertuples():
        if pd.notna(row.ceiling):
            yield f"The noise in {row.rating!r} allows a correlation of at most about {row.ceiling:.2f} in size."
        if row.unrated:
            yield f"Rows with no {row.rating!r}, which its correlations leave out: {row.unrated}."


def layer_sentences(tables: Tables, place: str) -> Iterator[str]:
    """It rests on the regression, which is there with or without factors."""
    names = short_names(tables["correlations"]["model"])
    shown = where(headlines(tables["correlations"]), measure=REGRESSION, statistic="pearson")
    keys = ["model", "prompt_format", "rating", "measure", "statistic"]
    for values, rows in shown.groupby(keys, sort=False):
        key, last = dict(zip(keys, values, strict=True)), rows.iloc[-1]
        positive = where_it_holds("significantly positive", rows.loc[rows["band_low"] > 0, "layer"])
        yield (
            f"In {names[key['model']]} ({key['prompt_format']}{place}), a regression's correlation with "
            f"{key['rating']!r} on unseen items is {positive}; at the last layer, r is "
            f"{interval(last[['correlation', 'low', 'high']], '+.2f')}."
        )
        leads = rows_of(tables, "correlation_contrasts", **key).dropna(subset="band_low")
        labels = {WORDS: f"a {WORDS}", UNTRAINED: f"an {UNTRAINED} model"} | names
        clauses = [
            where_it_holds(f"ahead of {labels.get(str(rival), 'the words before')}", own[own["band_low"] > 0]["layer"])
            for rival, own in leads.groupby("against", sort=False)
        ]
        if clauses:
            yield f"By paired tests, it is {'; '.join(clauses)}."
