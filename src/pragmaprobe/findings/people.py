"""Say how well a model agrees with people."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS
from pragmaprobe.data.tidy import REGRESSION, Tables, headlines, rows_of, short_names, where
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import interval
from pragmaprobe.sentences import at_layers


def correlation_clause(row: pd.Series) -> str:
    if pd.isna(row["pearson"]):
        return "undefined, as one side does not vary"
    verdict = "significant" if row["reliable"] else "not significant"
    return f"r = {interval(row[['pearson', 'low', 'high']], '+.2f')} ({verdict})"


def contrast_sentences(tests: pd.DataFrame) -> Iterator[str]:
    """Of the paired tests between models' correlations."""
    if len(tests):
        yield f"Significant differences between the models' correlations: {tests['reliable'].sum()} of {len(tests)}."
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
        yield (
            f"In {names[key['model']]} ({key['prompt_format']}{place}), a regression predicts {key['rating']!r} on "
            f"unseen items {at_layers(rows.loc[rows['band_low'] > 0, 'layer'])}; at the last layer, "
            f"r is {interval(last[['correlation', 'low', 'high']], '+.2f')}."
        )
        leads = rows_of(tables, "correlation_contrasts", **key).dropna(subset="band_low")
        labels = {WORDS: f"a {WORDS}", UNTRAINED: f"an {UNTRAINED} model"} | names
        clauses = [
            f"{labels.get(str(rival), 'the words before')} {at_layers(own.loc[own['band_low'] > 0, 'layer'])}"
            for rival, own in leads.groupby("against", sort=False)
        ]
        if clauses:
            yield f"It significantly beats {'; '.join(clauses)}."
