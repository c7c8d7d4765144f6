"""The jobs in which models and their baselines read the stimuli, for crossover, probe and compare."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS, Activations
from pragmaprobe.analysis.words import bag_of_words
from pragmaprobe.caching import remembered
from pragmaprobe.data.tidy import Tables, packed, unpacked
from pragmaprobe.experiments.stimuli.inputs import StimulusModel, StimulusRun, UntrainedModel
from pragmaprobe.experiments.stimuli.subjects import FORMATS, Format, Subject, noise_floor
from pragmaprobe.models.fingerprint import config_hash, rounding
from pragmaprobe.processes import process_group
from pragmaprobe.progress import say
from pragmaprobe.reports.sources import token_notes
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost
from pragmaprobe.runs.parts import Part

Measure = Callable[[Activations, Activations | None], Tables]
"""Measures a model's states, given the base's in the same format and with the same seed, if there is one."""
ANALYSIS = 3
"""Raised whenever a measure is corrected or added. A part that holds an earlier number is measured again."""


def model_jobs(run: StimulusRun, measure: Measure, *, paired: bool, with_floor: bool = False) -> list[Job]:
    """With `paired`, the first model is the base, and its states stay in memory while the others are read."""

    def job(model: StimulusModel, serves: Sequence[Job] = ()) -> Job:
        own = model.subject
        keys = [_key(own, each, seed) for each in own.items for seed in run.settings.seed]
        is_base = paired and model is run.inputs.models[0]
        do = partial(_measure_model, run, own, measure, is_base, with_floor and is_base)
        return Job(keys, do, model, Cost(0, own.tokens(list(own.items))), outdated=_is_outdated, serves=serves)

    first, *others = run.inputs.models
    later = list(map(job, others))
    return [job(first, later if paired else ()), *later]


def baseline_jobs(
    run: StimulusRun, measure: Callable[[str, Activations], Tables], *, every_format: bool
) -> Iterator[Job]:
    """Checkpoints of one architecture that read the same tokens share their baselines."""
    alike: dict[tuple[str, str, Format], list[StimulusModel]] = defaultdict(list)
    for model in run.inputs.models:
        for each in model.subject.items if every_format else [model.subject.headline]:
            alike[model.subject.architecture, model.subject.inputs(each), each].append(model)
    for ((*_, prompt_format), models), seed, name in product(alike.items(), run.settings.seed, (WORDS, UNTRAINED)):
        keys = [_key(each.subject, prompt_format, seed) | {"baseline": name} for each in models]
        do = partial(_measure_baseline, run, models[0], partial(measure, name), prompt_format, seed)
        untrained = UntrainedModel(name, models[0], seed) if name == UNTRAINED else None
        cost = Cost(0, models[0].subject.tokens([prompt_format]) if untrained else 0)
        yield Job(keys, do, untrained, cost, f"{name} baseline", outdated=_is_outdated)


def measured_tables(run: StimulusRun) -> Tables:
    keys = [part["key"] for part in run.folder.parts() if "seed" in part["key"]]
    run.folder.note(
        prompt_formats=[each for each in FORMATS if any(key["prompt_format"] == each for key in keys)],
        seeds=sorted({key["seed"] for key in keys}),
    )
    return run.tables() | {"data": run.inputs.materials.counts}


def page_notes(run: StimulusRun) -> list[str]:
    record = run.record
    notes = [*run.inputs.materials.notes, *token_notes(record.get("tokens_read", {}))]
    for name, model in record["models"].items():
        if lender := record.get("template_lenders", {}).get(name):
            notes.append(f"In the chat format, {name} uses the template of {lender}.")
        if not model["has_chat_template"] and name not in record.get("chat_prompts", {}):
            notes.append(f"{name} has no chat template, and was not read in one. --chat-template NAME lends one.")
    keys = [part["key"] for part in run.folder.parts() if "seed" in part["key"] and _is_outdated(part)]
    if outdated := {f"{key['model']} ({key['prompt_format']}, seed {key['seed']})" for key in keys}:
        notes.append(
            f"Measured by an earlier pragmaprobe, without its corrections: {', '.join(sorted(outdated))}. Name "
            "them in the command to measure them again."
        )
    if len({model["dtype"] for model in record["models"].values()}) > 1:
        notes.append("The models ran in different dtypes, so rounding is part of the differences between them.")
    if len(record["seeds"]) > 1:
        notes.append(
            "The page shows one --seed for each model, the lowest of its headline format. A format that was "
            "measured under other seeds alone is only in the tables, and checkpoints are pooled only within a seed."
        )
    return notes


def _measure_model(
    run: StimulusRun, subject: Subject, measure: Measure, is_base: bool, with_floor: bool, context: Context
) -> None:
    final_norm, wanted = run.settings.final_norm, {key["prompt_format"] for key in context.needed}
    states: dict[Format, np.ndarray] = {}
    floors = {}
    # Formats that share a pass all run, as its batches are what the cache holds.
    for formats in (each for each in subject.passes(subject.items) if wanted.intersection(each)):
        advance = context.step(f"reading {subject.name}", subject.tokens(formats))
        states |= subject.read(context.model, formats, final_norm=final_norm, advance=advance)
    for each in states if with_floor else ():
        floor = noise_floor(context.model, subject.items[each], states[each], final_norm=final_norm)
        floors[each] = {"noise_floor": floor}
    context.unload()
    bases: dict[tuple[Format, int], Activations] = context.shared("bases", dict, outlives_model=True)
    for prompt_format, seed in product(states, run.settings.seed):
        activations = subject.activations(prompt_format, states[prompt_format], run.inputs.materials.design, seed)
        if (key := _key(subject, prompt_format, seed)) in context.missing:
            say(f"Measuring {subject.name}: {prompt_format}, seed {seed}.")
            base = bases.get((prompt_format, seed))
            tables = _once(
                run, [activations.content_hash, base and base.content_hash], partial(measure, activations, base)
            )
            context.save(key, tables | floors.get(prompt_format, {}), analysis=ANALYSIS)
        if is_base:
            bases[prompt_format, seed] = activations


def _measure_baseline(
    run: StimulusRun,
    model: StimulusModel,
    measure: Callable[[Activations], Tables],
    prompt_format: Format,
    seed: int,
    context: Context,
) -> None:
    name, subject, materials = context.missing[0]["baseline"], model.subject, run.inputs.materials

    def measured() -> Tables:
        if name == WORDS:
            texts = [stimulus.prompt(bare=prompt_format == "bare") for stimulus in materials.stimuli.stimuli]
            return measure(Activations(bag_of_words(texts), (0,), materials.design, seed, scale=False))
        states = subject.read(
            context.model, [prompt_format], final_norm=run.settings.final_norm, advance=context.advance
        )
        context.unload()
        return measure(subject.activations(prompt_format, states[prompt_format], materials.design, seed))

    say(f"Measuring the {name} baseline of {subject.name}: {prompt_format}, seed {seed}.")
    device, dtype = model.precision
    untrained = [config_hash(subject.meta_model), rounding(device), dtype, subject.inputs(prompt_format)]
    tables = _once(run, [name, prompt_format, seed, untrained], measured)
    for key in context.missing:
        context.save(key, tables, analysis=ANALYSIS)


def _once(run: StimulusRun, key: object, measure: Callable[[], Tables]) -> Tables:
    """From the cache if another run has measured the same. Several processes must all take part."""
    if process_group().size > 1:
        return measure()
    whole = [key, *(run.record[name] for name in ("study", "settings", "data"))]
    held = remembered(whole, lambda: {"tables": json.dumps(packed(measure())).encode()})
    return unpacked(json.loads(held["tables"]))


def _is_outdated(part: Part) -> bool:
    return part.get("analysis", 1) < ANALYSIS


def _key(subject: Subject, prompt_format: Format, seed: int) -> dict[str, Any]:
    return {"model": subject.name, "prompt_format": prompt_format, "seed": seed}
