"""From measurements to the compare study's tables and page, for a run and for plain arrays alike."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import HEADLINE_SPACE, headlines, rows_of, short_names, where
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.result import Result, Tables, unsaved
from pragmaprobe.experiments.sentences import moves
from pragmaprobe.experiments.stimulus_study.arrays import Activations, given
from pragmaprobe.experiments.stimulus_study.changes import all_changes, probe_notes
from pragmaprobe.experiments.stimulus_study.conditions import (
    across_seeds,
    condition_names,
    without_intervals_over_steps,
)
from pragmaprobe.experiments.stimulus_study.reading import Reading
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.views import first_seed

MOST_TO_SPELL_OUT = 3


def compare_from_states(
    states: Mapping[str, Activations],
    labels: Labels | StimulusSet,
    *,
    factors: Sequence[str] = (),
    same_basis: bool = True,
    condition: Sequence[str] = (),
    seed: int = 0,
) -> Result:
    """Compare states from any tool, given as a dict by model with the base first.

    Arrays of one shape are taken to come from checkpoints of one model, whose dimensions correspond. For models that
    were trained apart, pass `same_basis=False`.
    """
    if not isinstance(states, Mapping) or len(states) < 2:
        raise PragmaprobeError("Pass a dict with the base's states first, and then at least one other model's.")
    data = given(states, labels, factors, seed, same_basis=same_basis)
    patterns = [condition] if isinstance(condition, str) else condition
    base = str(next(iter(states)))
    return unsaved(*present(data.tables(measure), data.design, base, patterns, data.notes(baselines=False)))


def measure(reading: Reading, base: Reading | None) -> Tables:
    return all_changes(reading, base) if base else {}


def present(
    tables: Tables,
    design: Design,
    base: str,
    patterns: Sequence[str],
    notes: Sequence[str],
) -> tuple[Tables, Draft]:
    conditions = condition_names(tables["similarity"]["model"].unique(), patterns)
    named = {
        name: table.assign(condition=table["model"].map(conditions))
        for name, table in tables.items()
        if "model" in table
    }
    if (pooled := across_seeds(named, ["condition", "prompt_format", "seed"])) is not None:
        tables = tables | {"conditions": without_intervals_over_steps(pooled, conditions)}
    finding = " ".join(_finding(first_seed(tables), base, [factor.name for factor in design.factors]))
    facts = {"base": base, "conditions": conditions, "notes": [*notes, *probe_notes(design)]}
    return tables, Draft("compare", finding, facts)


def _finding(tables: Tables, base: str, factors: Sequence[str]) -> Iterator[str]:
    similarity = headlines(tables["similarity"])
    names = short_names([base, *similarity["model"]])
    if len(names) - 1 > MOST_TO_SPELL_OUT and similarity["cka"].notna().any():
        farthest = similarity.loc[similarity["cka"].idxmin(), "model"]
        similarity = where(similarity, model=farthest)
        yield f"Of {len(names) - 1} checkpoints, the least like the base by CKA is {names[farthest]}."
    for (model, prompt_format), rows in similarity.groupby(["model", "prompt_format"], sort=False):
        opening = f"Against {names[base]} ({prompt_format}), {names[model]} has"
        if rows["shift"].max() == 0:
            yield f"{opening} the same states at every layer."
            continue
        floors = rows_of(tables, "noise_floor", prompt_format=prompt_format)
        yield f"{opening} {', and '.join(_extremes(rows, floors)) or 'no defined CKA or shift'}."
        own = {"model": model, "prompt_format": prompt_format}
        lead = " - ".join(factors[1::-1])
        measure = "relative" if len(factors) > 1 else "cross_validated"
        if len(found := rows_of(tables, "distance_changes", space=HEADLINE_SPACE, measure=measure, factor=lead, **own)):
            yield f"The {measure.replace('_', '-')} distance of {lead} ({HEADLINE_SPACE}) {moves(found)}."
        for factor in reversed(factors):
            if len(found := rows_of(tables, "probe_changes", factor=factor, **own)):
                yield f"The probe for {factor} on unseen {found['split'].iloc[0]}s {moves(found)}."


def _extremes(similarity: pd.DataFrame, floors: pd.DataFrame) -> Iterator[str]:
    if similarity["cka"].notna().any():
        lowest = similarity.loc[similarity["cka"].idxmin()]
        yield f"a CKA of {lowest['cka']:.2f} at its lowest (layer {lowest['layer']})"
    if similarity["shift"].notna().any():
        largest = similarity.loc[similarity["shift"].idxmax()]
        floor = f"; noise floor {where(floors, layer=largest['layer'])['shift'].max():.0e}" if len(floors) else ""
        yield f"a shift of {largest['shift']:.2g} at its largest (layer {largest['layer']}{floor})"
