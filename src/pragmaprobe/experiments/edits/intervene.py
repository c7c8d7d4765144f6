"""Test whether a model uses the intent that can be read from it: edit its states, and watch its answers."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.power import planned_difference
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.edits.materials import load_pairs, load_sentences, read_depth_sweep
from pragmaprobe.experiments.intervene import InterveneSettings
from pragmaprobe.findings.intervene import intervene_finding
from pragmaprobe.interventions.costs import neutral_items
from pragmaprobe.interventions.effects import erasing, grafting, heads, patching, steering, unedited
from pragmaprobe.interventions.effects.materials import EditLayers, EditMaterials, Pairs, Sentences, edit_layers
from pragmaprobe.interventions.effects.options import EditOptions
from pragmaprobe.interventions.effects.runner import EditRunner
from pragmaprobe.interventions.examples import Examples
from pragmaprobe.interventions.grafting import require_graftable
from pragmaprobe.interventions.heads import require_heads
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.engine.edits import require_editable
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.question_prompts import question_branches
from pragmaprobe.models.sources import is_adapter
from pragmaprobe.progress import Advance
from pragmaprobe.runs.examples import Example, seen
from pragmaprobe.runs.jobs import Context, Job, workload
from pragmaprobe.runs.models import Cost, LocalModel, meta_model_of
from pragmaprobe.runs.provenance import DATED
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.runs.training_questions import TrainingQuestions, with_left_out

METHODS = ("steer", "erase", "patch", "lens", "heads", "graft")
_STEPS: dict[str, Callable[[EditRunner, Advance], Tables]] = {
    "baseline": unedited.baseline,
    "lens": unedited.lens,
    "steer": steering.steer,
    "erase": erasing.erase,
    "patch": patching.patch,
    "heads": heads.heads,
}
_DIRECTED = ("steer", "erase", "patch", "heads")


@dataclass(frozen=True)
class Inputs:
    sets: list[Pairs]
    sentences: Sentences
    trained: TrainingQuestions
    jobs: list[Job]
    skipped: list[str]
    depth_sweep: pd.DataFrame | None


InterveneRun = Run[InterveneSettings, Inputs]


def intervene(
    model: Models = None, *, tuned: Models = None, config: Path | str | None = None, **options: Any
) -> Result:
    """Test whether a model uses intent. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, tuned=tuned, config=config, **options)


def _load(run: InterveneRun) -> Inputs:
    settings = run.settings
    # Only in float32 is an adapter merged, which grafts and heads need.
    if settings.dtype == "auto" and any(map(is_adapter, run.checkpoints)):
        run.loading["dtype"] = "float32"
    beside = run.loading | {"offload": True}
    donors = [
        LocalModel(name, source, meta_model_of(source, beside), beside, section="tuned", memory=run.memory)
        for name, source in zip(settings.tuned, map(run.source, settings.tuned), strict=True)
    ]
    meta_models = {each.name: each.meta_model for each in (*run.models, *donors)}
    trained = TrainingQuestions.of(meta_models, settings.test, settings.data_dir, settings.out)
    sentences, sets = load_sentences(settings), [load_pairs(source, settings, trained) for source in settings.test]
    jobs: list[Job] = []
    skipped = []
    for model in (each.for_patching() for each in run.models):
        methods, reasons = _methods(model, donors, run)
        for pairs, prompter, seed in product(sets, model.prompters.values(), settings.seed):
            jobs += _jobs(model, donors, methods, EditMaterials(prompter, pairs, sentences), settings, seed)
        skipped += reasons
    conditions = {(key["model"], key["prompt_format"], key["dataset"]) for job in jobs for key in job.outputs}
    sweep = read_depth_sweep(settings.depth_run, conditions) if settings.depth_run else None
    return Inputs(sets, sentences, trained, jobs, list(dict.fromkeys(skipped)), sweep)


def _prepare(run: InterveneRun) -> None:
    for pairs in run.inputs.sets:
        run.folder.pin_entry("data", pairs.name, pairs.facts)
    run.inputs.trained.note(run.folder)
    methods = [key["method"] for job in run.inputs.jobs for key in job.outputs]
    run.folder.note(methods=list(dict.fromkeys([*run.record.get("methods", ()), *methods])))


def _analyse(run: InterveneRun) -> Analysis:
    tables = {name: table if name == "claims" else table.drop(columns="method") for name, table in run.tables().items()}
    if "claims" in tables:
        # Rows that were stored without their number of shuffles have the run's.
        shuffles = tables["claims"].reindex(columns=["shuffles"])["shuffles"].fillna(run.settings.shuffles)
        tables["claims"] = tables["claims"].assign(shuffles=shuffles.astype(int))
    tables = with_verdicts(tables, run.settings.bound)
    if run.inputs.depth_sweep is not None:
        tables["depth_sweep"] = run.inputs.depth_sweep
    run.folder.note(seeds=sorted(tables["separation"]["seed"].unique().tolist()))
    finding = intervene_finding(tables, run.inputs.sentences.facts["intent"]["levels"][-1])
    return Analysis(tables, with_left_out(finding, run.record), {"skipped": run.inputs.skipped})


def _dry_run(run: InterveneRun) -> Tables:
    work = workload(run.inputs.jobs)[["model", "dataset", "prompt_tokens", "least_memory_gb", "peak_memory_gb", "fits"]]
    counts = pd.DataFrame(pairs.counts(run.settings.pairs) for pairs in run.inputs.sets)
    layers = max(len(edit_layers(run.settings, model.meta_model).edited) for model in run.models)
    edited = dict(zip(counts["dataset"], counts["edited_pairs"], strict=True))
    return {
        "data": counts,
        "workload": work.rename(columns={"prompt_tokens": "estimated_tokens"}),
        "detectable": planned_difference(edited, layers, "an edit's effect, if shuffled labels have none"),
    }


def _methods(subject: LocalModel, tuned: Sequence[LocalModel], run: InterveneRun) -> tuple[list[str], list[str]]:
    """The methods to run, and why others are skipped. One that was asked for by name is never skipped."""
    settings = run.settings
    require_editable(subject.meta_model)
    if tuned and len(settings.model) > 1:
        raise PragmaprobeError("--tuned is grafted into the one model that it was tuned from; give one --model.")
    if (tuned or settings.depth_run) and "graft" not in (settings.method or ["graft"]):
        raise PragmaprobeError("--tuned and --depth-run are for grafting; add --method graft.")
    unmerged = run.loading["dtype"] != "float32" and any(map(is_adapter, run.checkpoints))
    methods: list[str] = []
    skipped = []
    for method in settings.method or METHODS:
        try:
            if method in ("heads", "graft") and settings.quantize:
                raise PragmaprobeError(f"--method {method} needs weights that are not quantised.")
            if method in ("heads", "graft") and unmerged:
                raise PragmaprobeError(f"--method {method} needs the adapter merged; use --dtype float32.")
            if method == "heads":
                require_heads(subject.meta_model)
            if method == "graft" and not tuned:
                raise PragmaprobeError("Grafting needs a checkpoint that was tuned from the model; name it in --tuned.")
            for other in tuned if method == "graft" else ():
                require_graftable(subject.meta_model, other.meta_model)
            methods.append(method)
        except PragmaprobeError as obstacle:
            if settings.method or (method == "graft" and (tuned or settings.depth_run)):
                raise
            skipped.append(f"Skipped {method}. {obstacle}")
    return methods, skipped


def _jobs(
    model: LocalModel,
    donors: Sequence[LocalModel],
    methods: Sequence[str],
    materials: EditMaterials,
    settings: InterveneSettings,
    seed: int,
) -> Iterator[Job]:
    layers, prompter = edit_layers(settings, model.meta_model), materials.prompter
    fitted = [materials.training(source) for source in settings.direction]
    for examples in (*fitted, *map(materials.probed, settings.direction), materials.held_out, materials.form):
        refuse_long_items(model.meta_model, [*examples.items, *neutral_items(prompter)])
    for examples in fitted:
        # The default takes as many shuffles as the groups allow. Another number is refused if they allow fewer.
        examples.shuffled(seed, 1 if settings.shuffles == EditOptions().shuffles else settings.shuffles)
    work = _tokens(materials, fitted[0], settings, layers, model.meta_model.depth)

    def job(method: str, donor: LocalModel | None = None, **more: Any) -> Job:
        key: dict[str, Any] = {
            "model": model.name,
            "prompt_format": prompter.prompt_format,
            "dataset": materials.pairs.name,
        }
        key |= {"seed": seed, "method": method, **more}

        def do(context: Context) -> None:
            runner = EditRunner(
                context.model, materials, settings, layers, settings.sample_seed, seed, more.get("source", "pairs")
            )
            found = (
                grafting.grafts(runner, context.loaded(donor), context.advance)
                if donor
                else _STEPS[method](runner, context.advance)
            )
            context.save(key, found)

        return Job([key], do, model, Cost(0, round(work[method])), beside=[donor] if donor else [])

    yield job("baseline")
    if "lens" in methods:
        yield job("lens")
    for source, method in product(settings.direction, filter(_DIRECTED.__contains__, methods)):
        yield job(method, source=source)
    for donor in donors:
        yield job("graft", donor, tuned=donor.name)


def _tokens(
    materials: EditMaterials, fitted: Examples, settings: InterveneSettings, layers: EditLayers, depth: int
) -> dict[str, float]:
    """A rough count of each method's work, in tokens that pass through the whole model."""
    held, train, form = (
        count_nodes([item.ids for item in examples.items]) for examples in (materials.held_out, fitted, materials.form)
    )
    pairs, roles = len(materials.pairs.held_out), settings.shuffles + 2
    replies = sum(len(item.answer) for item in materials.held_out.items)
    edited = min(settings.pairs / pairs, 1)
    # A fifth of a small model's work is in its head.
    above = sum(1 - 0.8 * layer / depth for layer in layers.edited)
    onward = len(layers.onward) / depth
    return {
        "baseline": held,
        "lens": held + 0.2 * depth * replies,
        "steer": train + form + 1.4 * edited * replies * roles * len(settings.strength) * above,
        "erase": 2 * (train + form + held) + roles * (0.3 * onward * train + 1.4 * edited * replies * (above + onward)),
        "patch": 8 * edited * held * above * len(settings.patch_into),
        "heads": 1.5 * (train + form) + edited * (held + replies * (roles + settings.top_heads)),
        "graft": 1.3 * held * (5 + 2 * len(layers.windows)),
    }


def _example(run: InterveneRun) -> Example:
    model, pair = run.models[0], run.inputs.sets[0].held_out[0]
    prompts = [question_branches(model.prompters[model.formats[0]], each).prompt for each in pair.questions]
    contexts = ("A question in its literal context", "The same in its other context")
    return [
        *(seen(model.name, model.meta_model, ids, what) for ids, what in zip(prompts, contexts, strict=True)),
        *zip(("The literal reading", "The implied reading"), pair.readings, strict=True),
    ]


STUDY = Study(
    name="intervene",
    settings=InterveneSettings,
    load=_load,
    facts=lambda run: {"stimuli": run.inputs.sentences.facts, **DATED},
    prepare=_prepare,
    stages=[lambda run: run.inputs.jobs],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
)
