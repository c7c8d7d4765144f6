"""Tune one model, and save it with a card that says how it was made."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.catalogue import load_questions
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.arms.bases import load_base, outline_of, placement, prepared, prompters
from pragmaprobe.experiments.arms.cautions import first_and_last, rising_loss, too_long
from pragmaprobe.experiments.arms.design import tokens
from pragmaprobe.experiments.arms.recipes import claim_recipes, recipe_of
from pragmaprobe.experiments.arms.records import Arm, arm_facts, model_card
from pragmaprobe.experiments.arms.settings import TrainingSettings
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.provenance import describe_data
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.models.model import Model
from pragmaprobe.models.trained_on import mark_trained_on
from pragmaprobe.processes import on_first
from pragmaprobe.progress import Progress, say
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.run_folder import earlier_record
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.export import base_source, export, require_savable
from pragmaprobe.tuning.footprint import footprint
from pragmaprobe.tuning.preferences import Preferences
from pragmaprobe.tuning.reference import reference
from pragmaprobe.tuning.trainer import Lesson
from pragmaprobe.tuning.training import Tuned, Watch, train

_SINGLE = ("model", "prompt_format", "train", "objective", "layers", "lora", "seed")


class Settings(TrainingSettings):
    out: Path = Path("runs/tune")


@launched
def tune(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Tune, or resume. The checkpoint is `model/` in the run folder, and a loaded model is left as it was.

    The options are the command's flags, with `_` for `-`.
    """
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    if several := [name for name in _SINGLE if len(getattr(settings, name)) > 1]:
        flag = several[0].replace("_", "-")
        raise PragmaprobeError(f"tune makes one model; give one --{flag}, or use tuning-study with --keep-weights.")
    (name,), (train_name,), (objective,), (seed,) = settings.model, settings.train, settings.objective, settings.seed
    whole = load_questions(train_name, split="train", data_dir=settings.data_dir)
    sample = whole.sample(settings.train_limit or settings.limit, settings.sample_seed)
    outline = outline_of(given.get(name, name), settings)
    (prompter,), (scope,) = prompters(outline, settings), settings.scopes(outline.depth)
    if scope.lora:
        base_source(outline)
    arm, questions = Arm(train_name, objective, scope, seed), prepared(outline, prompter, sample, settings)
    key = {"model": name, "prompt_format": prompter.prompt_format, **arm.key}
    recipe = recipe_of(earlier_record(settings.out.expanduser()), settings, name, outline, arm)
    facts = arm_facts(outline, arm, questions, recipe)
    data = pd.DataFrame([{"role": "train", "dataset": train_name, "available": len(whole), "used": len(sample)}])
    if warning := settings.warmup_warning(facts["steps"]):
        say(warning)
    if settings.dry_run:
        lesson = Lesson(questions.questions, [], objective, settings, seed)
        size = footprint(outline, scope, lesson, settings, placement(settings))
        saved = size.trainable_parameters if scope.lora else outline.network.num_parameters()
        workload = pd.DataFrame(
            [key | {"learning_rate": recipe.learning_rate} | asdict(size) | {"kept_gb": round(4 * saved / 1e9, 2)}]
        )
        return Result({"data": data, "workload": workload})

    with open_study(settings) as run:
        run.claim(study="tune", arm=key, settings=settings.fixed(), template_date=TEMPLATE_DATE.date().isoformat())
        run.claim(data={"train": {train_name: describe_data(sample)}})
        claim_recipes(run, settings, name, outline, [arm])
        base = load_base(run, name, given.get(name, name), settings)
        require_savable(base)
        folder, checkpoint = run.path / "model", Checkpoint(run.path / "checkpoints" / "last.safetensors")
        if not (on_first(folder.exists)() and run.has_part(key)):
            tuned = _train(base, arm, questions, recipe, checkpoint, run.path / "logs")
            run.save_part(key, {"training": [asdict(step) for step in tuned.curve]})
            if not on_first(folder.exists)():
                mark_trained_on(tuned.model.network, questions.hashes)
                export(folder, tuned.model, base, scope, model_card(key, facts, recipe, run.record))
        checkpoint.remove()
        curve = pd.DataFrame(key | step for step in run.parts()[0]["training"])
        tables = {"data": data, "arms": pd.DataFrame([key | facts]), "training": curve}
        if rise := rising_loss(curve):
            say(rise)
        finding = " ".join(filter(None, (warning, rise, _finding(arm, facts, curve), too_long(tables["arms"]))))
        return publish(run, tables, Draft("tune", finding))


def _train(
    base: Model, arm: Arm, questions: Preferences, settings: Settings, checkpoint: Checkpoint, logs: Path
) -> Tuned:
    cost = tokens(questions.questions)
    with Progress(cost * (1 + 3 * settings.epochs)) as progress:
        scored = reference(base, questions.questions, [arm.scope], progress.stage("scoring the reference", cost))
        lesson = Lesson(questions.questions, scored.logprobs, arm.objective, settings, arm.seed, scored.frozen)
        watch = Watch(progress.stage(f"tuning {arm}", 3 * settings.epochs * cost), checkpoint, logs)
        return train(base, arm.scope, lesson, settings, watch)


def _finding(arm: Arm, facts: dict[str, Any], curve: pd.DataFrame) -> str:
    first, last = first_and_last(curve)
    return (
        f"Tuned by {arm}, on {facts['questions']} questions of {arm.train}, to step {facts['steps']}. The training "
        f"loss went from {first:.3f} to {last:.3f} between the first and the last tenth of the steps. The "
        "checkpoint is in model/. Nothing here tests it: use evaluate or compare."
    )
