"""Choose the methods that can run, check their inputs without any weights, and cut the study into jobs."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any, get_args

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.behaviour.jobs import Job
from pragmaprobe.experiments.behaviour.participants import Cost, Local, Present
from pragmaprobe.experiments.intervene import erasing, grafting, heads, patching, reading, steering
from pragmaprobe.experiments.intervene.lab import Lab
from pragmaprobe.experiments.intervene.materials import Materials, Pairs, Sentences
from pragmaprobe.experiments.intervene.settings import Layers, Method, Settings, Source
from pragmaprobe.experiments.result import Tables
from pragmaprobe.interventions.costs import neutral_items
from pragmaprobe.interventions.examples import Examples
from pragmaprobe.interventions.grafting import require_graftable
from pragmaprobe.interventions.heads import require_heads
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.edits import require_editable
from pragmaprobe.models.loading import load_model
from pragmaprobe.models.replies import ReplyStore
from pragmaprobe.models.sources import is_adapter
from pragmaprobe.models.tree import count_nodes
from pragmaprobe.progress import Advance

Step = Callable[[Lab, Advance], Tables]
_DIRECTED: dict[str, Step] = {
    "steer": steering.steer,
    "erase": erasing.erase,
    "patch": patching.patch,
    "heads": heads.heads,
}


def methods_for(subject: Local, tuned: Sequence[Local], settings: Settings) -> tuple[list[str], list[str]]:
    """The methods to run, and why others are skipped. One that was asked for by name is never skipped."""
    require_editable(subject.outline)
    if tuned and len(settings.model) > 1:
        raise PragmaprobeError("--tuned is grafted into the one model that it was tuned from; give one --model.")
    if (tuned or settings.depth_run) and "graft" not in (settings.method or ["graft"]):
        raise PragmaprobeError("--tuned and --depth-run are for grafting; add --method graft.")
    unmerged = settings.loading["dtype"] != "float32" and any(map(is_adapter, settings.checkpoints))
    methods, skipped = [], []
    for method in settings.method or get_args(Method):
        try:
            if method in ("heads", "graft") and settings.quantize:
                raise PragmaprobeError(f"--method {method} needs weights that are not quantised.")
            if method in ("heads", "graft") and unmerged:
                raise PragmaprobeError(f"--method {method} needs the adapter merged; use --dtype float32.")
            if method == "heads":
                require_heads(subject.outline)
            if method == "graft" and not tuned:
                raise PragmaprobeError("Grafting needs a checkpoint that was tuned from the model; name it in --tuned.")
            for other in tuned if method == "graft" else ():
                require_graftable(subject.outline, other.outline)
            methods.append(method)
        except PragmaprobeError as obstacle:
            if settings.method or (method == "graft" and (tuned or settings.depth_run)):
                raise
            skipped.append(f"Skipped {method}. {obstacle}")
    return methods, skipped


def jobs_for(
    subject: Local,
    tuned: Sequence[Local],
    methods: Sequence[str],
    pairs: Pairs,
    sentences: Sentences,
    settings: Settings,
) -> Iterator[Job]:
    layers = settings.layers_of(subject.outline)
    for (prompt_format, prompter), seed in product(subject.prompters.items(), settings.seed):
        materials = Materials(prompter, pairs, sentences)
        fitted = [materials.training(source) for source in settings.direction]
        for examples in (*fitted, *map(materials.probed, settings.direction), materials.held_out, materials.form):
            refuse_long_items(subject.outline, [*examples.items, *neutral_items(prompter)])
        for examples in fitted:
            examples.shuffled(seed, settings.shuffles if "shuffles" in settings.model_fields_set else 1)
        steps: list[tuple[dict[str, Any], Step]] = [({"method": "baseline"}, reading.baseline)]
        steps += [({"method": "lens"}, reading.lens)] * ("lens" in methods)
        for source, method in product(settings.direction, filter(_DIRECTED.__contains__, methods)):
            steps.append(({"method": method, "source": source}, _DIRECTED[method]))
        steps += [({"method": "graft", "tuned": other.name}, partial(_graft, other)) for other in tuned]
        work = _tokens(materials, fitted[0], settings, layers, subject.outline.depth)
        key = {"model": subject.name, "prompt_format": prompt_format, "dataset": pairs.name, "seed": seed}
        for own, step in steps:
            do = partial(_do, step, materials, settings, layers, seed, own.get("source", "pairs"))
            yield Job(subject, key | own, Cost(0, round(work[own["method"]])), do)


def _do(
    step: Step,
    materials: Materials,
    settings: Settings,
    layers: Layers,
    seed: int,
    source: Source,
    present: Present,
    store: ReplyStore,
    advance: Advance,
) -> Tables:
    return step(Lab(present.model, materials, settings, layers, seed, source), advance)


def _graft(tuned: Local, lab: Lab, advance: Advance) -> Tables:
    return grafting.grafts(lab, load_model(tuned.source, **tuned.loading), advance)


def _tokens(materials: Materials, fitted: Examples, settings: Settings, layers: Layers, depth: int) -> dict[str, float]:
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
