"""Compare any number of checkpoints or adapters with a base, with one of them in memory at a time."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.inputs import StatesLike
from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.analysis.tables.changes import all_changes, probe_notes
from pragmaprobe.analysis.tables.conditions import (
    across_seeds,
    condition_names,
    without_intervals_over_steps,
)
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import Tables, compared_with
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.compare import CompareSettings
from pragmaprobe.experiments.stimuli.arrays import given
from pragmaprobe.experiments.stimuli.inputs import (
    Inputs,
    StimulusRun,
    load_inputs,
    require_same_base,
    stimulus_facts,
    stimulus_workload,
)
from pragmaprobe.experiments.stimuli.jobs import measured_tables, model_jobs, page_notes
from pragmaprobe.findings.compare import compare_sentences
from pragmaprobe.reports.views import first_seed
from pragmaprobe.runs.jobs import Job
from pragmaprobe.runs.publishing import publish_states
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study


def compare(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Compare models with the first one. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def compare_from_states(
    states: Mapping[str, StatesLike],
    labels: Labels | StimulusSet,
    *,
    factors: Sequence[str] = (),
    same_basis: bool = True,
    condition: Sequence[str] = (),
    seed: int = 0,
    out: Path | str | None = None,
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
    found = _analysis(data.tables(measure), data.design, base, patterns, data.notes(baselines=False))
    return publish_states("compare", found, data.content_hash, out)


def measure(activations: Activations, base: Activations | None) -> Tables:
    return all_changes(activations, base) if base else {}


def _analysis(
    tables: Tables,
    design: Design,
    base: str,
    patterns: Sequence[str],
    notes: Sequence[str],
) -> Analysis:
    conditions = condition_names(tables["similarity"]["model"].unique(), patterns)
    named = {
        name: table.assign(condition=table["model"].map(conditions))
        for name, table in tables.items()
        if "model" in table
    }
    if (pooled := across_seeds(named, ["condition", "prompt_format", "seed"])) is not None:
        tables = tables | {"conditions": without_intervals_over_steps(pooled, conditions)}
    finding = " ".join(compare_sentences(first_seed(tables), base, [factor.name for factor in design.factors]))
    facts = {"base": base, "conditions": conditions, "notes": [*notes, *probe_notes(design)]}
    return Analysis(compared_with(tables, base), finding, facts)


def _load(run: StimulusRun) -> Inputs:
    base, *others = run.settings.model
    if not others:
        raise PragmaprobeError(f"There is nothing to compare with {base}; add another --model after it.")
    condition_names(others, run.settings.condition)
    if run.loading["dtype"] == "auto":
        run.loading["dtype"] = "float32"
    return load_inputs(run, lambda _, all_have_templates: ("chat",) if all_have_templates else ("raw",))


def _measure(run: StimulusRun) -> list[Job]:
    return model_jobs(run, measure, paired=True, with_floor=True)


def _analyse(run: StimulusRun) -> Analysis:
    tables, settings = measured_tables(run), run.settings
    return _analysis(tables, run.inputs.materials.design, settings.model[0], settings.condition, page_notes(run))


STUDY = Study(
    name="compare",
    settings=CompareSettings,
    load=_load,
    facts=stimulus_facts,
    prepare=require_same_base,
    stages=[_measure],
    analyse=_analyse,
    dry_run=stimulus_workload,
)
