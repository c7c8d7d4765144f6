"""Tune each range of layers, and compare each arm's answers and hidden states with the base's.

`tuning-study` is a sweep too, and takes its steps from here.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.power import planned_accuracy
from pragmaprobe.analysis.tables.changes import probe_notes
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.tidy import CHANGES, Tables, compared_with
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.arm_tables import build_tables, depth_rows, stimulus_tables
from pragmaprobe.evaluation.free_answers import stand_ins
from pragmaprobe.evaluation.judged_tables import Length
from pragmaprobe.experiments.answers.judges import Judge, panel
from pragmaprobe.experiments.answers.judging import choose_length, judge_jobs, judged_tables, judging_stage
from pragmaprobe.experiments.answers.verdict_parts import held_answers
from pragmaprobe.experiments.layer_depth import LayerDepthSettings
from pragmaprobe.experiments.stimuli.subjects import notes_of
from pragmaprobe.experiments.tuned.bases import tunable_model
from pragmaprobe.experiments.tuned.recipes import pin_recipes, rates_of, release_untried_recipes
from pragmaprobe.experiments.tuned.sweep_inputs import Condition, Data, conditions_of, load_data
from pragmaprobe.experiments.tuned.sweep_jobs import Sweep, answers_key
from pragmaprobe.findings.arms import in_full
from pragmaprobe.findings.layer_depth import depth_finding
from pragmaprobe.progress import say
from pragmaprobe.reports.sources import token_notes
from pragmaprobe.runs.examples import Example, options_of, seen
from pragmaprobe.runs.jobs import Job, workload
from pragmaprobe.runs.parts import Part
from pragmaprobe.runs.provenance import DATED, describe_data
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.runs.training_questions import with_left_out


@dataclass
class Inputs:
    data: Data
    sweeps: Sequence[Sweep]
    judges: Sequence[Judge]
    length: Length = field(init=False)

    @property
    def conditions(self) -> list[Condition]:
        return [sweep.condition for sweep in self.sweeps]


SweepRun = Run[Any, Inputs]


def layer_depth(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Tune each range of layers, and test it. A model that is already loaded is left as it was.

    The options are the command's flags, with `_` for `-`.
    """
    return STUDY(model, config=config, **options)


def load_sweep(
    run: SweepRun,
    sweep: Callable[[SweepRun, Data, Condition], Sweep] = Sweep,
    devs: Mapping[str, str | None] | None = None,
) -> Inputs:
    settings = run.settings
    bases = [tunable_model(run, name) for name in settings.model]
    data = load_data(settings, bases, devs)
    conditions = [condition for base in bases for condition in conditions_of(base, settings, data)]
    sizes = {len(train.questions) for condition in conditions for train in condition.trains.values()}
    for warning in filter(None, (settings.warmup_warning(settings.steps(size)) for size in sorted(sizes))):
        say(warning)
    return Inputs(data, [sweep(run, data, condition) for condition in conditions], panel(run, needed=False))


def sweep_facts(run: SweepRun) -> dict[str, Any]:
    data = run.inputs.data
    sets = {"train": data.trains, "dev": list(data.devs.values()), "test": data.tests}
    described = {role: {each.name: describe_data(each) for each in own} for role, own in sets.items()}
    return {"data": described | {"stimuli": data.materials.describe()}, **DATED}


def prepare_sweep(run: SweepRun) -> None:
    """Each method has a recipe of its own, so SFT or LoRA arms can join a run with another learning rate."""
    inputs, settings, folder = run.inputs, run.settings, run.folder
    release_untried_recipes(folder)
    for condition in inputs.conditions:
        pin_recipes(folder, settings, condition.model, condition.meta_model, condition.arms)
    inputs.data.trained.note(folder)
    if settings.answers_freely:
        if not held_answers(folder):
            folder.release("max_new_tokens")
        folder.pin(max_new_tokens=settings.max_new_tokens)
    for judge in inputs.judges:
        judge.pin(folder)
    if "max_new_tokens" in run.record:
        meta_models = {condition.model: condition.meta_model for condition in inputs.conditions}
        inputs.length = choose_length(folder, settings.length_tokenizer, meta_models, settings.trust_remote_code)


def _judge(run: SweepRun) -> list[Job]:
    return judging_stage(run, run.inputs.judges)


def _tune(run: SweepRun) -> list[Job]:
    return [job for sweep in run.inputs.sweeps for job in sweep.jobs()]


STAGES = (_judge, _tune, _judge)
"""The audit goes first, so that a judge that cannot be reached shows before the tuning."""


def sweep_tables(run: SweepRun, varied: str) -> Tables:
    """`varied` is the key column along which arms are set against each other."""
    data = run.inputs.data
    parts = [part for part in run.folder.parts() if not {"kind", "stage"} & set(part["key"])]
    _require_bases(parts)
    tables = build_tables(parts, data.tests, varied) | stimulus_tables(parts) | {"data": data.counts}
    if held_answers(run.folder):
        tables |= judged_tables(run, run.inputs.length)
        tables["depth"] = depth_rows(tables["depth"], tables)
    arms = tables["arms"]
    run.folder.note(
        prompt_formats=arms["prompt_format"].unique().tolist(),
        layers=arms["layers"].unique().tolist(),
        seeds=sorted(arms["seed"].unique().tolist()),
    )
    return with_verdicts(data.materials.with_predictions(tables), run.settings.bound)


def sweep_analysis(run: SweepRun, tables: Tables, finding: str, varied: str) -> Analysis:
    materials = run.inputs.data.materials
    read = token_notes(notes_of(condition.subject for condition in run.inputs.conditions))
    notes = [f"The stimuli are {materials.stimuli.name}.", *materials.notes, *read, *probe_notes(materials.design)]
    named = compared_with(tables, "base", [*CHANGES, "depth", "phenomena", "retention"])
    return Analysis(named, with_left_out(in_full(finding, tables, run.record, varied), run.record), {"notes": notes})


def sweep_workload(run: SweepRun) -> Tables:
    inputs, settings, rows, answers = run.inputs, run.settings, [], []
    for condition in inputs.conditions:
        for arm in condition.arms:
            rates = rates_of(run.record, settings, condition.model, condition.meta_model, arm)
            size = condition.base.footprint_row(arm, condition.trains[arm.train], kept=settings.keep_weights)
            rate = {"learning_rate": rates[0]} if len(rates) == 1 else {}
            rows.append(condition.key(arm) | rate | size | {"test_tokens": condition.test_tokens})
        for test, arm_or_base in product(inputs.data.tests if inputs.judges else (), (None, *condition.arms)):
            answers.append(
                (answers_key(condition.key(arm_or_base), test.name), stand_ins(test.questions, settings.max_new_tokens))
            )
    judging = {"judging": workload(list(judge_jobs(inputs.judges, answers)))} if inputs.judges else {}
    arms = len(
        {(each.model, each.prompt_format, replace(arm, seed=0)) for each in inputs.conditions for arm in each.arms}
    )
    metrics = sum(1 + any(each.gold_type for each in test.questions) for test in inputs.data.tests)
    detectable = planned_accuracy({test.name: test.groups for test in inputs.data.tests}, arms * metrics)
    return {"data": inputs.data.counts, "workload": pd.DataFrame(rows), **judging, "detectable": detectable}


def sweep_example(run: SweepRun) -> Example:
    condition = run.inputs.conditions[0]
    test = next(iter(condition.tests.values()))
    prompt = seen(condition.model, condition.meta_model, test.whole[0].prompt, "A test question")
    return [prompt, *options_of(test.questions.questions[0])]


def _analyse(run: SweepRun) -> Analysis:
    tables = sweep_tables(run, varied="layers")
    return sweep_analysis(run, tables, depth_finding(tables["contrasts"]), varied="layers")


def _require_bases(parts: Sequence[Part]) -> None:
    """This command has measured its own bases, so a missing one is that of an earlier command's arms."""
    conditions = [((part["key"]["model"], part["key"]["prompt_format"]), "arm" in part) for part in parts]
    for (model, prompt_format), _ in conditions:
        if ((model, prompt_format), False) not in conditions:
            raise PragmaprobeError(
                f"The run has arms of {model} ({prompt_format}), and lacks their base's part. Run the command with "
                f"--model {model} --prompt-format {prompt_format} to make it again."
            )


STUDY = Study(
    name="layer-depth",
    settings=LayerDepthSettings,
    load=load_sweep,
    facts=sweep_facts,
    prepare=prepare_sweep,
    stages=STAGES,
    analyse=_analyse,
    example=sweep_example,
    dry_run=sweep_workload,
)
