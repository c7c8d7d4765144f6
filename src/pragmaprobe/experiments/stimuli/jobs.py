"""The jobs in which models and their baselines read the stimuli, for crossover, probe and compare."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS, Activations
from pragmaprobe.analysis.words import bag_of_words
from pragmaprobe.caching import remembered
from pragmaprobe.data.regions import Region
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import LAST, Tables, by_region, packed, stacked, unpacked
from pragmaprobe.experiments.stimuli.inputs import StimulusModel, StimulusRun
from pragmaprobe.experiments.stimuli.subjects import FORMATS, Format, Subject, View, noise_floor
from pragmaprobe.models.fingerprint import config_hash, rounding
from pragmaprobe.processes import process_group
from pragmaprobe.progress import say
from pragmaprobe.reports.sources import token_notes
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost, UntrainedModel
from pragmaprobe.runs.parts import Part
from pragmaprobe.runs.result import Analysis
from pragmaprobe.sentences import paragraphs

Measure = Callable[[Activations, Activations | None], Tables]
"""Measures a model's states, given the base's in the same format and with the same seed, if there is one."""
ANALYSIS = 3
"""Raised whenever a measure is corrected or added. A part that holds an earlier number is measured again."""
_WITHOUT_REGIONS = ("data", "stimuli", "answers", "flips", "accuracy", "contrasts", "pair_tests")


def model_jobs(run: StimulusRun, measure: Measure, *, paired: bool, with_floor: bool = False) -> list[Job]:
    """With `paired`, the first model is the base, and its states stay in memory while the others are read."""

    def job(model: StimulusModel, serves: Sequence[Job] = ()) -> Job:
        own = model.subject
        keys = [_key(own, view, seed) for view in product(own.items, own.reading.regions) for seed in run.settings.seed]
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
        views = [(prompt_format, region) for region in models[0].subject.reading.regions]
        keys = [_key(each.subject, view, seed) | {"baseline": name} for each in models for view in views]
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
    return {name: _with_region(table) for name, table in run.tables().items()} | {"data": run.inputs.materials.counts}


def _with_region(table: pd.DataFrame) -> pd.DataFrame:
    """The last token's parts name no region."""
    if "seed" not in table:
        return table
    regions = table.pop("region").fillna(LAST) if "region" in table else LAST
    table.insert(table.columns.get_loc("seed") + 1, "region", regions)
    return table


def each_region(tables: Tables, main: str, analyse: Callable[[Tables], Analysis]) -> Analysis:
    """Analyse each region as a study of its own. Only a run that names regions has them in its tables."""
    found = {
        region: analyse({name: table.drop(columns="region", errors="ignore") for name, table in own.items()})
        for region, own in by_region(tables, main).items()
    }
    first = next(iter(found.values()))
    if list(found) == [LAST]:
        return first
    shared = {name: table for name, table in first.tables.items() if name in _WITHOUT_REGIONS}
    pieces = [
        (name, table.assign(region=region)[["region", *table]])
        for region, own in found.items()
        for name, table in own.tables.items()
        if name not in shared
    ]
    finding = paragraphs(*([f"At the region {region!r}:", own.finding] for region, own in found.items()))
    notes = dict.fromkeys(note for own in found.values() for note in own.facts["notes"])
    return Analysis(stacked(pieces) | shared, finding, {**first.facts, "notes": list(notes)})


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
    states: dict[View, np.ndarray] = {}
    floors = {}
    # Formats that share a pass all run, as its batches are what the cache holds.
    for formats in (each for each in subject.passes(subject.items) if wanted.intersection(each)):
        advance = context.step(f"reading {subject.name}", subject.tokens(formats))
        states |= subject.read(context.model, formats, final_norm=final_norm, advance=advance)
    for view in states if with_floor else ():
        items, site = subject.items_of(*view), subject.reading.site
        floors[view] = {
            "noise_floor": noise_floor(context.model, items, states[view], final_norm=final_norm, site=site)
        }
    context.unload()
    bases: dict[tuple[View, int], Activations] = context.shared("bases", dict, outlives_model=True)
    for view, seed in product(states, run.settings.seed):
        activations = subject.activations(view[0], states[view], run.inputs.materials.design, seed)
        if (key := _key(subject, view, seed)) in context.missing:
            say(f"Measuring {subject.name}: {_named(view)}, seed {seed}.")
            base = bases.get((view, seed))
            tables = _once(
                run, [activations.content_hash, base and base.content_hash], partial(measure, activations, base)
            )
            context.save(key, tables | floors.get(view, {}), analysis=ANALYSIS)
        if is_base:
            bases[view, seed] = activations


def _measure_baseline(
    run: StimulusRun,
    model: StimulusModel,
    measure: Callable[[Activations], Tables],
    prompt_format: Format,
    seed: int,
    context: Context,
) -> None:
    name, subject, design = context.missing[0]["baseline"], model.subject, run.inputs.materials.design

    @cache
    def states() -> dict[View, np.ndarray]:
        final_norm = run.settings.final_norm
        read = subject.read(context.model, [prompt_format], final_norm=final_norm, advance=context.advance)
        context.unload()
        return read

    def measured(region: Region) -> Tables:
        if name == UNTRAINED:
            return measure(subject.activations(prompt_format, states()[prompt_format, region.name], design, seed))
        counts = bag_of_words(_words_seen(run.inputs.rows, region, subject, is_bare=prompt_format == "bare"))
        with_test = counts if len(counts) > len(design) else None
        return measure(Activations(counts[: len(design)], (0,), design, seed, scale=False, with_test=with_test))

    device, dtype = model.precision
    untrained = [config_hash(subject.meta_model), rounding(device), dtype, subject.inputs(prompt_format)]
    for region in run.inputs.regions:
        if keys := [key for key in context.missing if key.get("region", LAST) == region.name]:
            say(
                f"Measuring the {name} baseline of {subject.name}: {_named((prompt_format, region.name))}, seed {seed}."
            )
            tables = _once(run, [name, prompt_format, seed, untrained, vars(region)], partial(measured, region))
            for key in keys:
                context.save(key, tables, analysis=ANALYSIS)


def _words_seen(stimuli: StimulusSet, region: Region, subject: Subject, *, is_bare: bool) -> list[str]:
    """A causal model has read a row only up to the region's end, and so its rival gets no more."""
    anatomy, texts = subject.meta_model.anatomy, [each.prompt(bare=is_bare) for each in stimuli.stimuli]
    if region.name == LAST or anatomy.masked or anatomy.encoder_decoder:
        return texts
    spans = (region.bare(stimuli) if is_bare else region).spans
    return [text[:stop] for text, (_, stop) in zip(texts, spans, strict=True)]


def _named(view: View) -> str:
    return view[0] if view[1] == LAST else ", ".join(view)


def _once(run: StimulusRun, key: object, measure: Callable[[], Tables]) -> Tables:
    """From the cache if another run has measured the same. Several processes must all take part."""
    if process_group().size > 1:
        return measure()
    whole = [key, *(run.record[name] for name in ("study", "settings", "data"))]
    held = remembered(whole, lambda: {"tables": json.dumps(packed(measure())).encode()})
    return unpacked(json.loads(held["tables"]))


def _is_outdated(part: Part) -> bool:
    return part.get("analysis", 1) < ANALYSIS


def _key(subject: Subject, view: View, seed: int) -> dict[str, Any]:
    prompt_format, region = view
    key = {"model": subject.name, "prompt_format": prompt_format, "seed": seed}
    return key if region == LAST else key | {"region": region}
