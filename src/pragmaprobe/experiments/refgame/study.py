"""Tune a speaker on a listener's preferences, and see whether listeners then find its images."""

from pathlib import Path
from typing import Any

from pragmaprobe.experiments.arms.bases import load_base, outline_of
from pragmaprobe.experiments.arms.procedure import release_untried_recipes
from pragmaprobe.experiments.arms.recipes import claim_recipes
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.provenance import describe_model
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.refgame.finding import finding, role
from pragmaprobe.experiments.refgame.match import Match
from pragmaprobe.experiments.refgame.materials import load_materials
from pragmaprobe.experiments.refgame.plan import EXACT, OWN, make_plan, viewer_of
from pragmaprobe.experiments.refgame.settings import Settings
from pragmaprobe.experiments.refgame.tables import game_tables, parts_of
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.training_questions import training_hashes
from pragmaprobe.models.loading import load_model
from pragmaprobe.models.viewing import Viewer
from pragmaprobe.progress import say
from pragmaprobe.refgame.clip_listener import ClipListener, names_clip
from pragmaprobe.refgame.likelihood_listener import LikelihoodListener
from pragmaprobe.refgame.listener import ExactListener, Listener
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.refgame_gallery import thumbnails


@launched
def refgame_study(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Play, or resume. A run can gain objectives, ranges, ranks, seeds and listeners after its first.

    The options are the command's flags, with `_` for `-`.
    """
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    [name] = settings.model
    trained_on, _ = training_hashes(outline_of(given.get(name, name), settings), (), settings.data_dir)
    materials = load_materials(settings, trained_on)
    plan = make_plan(given.get(name, name), settings, materials)
    if warning := settings.warmup_warning(settings.steps(len(plan.sketch.questions))):
        say(warning)
    if settings.dry_run:
        return Result({"data": materials.counts, "workload": plan.workload()})

    with open_study(settings) as run:
        fixed = settings.fixed("instruction", "max_new_tokens", "samples", "temperature") | {"pool": materials.pool}
        run.claim(study="refgame", settings=fixed, data=materials.describe())
        # Until it has chosen the pairs, a listener that fails can give way to another.
        (run.claim if run.parts() else run.note)(pairs_chosen_by=plan.listeners[0])
        release_untried_recipes(run)
        claim_recipes(run, settings, name, plan.viewer.model, plan.arms)
        viewer = viewer_of(load_base(run, name, given.get(name, name), settings), settings, speaking=True)
        listeners = {each: _listener(each, viewer, settings) for each in plan.listeners}
        for each, listener in listeners.items():
            run.claim_entry("listeners", each, listener.facts())
        Match(run, plan, viewer, listeners).play()

        parts, absolute = run.parts(), {each: listener.absolute for each, listener in listeners.items()}
        tables = game_tables(parts, [image.item for image in materials.test.images], absolute)
        [pairs] = parts_of(parts, "pairs")
        tables["data"] = materials.counts.assign(
            no_preference=[len(materials.train) - len(pairs["pairs"]), 0],
            captions_cut_by_listener=[pairs["captions_cut"], 0],
        )
        facts = {
            "roles": {each: role(each, run.record) for each in listeners},
            "thumbnails": thumbnails(tables, materials.test.images),
        }
        return publish(run, tables, Draft("refgame", finding(tables, run.record), facts))


# The command finds a study's function under the study's name, which `pragmaprobe.refgame` gives to the package.
refgame = refgame_study


def _listener(name: str, speaker: Viewer, settings: Settings) -> Listener:
    if name == EXACT:
        return ExactListener()
    if names_clip(name):
        return ClipListener(name, speaker.model.device)
    own = name in (OWN, *settings.model)
    viewer = speaker if own else viewer_of(load_model(name, **settings.loading), settings)
    return LikelihoodListener(viewer, describe_model(viewer.model))
