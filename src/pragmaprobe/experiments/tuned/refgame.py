"""Tune a speaker on a listener's preferences, and see whether listeners then find its images."""

from pathlib import Path
from typing import Any

from pragmaprobe.data.tidy import Tables, compared_with
from pragmaprobe.experiments.refgame import RefgameSettings
from pragmaprobe.experiments.tuned.recipes import pin_recipes, release_untried_recipes
from pragmaprobe.experiments.tuned.refgame_inputs import is_absolute, make_plan
from pragmaprobe.experiments.tuned.refgame_jobs import GameRun, listening_jobs, speaking_jobs
from pragmaprobe.findings.refgame import game_finding, role
from pragmaprobe.refgame.tables import game_tables, parts_of
from pragmaprobe.reports.refgame_gallery import thumbnails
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
    tables["data"] = materials.counts.assign(
        no_preference=[len(materials.train) - len(pairs["pairs"]), 0],
        captions_cut_by_listener=[pairs["captions_cut"], 0],
    )
    facts = {
        "roles": {name: role(name, run.record) for name in listeners},
        "thumbnails": thumbnails(tables, materials.test.images),
    }
    return Analysis(compared_with(tables, "base", ["similarity", "recall"]), game_finding(tables, run.record), facts)


def _dry_run(run: GameRun) -> Tables:
    return {"data": run.inputs.materials.counts, "workload": run.inputs.workload()}


STUDY = Study(
    name="refgame",
    settings=RefgameSettings,
    load=make_plan,
    facts=_facts,
    prepare=_prepare,
    stages=[speaking_jobs, listening_jobs],
    analyse=_analyse,
    dry_run=_dry_run,
)
