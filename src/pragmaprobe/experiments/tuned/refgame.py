"""Tune a speaker on a listener's preferences, and see whether listeners then find its images."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from pragmaprobe.analysis.power import planned_accuracy
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.tidy import Tables, compared_with
from pragmaprobe.experiments.refgame import RefgameSettings
from pragmaprobe.experiments.tuned.recipes import pin_recipes, release_untried_recipes
from pragmaprobe.experiments.tuned.refgame_inputs import is_absolute, make_plan
from pragmaprobe.experiments.tuned.refgame_jobs import GameRun, listening_jobs, speaking_jobs
from pragmaprobe.findings.refgame import game_finding, role
from pragmaprobe.refgame.images import described
from pragmaprobe.refgame.tables import game_tables, parts_of
from pragmaprobe.reports.refgame_gallery import thumbnails
from pragmaprobe.runs.examples import Example
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.settings import Models, matched
from pragmaprobe.runs.study import Study


def refgame_study(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Play the referential game. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def _facts(run: GameRun) -> dict[str, Any]:
    materials = run.inputs.materials
    return {"settings": matched(run.settings, run.record) | {"pool": materials.pool}, "data": materials.describe()}


def _prepare(run: GameRun) -> None:
    plan, folder = run.inputs, run.folder
    # Until it has chosen the pairs, a listener that fails can give way to another.
    (folder.pin if folder.parts() else folder.note)(pairs_chosen_by=plan.listeners[0])
    if plan.materials.dev:
        folder.pin(dev=described(plan.materials.dev))
    release_untried_recipes(folder)
    pin_recipes(folder, run.settings, plan.players.name, plan.viewer.model, plan.arms)


def _analyse(run: GameRun) -> Analysis:
    materials, parts = run.inputs.materials, run.folder.parts()
    heard = {part["key"]["listener"] for part in parts_of(parts, "heard")}
    listeners = [name for name in run.record["listeners"] if name in heard]
    tables = game_tables(
        parts, [image.item for image in materials.test.images], {name: is_absolute(name) for name in listeners}
    )
    [pairs] = parts_of(parts, "pairs")
    told = pairs.get("told_by_length", 0)
    in_training = {
        "no_preference": len(materials.train) - len(pairs["pairs"]) - told,
        "told_by_length": told,
        "captions_cut_by_listener": pairs["captions_cut"],
    }
    is_training = materials.counts["role"] == "train"
    tables["data"] = materials.counts.assign(
        **{name: np.where(is_training, count, 0) for name, count in in_training.items()}
    )
    tables = with_verdicts(tables, run.settings.bound)
    facts = {
        "roles": {name: role(name, run.record) for name in listeners},
        "thumbnails": thumbnails(tables, materials.test.images),
    }
    return Analysis(compared_with(tables, "base", ["similarity", "recall"]), game_finding(tables, run.record), facts)


def _dry_run(run: GameRun) -> Tables:
    plan, test = run.inputs, run.inputs.materials.test
    speakers = len(plan.arms) // len(plan.settings.seed) + 1 + bool(plan.settings.samples)
    # Wins and losses have a variance of a quarter too.
    detectable = planned_accuracy({test.name: len(test)}, math.comb(speakers, 2)).assign(unit="win rate, from a half")
    return {"data": plan.materials.counts, "workload": plan.workload(), "detectable": detectable}


def _example(run: GameRun) -> Example:
    return [
        (
            "The instruction that came with each image; the rounds below show images and captions",
            run.settings.instruction,
        )
    ]


STUDY = Study(
    name="refgame",
    settings=RefgameSettings,
    load=make_plan,
    facts=_facts,
    prepare=_prepare,
    stages=[speaking_jobs, listening_jobs],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
)
