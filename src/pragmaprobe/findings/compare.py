"""Say how far each model lies from the base, and what changed for each factor."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, HEADLINE_SPACE, NO_EFFECT, Tables, headlines, rows_of, short_names, where
from pragmaprobe.findings.context import gain_sentences, pair_sentence, points
from pragmaprobe.findings.paths import difference_sentences
from pragmaprobe.findings.verdicts import detectable_clause, verdict_sentences
from pragmaprobe.reports.checkpoint_views import at_its_step, in_formats, series_names
from pragmaprobe.reports.views import amount
from pragmaprobe.sentences import at_layers, listed

MOST_TO_SPELL_OUT = 3


def compare_paragraphs(
    tables: Tables, base: str, conditions: Mapping[str, str], factors: Sequence[str]
) -> Iterator[Iterable[str]]:
    """Each model is described in its headline format."""
    label, shown = series_names(base, conditions)[base], headlines(tables["similarity"])
    for prompt_format, own in in_formats(tables, base, conditions).items():
        if len(models := where(shown, prompt_format=prompt_format)["model"].unique()):
            if len(contrasts := rows_of(own, "model_contrasts")):
                yield difference_sentences(contrasts[contrasts["rival"] != label], rows_of(own, "dynamics"))
            yield _answers(own)
            similarity = own["similarity"][own["similarity"]["model"].isin(models)]
            yield _states(own, similarity, f"Against {label} ({prompt_format})", factors)


def _answers(tables: Tables) -> Iterator[str]:
    for dataset, rows in tables["contrasts"].groupby("dataset", sort=False) if "contrasts" in tables else ():
        tests = where(rows, metric="accuracy")
        if len(tests) <= MOST_TO_SPELL_OUT:
            changes = [f"{points(row)} in {at_its_step(row)}{_significance(row)}" for _, row in tests.iterrows()]
            yield f"On {dataset}, accuracy changed from the base's by {listed(changes)}."
        yield from verdict_sentences(tests, f"changes in accuracy on {dataset}")
        yield from gain_sentences(rows, str(dataset))
        if len(pairs := rows_of(tables, "pair_tests", dataset=dataset)):
            yield pair_sentence(pairs, str(dataset))


def _significance(test: pd.Series) -> str:
    if test["verdict"] == EFFECT:
        return " (significant)"
    return " (significant for these runs, but not over seeds)" if test["reliable"] else ""


def _states(tables: Tables, similarity: pd.DataFrame, opening: str, factors: Sequence[str]) -> Iterator[str]:
    names = short_names(similarity["model"])
    similarity = similarity.assign(
        name=[
            (names[row.model] if row.model != row.series and "*" in row.series else row.series)
            + (f" ({row.folder})" if row.folder else "")
            for row in similarity.itertuples()
        ]
    )
    count = len(similarity.groupby(["model", "run"]))
    if count > MOST_TO_SPELL_OUT and similarity["cka"].notna().any():
        farthest = similarity.loc[similarity["cka"].idxmin()]
        similarity = where(similarity, model=farthest["model"], run=farthest["run"])
        what = "runs at their last steps" if similarity["step"].notna().any() else "checkpoints"
        yield f"Of {count} {what}, the least like the base by CKA is {farthest['name']}."
    for (model, run, name), rows in similarity.groupby(["model", "run", "name"], sort=False):
        if rows["shift"].max() == 0:
            yield f"{opening}, {name} has the same states at every layer."
            continue
        extremes = _extremes(rows, rows_of(tables, "noise_floor"))
        yield f"{opening}, {name} has {', and '.join(extremes) or 'no defined CKA or shift'}."
        own = {"model": model, "run": run}
        lead = " - ".join(factors[1::-1])
        measure = "relative" if len(factors) > 1 else "cross_validated"
        if len(found := rows_of(tables, "distance_changes", space=HEADLINE_SPACE, measure=measure, factor=lead, **own)):
            yield f"The {measure.replace('_', '-')} distance of {lead} ({HEADLINE_SPACE}) {_moves(found, False)}."
        for factor in reversed(factors):
            if len(found := rows_of(tables, "probe_changes", factor=factor, **own)):
                yield f"The probe for {factor} on unseen {found['split'].iloc[0]}s {_moves(found, True)}."


def _extremes(similarity: pd.DataFrame, floors: pd.DataFrame) -> Iterator[str]:
    if similarity["cka"].notna().any():
        lowest = similarity.loc[similarity["cka"].idxmin()]
        yield f"a CKA of {lowest['cka']:.2f} at its lowest (layer {lowest['layer']})"
    if similarity["shift"].notna().any():
        largest = similarity.loc[similarity["shift"].idxmax()]
        floor = f"; noise floor {where(floors, layer=largest['layer'])['shift'].max():.0e}" if len(floors) else ""
        yield f"a shift of {largest['shift']:.2g} at its largest (layer {largest['layer']}{floor})"


def _moves(changes: pd.DataFrame, in_points: bool) -> str:
    """Say where the rows' band lies above zero, and where below."""
    if changes["band_low"].isna().all():
        return "could not be tested"
    reliable = {"rose": changes["band_low"] > 0, "fell": changes["band_high"] < 0}
    found = [f"{verb} {at_layers(changes.loc[rows, 'layer'])}" for verb, rows in reliable.items() if rows.any()]
    if found:
        return f"significantly {', and '.join(found)}"
    if changes.loc[changes["verdict"] != NO_EFFECT, "detectable"].isna().all():
        return f"changed at no layer by more than {amount(changes['bound'].max(), in_points)}"
    return f"did not change significantly at any layer, which is inconclusive{detectable_clause(changes, in_points)}"
