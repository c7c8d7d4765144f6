"""Check a set of stimuli before a study: all at once, so that one round of mending does."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.item_checks import Check, complete_items, enough_items, giveaways, no_repeats
from pragmaprobe.data.regions import TEXT, Region, described, search
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import LAST
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.check_items import CheckItemsSettings
from pragmaprobe.experiments.options import unescaped
from pragmaprobe.experiments.stimuli import model_checks
from pragmaprobe.experiments.stimuli.materials import design_of, load_whole
from pragmaprobe.experiments.stimuli.word_tables import region_names
from pragmaprobe.models.loading import load_model
from pragmaprobe.models.surprisal import tokenized
from pragmaprobe.progress import Progress
from pragmaprobe.runs.models import LocalModel
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study

MOST_FOR_WORDS = 2000
"""Of rows. Past that, a sample shows what the words give away, and takes seconds."""
CheckRun = Run[CheckItemsSettings, StimulusSet]


def check_items(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Check a set of stimuli, with or without a model. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def _load(run: CheckRun) -> StimulusSet:
    settings = run.settings
    whole = load_whole(settings, settings.data_dir)
    return whole.sample(settings.limit, settings.per_cell, settings.sample_seed)


def _prepare(run: CheckRun) -> None:
    """Only the last check counts, so nothing is pinned."""
    stimuli = run.inputs
    is_new = run.record.get("data", {}).get("name") != stimuli.name
    if is_new and run.settings.hide_texts is None and run.record.get("texts") == "shown":
        # That choice was made for other texts.
        run.folder.release("texts")
    run.folder.note(data={"name": stimuli.name, "hash": stimuli.content_hash, "credit": stimuli.credit}, commands=[])


def _analyse(run: CheckRun) -> Analysis:
    checks = list(_checks(run, with_weights=True))
    failed = [check for check in checks if not check.passes]
    lines = [f"{run.inputs.name} passes {len(checks) - len(failed)} of {len(checks)} checks."]
    lines += [f"Failed the check that {check.check}. {check.summary}" for check in failed]
    if not run.inputs.factors:
        lines.append("No factor was checked; name them with --factor.")
    return Analysis({"checks": _table(checks)}, "\n".join(lines))


def _table(checks: Sequence[Check]) -> pd.DataFrame:
    columns = ("check", "passes", "detail", "summary")
    return pd.DataFrame({name: [getattr(check, name) for check in checks] for name in columns})


def _checks(run: CheckRun, *, with_weights: bool) -> Iterator[Check]:
    stimuli, settings, regions, design = run.inputs, run.settings, [], None
    names = region_names(stimuli, settings.region)
    for name in names:
        region, faults = search(stimuli, name)
        if settings.region or region.name not in (TEXT, LAST):
            found = described(stimuli, region.name, faults) or "It does."
            yield Check(f"{region.name} occurs once in each row", not faults, found)
        regions += [] if faults else [region]
    yield no_repeats(stimuli)
    if stimuli.factors:
        try:
            design = design_of(stimuli)
        except PragmaprobeError as fault:
            yield Check("every condition has rows", False, f"{fault} The other checks of the factors need that.")
        else:
            yield from _factor_checks(run, design, len(names))
    for model in run.models:
        yield from _model_checks(run, model, regions, design if with_weights else None)


def _factor_checks(run: CheckRun, design: Design, regions: int) -> Iterator[Check]:
    sizes = ", ".join(f"{name} {size:,}" for name, size in zip(design.cell_names, design.cell_sizes, strict=True))
    yield Check("every condition has rows", True, f"{sizes}.")
    yield complete_items(run.inputs, design)
    yield enough_items(design, regions * (2 ** len(design.factors) - 1))
    sample = run.inputs.sample(MOST_FOR_WORDS, seed=run.settings.sample_seed)
    for check in giveaways(sample, design_of(sample), run.settings.seed[0]):
        sampled = f" This is a sample of {len(sample):,} rows." if len(sample) < len(design) else ""
        yield replace(check, summary=check.summary + sampled)


def _model_checks(run: CheckRun, model: LocalModel, regions: list[Region], design: Design | None) -> Iterator[Check]:
    """Behaviour is checked only where there is a `design` to test."""
    stimuli, weights = run.inputs, cache(partial(load_model, model.source, **model.loading))
    for prompt_format, prompter in model.prompters.items():
        name = model.name if len(model.prompters) == 1 else f"{model.name} ({prompt_format})"
        passages = list(tokenized(prompter, stimuli.texts, bos=run.settings.bos))
        yield from model_checks.token_checks(stimuli, regions, passages, model.meta_model, name)
        if branches := model_checks.answer_branches(stimuli, prompter, unescaped(run.settings.ask)):
            yield model_checks.answer_lengths(stimuli, branches, name)
        tokens = Tokens.joined([each.tokens for each in passages])
        whole = [region for region in regions if not tokens.faults(region.spans, name)]
        if design and (branches or whole):
            with Progress() as progress:
                advance = progress.stage(f"asking {name}")
                if branches:
                    yield model_checks.answer_effect(design, branches, weights(), name, advance)
                else:
                    yield from model_checks.surprisal_effects(
                        stimuli, design, whole, passages, weights(), name, advance
                    )


STUDY = Study(
    name="check-items",
    settings=CheckItemsSettings,
    load=_load,
    facts=lambda run: {},
    prepare=_prepare,
    stages=[],
    analyse=_analyse,
    dry_run=lambda run: {"checks": _table(list(_checks(run, with_weights=False)))[["check", "passes", "detail"]]},
    can_merge=False,
)
