"""Measure surprisal by word and by region, test the factors over items, and set it against people's ratings."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pragmaprobe.analysis.correlation import FEWEST_ROWS
from pragmaprobe.analysis.item_effects import Pairing
from pragmaprobe.analysis.power import planned_difference
from pragmaprobe.analysis.tables.people import Subject, rating_table
from pragmaprobe.analysis.tables.surprisal import condition_tables, rating_tables
from pragmaprobe.analysis.three_verdicts import with_item_verdicts, with_verdicts
from pragmaprobe.data.regions import Region, find_regions, named_rows
from pragmaprobe.data.tidy import Tables, without
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.stimuli.inputs import note_text_columns
from pragmaprobe.experiments.stimuli.materials import Materials, load_materials
from pragmaprobe.experiments.stimuli.word_tables import Scored, region_names, word_tables
from pragmaprobe.experiments.surprisal import SurprisalSettings
from pragmaprobe.findings.surprisal import surprisal_sentences
from pragmaprobe.models.surprisal import Passages, tokenized
from pragmaprobe.models.unknown import unknown_note
from pragmaprobe.runs.examples import Example, cells_of, seen
from pragmaprobe.runs.jobs import Context, Job, workload
from pragmaprobe.runs.models import Cost
from pragmaprobe.runs.provenance import DATED
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.sentences import listed


@dataclass(frozen=True)
class Inputs:
    materials: Materials
    regions: list[Region]
    """In the order in which they are read."""
    jobs: list[Job]
    unknown: Mapping[str, str]
    """By model, what its tokenizer cannot spell."""


SurprisalRun = Run[SurprisalSettings, Inputs]


def surprisal_study(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study `surprisal`. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def _load(run: SurprisalRun) -> Inputs:
    settings, jobs, unknown = run.settings, [], {}
    materials = load_materials(settings, settings.limit, settings.sample_seed, settings.data_dir, needs_factors=False)
    stimuli = materials.stimuli
    regions = find_regions(stimuli, region_names(stimuli, settings.region))
    regions.sort(key=lambda region: tuple(np.mean(region.spans, axis=0)))
    for model in (replace(each, scored_share=1) for each in run.models):
        for prompt_format, prompter in model.prompters.items():
            passages = list(tokenized(prompter, stimuli.texts, bos=settings.bos))
            Tokens.joined([each.tokens for each in passages]).require_whole(stimuli, regions, model.name)
            if note := unknown_note(model.meta_model, [ids for each in passages for ids in each.ids], "rows"):
                unknown[model.name] = note
            for each in passages:
                key = {"model": model.name, "prompt_format": prompt_format, "first": each.first}
                jobs.append(Job([key], partial(_score, each), model, Cost(len(each), each.cost)))
    return Inputs(materials, regions, jobs, unknown)


def _prepare(run: SurprisalRun) -> None:
    note_text_columns(run, run.inputs.materials.stimuli)
    run.folder.note(unknown=run.record.get("unknown", {}) | run.inputs.unknown)


def _score(passages: Passages, context: Context) -> None:
    scored = Scored(passages.tokens, passages.scores(context.model, advance=context.advance))
    context.save(context.missing[0], scored=scored.packed())


def _analyse(run: SurprisalRun) -> Analysis:
    materials, [seed], bound = run.inputs.materials, run.settings.seed, run.settings.bound
    stimuli, design = materials.stimuli, materials.design
    by_row = word_tables(stimuli, run.inputs.regions, _finished(run))
    tables = condition_tables(by_row["regions"], design)
    if "effects" in tables:
        tables["effects"] = with_item_verdicts(tables["effects"], bound)
    if stimuli.ratings:
        tables |= with_verdicts(rating_tables(by_row["regions"], design, materials.ratings, seed), bound)
        tables["ratings"] = rating_table(stimuli, seed)
    tables = by_row | tables | {"data": materials.counts}
    caveats = [*_incomplete(materials), *run.record["unknown"].values()]
    if stimuli.ratings and "correlations" not in tables:
        caveats.append(f"A correlation needs {FEWEST_ROWS} rows that have both a value and a rating.")
    return Analysis(tables, " ".join([*surprisal_sentences(tables), *caveats]), {"notes": list(_notes(materials))})


def _finished(run: SurprisalRun) -> dict[Subject, Scored]:
    """Every model of the run, also those of earlier commands."""
    parts, models = defaultdict(list), list(run.record["models"])
    for part in sorted(run.folder.parts(), key=lambda part: _place(part["key"], models)):
        parts[part["key"]["model"], part["key"]["prompt_format"]].append(Scored.unpacked(part["scored"]))
    scored = {subject: Scored.joined(own) for subject, own in parts.items()}
    for (model, prompt_format), own in scored.items():
        if len(own.tokens.counts) < len(run.inputs.materials.stimuli):
            raise PragmaprobeError(
                f"{model} was stopped before it had read every row. Add --model {model} --prompt-format "
                f"{prompt_format} to finish it; all that is done is kept."
            )
    return scored


def _place(key: Mapping[str, Any], models: Sequence[str]) -> tuple[int, bool, int]:
    return models.index(key["model"]), key["prompt_format"] != "raw", key["first"]


def _incomplete(materials: Materials) -> Iterator[str]:
    pairing = Pairing(materials.design)
    if materials.design.factors and len(groups := pairing.incomplete):
        between = [factor.name for factor in pairing.between]
        other = f", or vary in {listed(between)} as the rest do not" if between else ""
        rows = np.unique(materials.design.groups, return_index=True)[1][groups].tolist()
        yield (
            f"The tests leave out items that lack a condition{other}: {len(groups)}, "
            f"beginning in {named_rows(materials.stimuli, sorted(rows))}."
        )


def _notes(materials: Materials) -> Iterator[str]:
    design = materials.design
    yield f"The {len(design):,} rows form {design.groups.max() + 1:,} items."
    within = Pairing(design).within
    for factor in design.factors:
        how = (
            "within items, so its tests are paired"
            if factor in within
            else "between items, so its tests are not paired"
        )
        yield f"The factor {factor.name} varies {how}."
    if design.factors and (units := [unit for unit in design.units if unit != "group"]):
        yield f"The tests of the factors are over items, and hold for these very {'s and '.join(units)}s."


def _dry_run(run: SurprisalRun) -> Tables:
    materials = run.inputs.materials
    design = materials.design
    contrasts = len(list(Pairing(design).effects(np.zeros(len(design))))) * len(run.inputs.regions)
    items = {materials.stimuli.name: design.count_in_cells(design.groups).min()}
    planned = planned_difference(items, contrasts, "a difference between conditions, over items")
    return {"data": materials.counts, "workload": workload(run.inputs.jobs), "detectable": planned}


def _example(run: SurprisalRun) -> Example:
    model, stimuli = run.models[0], run.inputs.materials.stimuli
    [first] = tokenized(model.prompters[model.formats[0]], stimuli.texts[:1], bos=run.settings.bos)
    regions = [(f"Its region {each.name!r}", stimuli.texts[0][slice(*each.spans[0])]) for each in run.inputs.regions]
    return [*cells_of(stimuli), seen(model.name, model.meta_model, first.ids[0], "The first row"), *regions]


STUDY = Study(
    name="surprisal",
    settings=SurprisalSettings,
    load=_load,
    facts=lambda run: {"data": without(run.inputs.materials.describe(), "groups_hash"), **DATED},
    prepare=_prepare,
    stages=[lambda run: run.inputs.jobs],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
)
