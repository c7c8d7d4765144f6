"""Say which factors move surprisal in which region, and how well it agrees with people."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.analysis.item_effects import TIMES
from pragmaprobe.data.tidy import CORRECTED, PSEUDO, SURPRISAL, WORD_MEASURES, Tables, rows_of, where
from pragmaprobe.findings.people import ceiling_sentences, contrast_sentences, correlation_clause
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import interval, labelled

_MOST_NAMED = 6


def surprisal_sentences(tables: Tables) -> Iterator[str]:
    for subject in labelled(tables["regions"][["model", "prompt_format"]].drop_duplicates()).itertuples():
        view = {"model": subject.model, "prompt_format": subject.prompt_format}
        own = where(tables["regions"], **view)
        measure = PSEUDO if PSEUDO in own and own[PSEUDO].notna().any() else SURPRISAL
        name, key = WORD_MEASURES[measure], view | {"measure": measure}
        effects, people = (rows_of(tables, table, **key) for table in ("effects", "correlations"))
        if len(effects):
            yield from _effects(effects, rows_of(tables, "effects", **view, measure=CORRECTED), subject.series, name)
        for _, row in people.iterrows():
            yield (
                f"In {subject.series}, the correlation of {name} at {row['region']!r} with {row['rating']!r} is "
                f"{correlation_clause(row)}, over {row['rows']:,} rows."
            )
        if effects.empty and people.empty:
            yield from _means(rows_of(tables, "means", **key), subject.series, name)
        for region, count in own[own[measure].isna()].groupby("region", sort=False).size().items():
            yield f"In {count:,} rows, {region!r} has no value, as nothing comes before it; --bos gives it one."
    if len(tests := rows_of(tables, "correlation_contrasts")):
        yield from contrast_sentences(tests[tests["measure"].isin([SURPRISAL, PSEUDO])])
    if "ratings" in tables:
        yield from ceiling_sentences(tables["ratings"])


def _means(means: pd.DataFrame, model: str, measure: str) -> Iterator[str]:
    for row in means.head(_MOST_NAMED).itertuples():
        condition = "" if row.condition == "all" else f" in {row.condition}"
        mean = interval((row.mean, row.low, row.high), ".2f")
        yield f"In {model}, the mean {measure} at {row.region!r}{condition} is {mean} bits."


def _effects(effects: pd.DataFrame, corrected: pd.DataFrame, model: str, measure: str) -> Iterator[str]:
    found = effects[effects["reliable"]]
    if effects["p"].isna().all():
        yield f"In {model}, too few items have every condition for a test of {measure}."
        return
    if found.empty:
        yield f"In {model}, no factor has a significant effect on {measure}."
    for row in found.head(_MOST_NAMED).itertuples():
        size = f"{interval((row.difference, row.low, row.high), '+.2f')} bits, over {row.items:,} items"
        kind = "an interaction" if TIMES in row.effect else "an effect"
        yield f"In {model}, {measure} at {row.region!r} shows {kind} of {row.effect}: {row.contrast} is {size}."
    if len(found) > _MOST_NAMED:
        yield f"{len(found) - _MOST_NAMED} more effects are in effects.csv."
    yield from verdict_sentences(effects, "tests", in_points=False, unit=" bits")
    changed = (corrected["reliable"].values != effects["reliable"].values).sum() if len(corrected) else 0
    if changed:
        yield f"With the correction for the word's end, significance changes in {changed} of these tests."
