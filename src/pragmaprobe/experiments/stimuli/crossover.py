"""Map form against intent across layers: the test of Mazzaccara and Bernardi, and its controls."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.inputs import StatesLike
from pragmaprobe.analysis.power import planned_difference
from pragmaprobe.analysis.resampling import fewest_in_a_cell, resampled_units
from pragmaprobe.analysis.tables.controls import controls
from pragmaprobe.analysis.tables.crossover import MOST_POINTS, measure, measure_baseline
from pragmaprobe.analysis.tables.rivals import with_advantages
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.row_columns import row_columns, with_row_columns
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import Tables, compared_with
from pragmaprobe.experiments.crossover import CrossoverSettings
from pragmaprobe.experiments.stimuli.arrays import given
from pragmaprobe.experiments.stimuli.inputs import (
    Inputs,
    StimulusRun,
    load_inputs,
    pin_regions,
    require_same_base,
    stimulus_example,
    stimulus_facts,
    stimulus_workload,
)
from pragmaprobe.experiments.stimuli.jobs import baseline_jobs, each_region, measured_tables, model_jobs, page_notes
from pragmaprobe.experiments.stimuli.subjects import FORMATS
from pragmaprobe.findings.crossover import crossover_finding
from pragmaprobe.options import BOUND
from pragmaprobe.runs.jobs import Job
from pragmaprobe.runs.publishing import publish_states
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study


def crossover(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Find the layer at which intent overtakes form. The first model is the base.

    The options are the command's flags, with `_` for `-`.
    """
    return STUDY(model, config=config, **options)


def crossover_from_states(
    states: StatesLike | Mapping[str, StatesLike],
    labels: Labels | StimulusSet,
    *,
    factors: Sequence[str] = (),
    untrained: StatesLike | None = None,
    seed: int = 0,
    bound: float = BOUND,
    out: Path | str | None = None,
) -> Result:
    """Run the crossover analysis on states from any tool: one array, or a dict of them with the base first.

    `labels` has a row for each item, a column for each factor, and optionally `group`, `task`, `frame` and `text`.
    """
    data = given(states, labels, factors, seed, untrained=untrained)
    tables = data.tables(measure, measure_baseline)
    found = _analysis(tables, data.design, data.items, data.texts, data.notes(baselines=True), bound)
    return publish_states("crossover", found, data.content_hash, out)


def _analysis(
    tables: Tables,
    design: Design,
    items: Sequence[str],
    texts: Sequence[str] | None,
    notes: Sequence[str],
    bound: float,
) -> Analysis:
    factors, base = [factor.name for factor in design.factors], tables["distances"]["model"].iloc[0]
    if len(factors) > 1:
        tables = with_advantages(tables, design)
        tables = tables | {"controls": controls(tables, factors)}
    tables = with_verdicts(tables, bound)
    if len(factors) > 2:
        notes = [*notes, f"The crossover is that of the first two factors, {factors[0]} and {factors[1]}."]
    if len(design) > MOST_POINTS:
        notes = [*notes, f"The planes and points.csv show a random {MOST_POINTS:,} sentences. All are measured."]
    tested = set(tables["nulls"]["factor"]) if "nulls" in tables else set()
    notes = [
        *notes,
        *(
            f"Skipped: the null for {name}, as too few labels can be swapped within the groups."
            for name in factors
            if name not in tested
        ),
    ]
    rows = pd.DataFrame(
        {"row": range(1, len(design) + 1), "item": items, "cell": [design.cell_names[cell] for cell in design.cells]}
    )
    facts = {
        "levels": {factor.name: factor.levels for factor in design.factors},
        "texts": texts and [texts[row - 1] for row in tables["points"]["row"].unique()],
        "notes": notes,
    }
    return Analysis(compared_with(tables, base) | {"stimuli": rows}, crossover_finding(tables, factors), facts)


def _load(run: StimulusRun) -> Inputs:
    return load_inputs(run, lambda has_template, _: FORMATS if has_template else ("raw", "bare"))


def _measure(run: StimulusRun) -> list[Job]:
    return [*model_jobs(run, measure, paired=True), *baseline_jobs(run, measure_baseline, every_format=False)]


def _analyse(run: StimulusRun) -> Analysis:
    materials, tables = run.inputs.materials, measured_tables(run)
    columns, notes = row_columns(materials.stimuli), page_notes(run)

    def analyse(own: Tables) -> Analysis:
        found = _analysis(own, materials.design, materials.ids, materials.stimuli.texts, notes, run.settings.bound)
        by_row = {name: found.tables[name] for name in ("stimuli", "points")}
        carried = {name: with_row_columns(rows, columns, rows["row"].to_numpy() - 1) for name, rows in by_row.items()}
        return replace(found, tables=found.tables | carried)

    return each_region(tables, "distances", analyse)


def _prepare(run: StimulusRun) -> None:
    require_same_base(run)
    pin_regions(run)


def _dry_run(run: StimulusRun) -> Tables:
    materials, layers = run.inputs.materials, len(run.inputs.models[0].subject.layers)
    unit = min(resampled_units(materials.design) or ["group"], key=partial(fewest_in_a_cell, materials.design))
    units = {materials.stimuli.name: fewest_in_a_cell(materials.design, unit)}
    return stimulus_workload(run) | {
        "detectable": planned_difference(units, layers, f"one factor's lead, over {unit}s")
    }


STUDY = Study(
    name="crossover",
    settings=CrossoverSettings,
    load=_load,
    facts=stimulus_facts,
    prepare=_prepare,
    stages=[_measure],
    analyse=_analyse,
    example=stimulus_example,
    dry_run=_dry_run,
)
