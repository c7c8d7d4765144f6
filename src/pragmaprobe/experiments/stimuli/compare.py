"""Compare any number of checkpoints or adapters with a base, with one of them in memory at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.inputs import StatesLike
from pragmaprobe.analysis.power import planned_accuracy
from pragmaprobe.analysis.tables.changes import probe_notes
from pragmaprobe.analysis.tables.conditions import condition_names
from pragmaprobe.analysis.tables.steps import step_tables
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.checkpoint_names import place_of, step_name
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import Tables, compared_with
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.checkpoint_tables import Lineup, checkpoint_tables, distinct_runs
from pragmaprobe.evaluation.ties import tie_sentences
from pragmaprobe.experiments.compare import CompareSettings
from pragmaprobe.experiments.stimuli.arrays import given
from pragmaprobe.experiments.stimuli.inputs import (
    Inputs,
    load_inputs,
    pin_regions,
    planned_probe,
    require_same_base,
    stimulus_example,
    stimulus_facts,
    stimulus_workload,
)
from pragmaprobe.experiments.stimuli.jobs import each_region, measured_tables, model_jobs, page_notes
from pragmaprobe.experiments.stimuli.questions import OPTIONS, Questions, load_tests
from pragmaprobe.findings.compare import compare_paragraphs
from pragmaprobe.models.loading import ModelSource
from pragmaprobe.models.trainer_folders import trainer_checkpoints
from pragmaprobe.options import BOUND
from pragmaprobe.runs.jobs import Job
from pragmaprobe.runs.publishing import publish_states
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.runs.training_questions import left_out_sentences, without_left_out
from pragmaprobe.sentences import paragraphs


@dataclass(frozen=True)
class CompareInputs(Inputs):
    questions: Questions


CompareRun = Run[Any, Any]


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
    bound: float = BOUND,
    out: Path | str | None = None,
) -> Result:
    """Compare states from any tool, given as a dict by model with the base first.

    Arrays of one shape are taken to come from checkpoints of one model, whose dimensions correspond. For models that
    were trained apart, pass `same_basis=False`. A name such as "DPO, run a, step 100" puts a checkpoint on a path.
    """
    if not isinstance(states, Mapping) or len(states) < 2:
        raise PragmaprobeError("Pass a dict with the base's states first, and then at least one other model's.")
    data = given(states, labels, factors, seed, same_basis=same_basis)
    patterns = [condition] if isinstance(condition, str) else condition
    lineup, _ = _lineup(list(map(str, states)), patterns, {})
    tables = data.with_predictions(checkpoint_tables(data.tables(step_tables), lineup, data.design, None))
    found = _analysis(with_verdicts(tables, bound), lineup, data.design, data.notes(baselines=False))
    return publish_states("compare", found, data.content_hash, out)


def _lineup(names: Sequence[str], patterns: Sequence[str], weights: Mapping[str, str]) -> tuple[Lineup, Sequence[str]]:
    base, *others = names
    places, notes = distinct_runs({name: place_of(name) for name in others}, weights)
    if any(place.model == base for place in places.values()):
        raise PragmaprobeError(f"The base and a tuned model are both named {base!r}; give the base its own label.")
    return Lineup(base, places, condition_names(dict.fromkeys(each.model for each in places.values()), patterns)), notes


def _analysis(
    tables: Tables, lineup: Lineup, design: Design, notes: Sequence[str], closing: Sequence[str] = ()
) -> Analysis:
    parts = compare_paragraphs(tables, lineup.base, lineup.conditions, [factor.name for factor in design.factors])
    facts = {"base": lineup.base, "conditions": lineup.conditions}
    facts["notes"] = [*notes, *lineup.notes, *probe_notes(design)]
    return Analysis(compared_with(tables, lineup.base), paragraphs(*parts, closing), facts)


def _load(run: CompareRun) -> CompareInputs:
    if len(run.settings.model) < 2:
        raise PragmaprobeError(
            f"There is nothing to compare with {run.settings.model[0]}; add another --model after it."
        )
    if run.loading["dtype"] == "auto":
        run.loading["dtype"] = "float32"
    sources = dict(_checkpoints(run))
    _lineup(list(sources), run.settings.condition, {})
    inputs = load_inputs(run, lambda _, all_have_templates: ("chat",) if all_have_templates else ("raw",), sources)
    return CompareInputs(**vars(inputs), questions=load_tests(run, inputs.models))


def _checkpoints(run: CompareRun) -> Iterator[tuple[str, ModelSource]]:
    """Each model by its name, with a Trainer's checkpoints in place of its folder."""
    for place, name in enumerate(run.settings.model):
        # The base is one model, and so is whatever the run already holds as one.
        is_single = not place or name in run.record.get("models", ())
        steps = {} if is_single else trainer_checkpoints(run.source(name))
        if steps:
            yield from ((step_name(name, step), source) for step, source in steps.items())
        else:
            yield name, run.source(name)


def _prepare(run: CompareRun) -> None:
    require_same_base(run)
    pin_regions(run)
    run.inputs.questions.pin(run.folder)


def _measure(run: CompareRun) -> list[Job]:
    """A model answers first, as it is freed once it has read the stimuli."""
    jobs = []
    for model, reading in zip(
        run.inputs.models, model_jobs(run, step_tables, paired=True, with_floor=True), strict=True
    ):
        jobs += [*run.inputs.questions.jobs.get(model.name, ()), reading]
    return jobs


def _analyse(run: CompareRun) -> Analysis:
    tables = without_left_out(measured_tables(run), run.record)
    return each_region(tables, "similarity", partial(_analyse_region, run))


def _analyse_region(run: CompareRun, tables: Tables) -> Analysis:
    materials = run.inputs.materials
    weights = {name: facts["weights_hash"] for name, facts in run.record["models"].items()}
    # A first step may leave every run with the base's weights.
    weights = {name: own for name, own in weights.items() if own != weights[run.settings.model[0]]}
    names = [run.settings.model[0], *tables["similarity"]["model"].unique()]
    lineup, notes = _lineup(names, run.settings.condition, weights)
    kept = [lineup.base, *lineup.places]
    tables = {
        name: own[own["model"].isin(kept)].reset_index(drop=True) if "model" in own else own
        for name, own in tables.items()
    }
    texts = tables.pop(OPTIONS, None)
    tables = materials.with_predictions(checkpoint_tables(tables, lineup, materials.design, texts))
    closing = [*(tie_sentences(tables["answers"]) if "answers" in tables else ()), *left_out_sentences(run.record)]
    return _analysis(
        with_verdicts(tables, run.settings.bound), lineup, materials.design, page_notes(run), [*closing, *notes]
    )


def _dry_run(run: CompareRun) -> Tables:
    tables, questions = stimulus_workload(run), run.inputs.questions
    planned = [planned_probe(run)]
    if questions.sets:
        tokens = [sum(job.tokens for job in jobs) for jobs in questions.jobs.values()]
        tables["workload"] = tables["workload"].assign(test_tokens=list(map(int, tokens)))
        lineup, _ = _lineup([model.name for model in run.inputs.models], run.settings.condition, {})
        metrics = sum(1 + any(each.gold_type for each in test.questions.questions) for test in questions.sets)
        groups = {test.questions.name: test.questions.groups for test in questions.sets}
        planned.append(planned_accuracy(groups, len(set(lineup.conditions.values())) * metrics))
    return tables | {"detectable": pd.concat(planned, ignore_index=True)}


STUDY = Study(
    name="compare",
    settings=CompareSettings,
    load=_load,
    facts=stimulus_facts,
    prepare=_prepare,
    stages=[_measure],
    analyse=_analyse,
    example=stimulus_example,
    dry_run=_dry_run,
)
