"""Tune one model, and save it with a card that says how it was made."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.catalogue import load_questions
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.tune import TuneSettings
from pragmaprobe.experiments.tuned.bases import TunableModel, prepared, scopes_of, tokens, tunable_model
from pragmaprobe.experiments.tuned.recipes import pin_recipes, recipe_of
from pragmaprobe.findings.training import rising_loss, too_long, tune_finding
from pragmaprobe.models.memory import held_bytes
from pragmaprobe.progress import say
from pragmaprobe.runs.examples import Example, options_of, seen
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost
from pragmaprobe.runs.provenance import DATED, describe_data
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.tuning.arm import Arm, Destination, arm_facts, tune_arm
from pragmaprobe.tuning.arms import own_weights
from pragmaprobe.tuning.card import model_card
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.export import base_source, require_savable
from pragmaprobe.tuning.preferences import Preferences
from pragmaprobe.tuning.reference import reference
from pragmaprobe.tuning.training import Callbacks

_SINGLE = ("model", "prompt_format", "train", "objective", "layers", "lora", "seed")


@dataclass(frozen=True)
class Inputs:
    base: TunableModel
    arm: Arm
    key: dict[str, Any]
    sample: QuestionSet
    questions: Preferences
    recipe: TuneSettings
    facts: dict[str, Any]
    counts: pd.DataFrame


TuneRun = Run[TuneSettings, Inputs]


def tune(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Tune one model. The checkpoint is `model/` in the run folder, and a loaded model is left as it was.

    The options are the command's flags, with `_` for `-`.
    """
    return STUDY(model, config=config, **options)


def _load(run: TuneRun) -> Inputs:
    settings = run.settings
    if several := [name for name in _SINGLE if len(getattr(settings, name)) > 1]:
        flag = several[0].replace("_", "-")
        raise PragmaprobeError(f"tune makes one model; give one --{flag}, or use tuning-study with --keep-weights.")
    (name,), (train,), (objective,), (seed,) = settings.model, settings.train, settings.objective, settings.seed
    whole = load_questions(train, split="train", data_dir=settings.data_dir)
    sample, base = whole.sample(settings.train_limit or settings.limit, settings.sample_seed), tunable_model(run, name)
    (prompter,), (scope,) = base.prompters.values(), scopes_of(settings, base.meta_model.depth)
    if scope.lora:
        base_source(base.meta_model)
    arm, questions = Arm(train, objective, scope, seed), prepared(base.meta_model, prompter, sample, settings)
    recipe = recipe_of(run.record, settings, name, base.meta_model, arm)
    facts = arm_facts(base.meta_model, arm, questions, recipe)
    if warning := settings.warmup_warning(facts["steps"]):
        say(warning)
    counts = pd.DataFrame([{"role": "train", "dataset": train, "available": len(whole), "used": len(sample)}])
    key = {"model": name, "prompt_format": prompter.prompt_format, **arm.key}
    return Inputs(base, arm, key, sample, questions, recipe, facts, counts)


def _facts(run: TuneRun) -> dict[str, Any]:
    return {"arm": run.inputs.key, "data": {"train": {run.inputs.arm.train: describe_data(run.inputs.sample)}}, **DATED}


def _prepare(run: TuneRun) -> None:
    pin_recipes(run.folder, run.settings, run.inputs.base.name, run.inputs.base.meta_model, [run.inputs.arm])


def _tune(run: TuneRun) -> Iterator[Job]:
    own, path, cost = run.inputs, run.folder.path, tokens(run.inputs.questions.questions)
    checkpoint, tuning = Checkpoint(path / "checkpoints" / "last.safetensors"), 3 * own.recipe.epochs * cost

    def do(context: Context) -> None:
        base, questions = context.model, own.questions
        require_savable(base)
        scored = reference(base, questions.questions, [own.arm.scope], context.step("scoring the reference", cost))
        callbacks = Callbacks(context.step(f"tuning {own.arm}", tuning), checkpoint, path / "logs")
        keep = Destination(path / "model", model_card(own.key, own.facts, own.recipe, run.record), only_tuned=False)
        tuned = tune_arm(base, own.arm, questions, scored, own.recipe, own.recipe, callbacks, keep=keep)
        context.save(own.key, training=[asdict(step) for step in tuned.curve])

    check = partial(own.base.require_room_for, own.arm, own.questions)
    yield Job(
        [own.key],
        do,
        own.base,
        Cost(0, cost + tuning),
        folders=[path / "model"],
        scratch=[checkpoint.path],
        check=check,
    )


def _analyse(run: TuneRun) -> Analysis:
    own = run.inputs
    curve = pd.DataFrame(own.key | step for step in run.folder.parts()[0]["training"])
    tables = {"data": own.counts, "arms": pd.DataFrame([own.key | own.facts]), "training": curve}
    if rise := rising_loss(curve):
        say(rise)
    warning = run.settings.warmup_warning(own.facts["steps"])
    sentences = (warning, rise, tune_finding(own.arm, own.facts, curve), too_long(tables["arms"]))
    return Analysis(tables, " ".join(filter(None, sentences)))


def _dry_run(run: TuneRun) -> Tables:
    own, meta_model = run.inputs, run.inputs.base.meta_model
    size = own.base.footprint_row(own.arm, own.questions, kept=True)
    if not own.arm.scope.lora:
        tuned = {id(each) for each in own_weights(meta_model, own.arm.scope)}
        frozen = held_bytes(
            (each for each in meta_model.network.parameters() if id(each) not in tuned), own.base.placement
        )
        size["kept_gb"] = round(size["kept_gb"] + frozen / 1e9, 2)
    return {
        "data": own.counts,
        "workload": pd.DataFrame([own.key | {"learning_rate": own.recipe.learning_rate} | size]),
    }


def _example(run: TuneRun) -> Example:
    own = run.inputs
    prompt = seen(own.base.name, own.base.meta_model, own.questions.questions[0].prompt, "A training question")
    return [prompt, *options_of(own.sample.questions[own.questions.places[0]])]


STUDY = Study(
    name="tune",
    settings=TuneSettings,
    load=_load,
    facts=_facts,
    prepare=_prepare,
    stages=[_tune],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
    can_merge=False,
)
