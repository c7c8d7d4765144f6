"""What each job of `trace` measures and saves."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.subspaces import Vector, mean_direction, rank_among_shuffles
from pragmaprobe.analysis.tables.interchange import focus_sites, has_effect
from pragmaprobe.data.tidy import (
    ARBITRARY,
    DAS,
    MEAN,
    OTHER_PHENOMENON,
    OTHER_QUESTION,
    OTHERS_STATE,
    OTHERS_SUBSPACE,
    OWN,
    PROBE,
    SHUFFLED,
    UNTRAINED_MODEL,
    WHOLE,
    rows_of,
    stacked,
)
from pragmaprobe.experiments.edits.trace_inputs import Subject, TraceRun
from pragmaprobe.interventions.interchange.das import Training
from pragmaprobe.interventions.interchange.fitting import (
    as_basis,
    by_fold,
    das_by_fold,
    described,
    fitted,
    unembedding,
)
from pragmaprobe.interventions.interchange.rows import Rows, captured
from pragmaprobe.interventions.interchange.runner import Runner, Site, States, Trial, states_at
from pragmaprobe.interventions.origin import Origin
from pragmaprobe.models.devices import is_out_of_memory
from pragmaprobe.models.engine.cache import cache_for
from pragmaprobe.models.engine.recording import record
from pragmaprobe.progress import Advance, ignore, portion
from pragmaprobe.runs.jobs import Context
from pragmaprobe.runs.parts import finished_tables

Lent = Callable[[Site], States]
Trials = Mapping[tuple[str, ...], Trial]
"""By the values of their key's columns."""


def measure_behaviour(run: TraceRun, subject: Subject, context: Context) -> None:
    runner = _runner(run, subject, context)
    margins = {"row": np.arange(len(runner.crossed)), "margin": runner.margins(subject.rows)}
    margins["source_margin"] = runner.source_margins(subject.rows)
    if subject.other_question:
        margins["other_margin"] = runner.margins(subject.other_question)
        margins["other_source_margin"] = runner.source_margins(subject.other_question)
    context.save(context.missing[0], {"margins": pd.DataFrame(margins)}, origin=asdict(Origin.of(context.model)))


def patch_site(site: Site, run: TraceRun, subject: Subject, context: Context) -> None:
    runner = _runner(run, subject, context)
    if not _shows_effect(runner, subject.rows):
        return context.save(context.missing[0], {})
    states, methods, seed = (
        states_at(runner.recording, subject.rows, site),
        run.settings.map_methods,
        run.settings.seed[0],
    )
    bases = {
        each: by_fold(each, states, runner.crossed, runner.folds, seed) for each in methods if each not in (WHOLE, DAS)
    }
    found = {each: fitted(each, states, runner.crossed, slice(None), seed) for each in (MEAN, PROBE) if each in methods}
    if DAS in methods:
        [bases[DAS]] = das_by_fold(runner, site, [subject.rows], _training(run), portion(context.advance, 0, 2))
        found[DAS] = bases[DAS][0]
    trials: Trials = {(method,): Trial(subject.rows, bases.get(method)) for method in methods}
    advance = portion(context.advance, 1, 2) if DAS in methods else context.advance
    patched = _patched(runner, site, trials, ["method"], advance).drop(columns=["region", "layer"])
    has_direction = bool(mean_direction(states.numpy(), runner.crossed.labels).any())
    subspaces = _described(subject, context, runner, site, found)
    context.save(context.missing[0], {"patched": patched.assign(has_direction=has_direction)}, subspaces=subspaces)


def run_controls(run: TraceRun, subject: Subject, context: Context) -> None:
    """At each region's focus. Unless DAS ran at every site, it runs here, at the focus where the most is recovered."""
    runner, pieces, subspaces = _runner(run, subject, context), [], []
    sites, methods = _focus(run, [subject.name]), run.settings.methods
    searched = _searched(run, sites)
    other = _other_directions(run, subject, context, sites) if MEAN in methods else {}
    for index, site in enumerate(sites):
        states = states_at(runner.recording, subject.rows, site)
        bases: dict[str, Any] = {WHOLE: None} if WHOLE in methods else {}
        if MEAN in methods:
            bases[MEAN] = by_fold(MEAN, states, runner.crossed, runner.folds, run.settings.seed[0])
        trials: dict[tuple[str, ...], Trial] = {}
        advance = portion(context.advance, index, len(sites))
        if site in searched:
            questions = [subject.rows, subject.arbitrary]
            bases[DAS], arbitrary = das_by_fold(runner, site, questions, _training(run), advance)
            trials[DAS, ARBITRARY] = Trial(subject.arbitrary, arbitrary)
            if DAS not in run.settings.method:
                own = _patched(runner, site, {(DAS,): Trial(subject.rows, bases[DAS])}, ["method"])
                pieces.append(("patched", own.assign(has_direction=True)))
                subspaces += _described(subject, context, runner, site, {DAS: bases[DAS][0]})
        if subject.other_question and _shows_effect(runner, subject.other_question):
            trials |= {(method, OTHER_QUESTION): Trial(subject.other_question, own) for method, own in bases.items()}
        if site in other:
            trials[MEAN, OTHER_PHENOMENON] = Trial(subject.rows, [as_basis(other[site])] * run.settings.folds)
        rank = (
            {"p_rank": _rank(runner, site, subject, run.settings.seed[0])} if {MEAN, SHUFFLED} <= set(methods) else {}
        )
        pieces.append(("focus", pd.DataFrame([site._asdict() | rank])))
        if trials:
            pieces.append(("control_pairs", _patched(runner, site, trials, ["method", "control"])))
    context.save(context.missing[0], stacked(pieces), subspaces=subspaces)


def search_untrained(run: TraceRun, first: Subject, context: Context) -> None:
    """It is never quantised, so in an untested family it may lack the room that the trained model had."""

    @cache
    def runner() -> Runner:
        recording = record(context.model, first.rows.items, first.layers, portion(context.advance, 0, 2))
        return Runner(context.model, recording, run.inputs.crossed, run.inputs.folds)

    @cache
    def measured(site: Site) -> pd.DataFrame:
        [bases] = das_by_fold(runner(), site, [first.rows], _training(run), portion(context.advance, 1, 2))
        return _patched(runner(), site, {(DAS, UNTRAINED_MODEL): Trial(first.rows, bases)}, ["method", "control"])

    for key in context.missing:
        sites = _searched(run, _focus(run, [key["model"]]))
        try:
            tables = stacked(("control_pairs", measured(site)) for site in sites)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            tables = None
        context.save(key, tables or {}, lacked_memory=tables is None)


def lend(run: TraceRun, subject: Subject, context: Context) -> None:
    """Keep a model's states for after it is unloaded: a tuned model's at its sites, and all the base's."""
    recording, base = _runner(run, subject, context).recording, run.inputs.subjects[0]
    lent: Lent = partial(states_at, recording, subject.rows)
    if subject is not base:
        lent = {site: lent(site) for site in _focus(run, [base.name, subject.name])}.__getitem__
    _lent(context)[subject.name] = lent


def cross(run: TraceRun, receiver: Subject, donor: Subject, context: Context) -> None:
    """Both ways are patched at the same sites, which are chosen on the two models together."""
    lent = _lent(context)[donor.name]
    sites, pieces = _focus(run, [receiver.name, donor.name]), []
    for index, site in enumerate(sites):
        runner = _runner(run, receiver, context)
        own, others = (
            by_fold(MEAN, states, runner.crossed, runner.folds, run.settings.seed[0])
            for states in (states_at(runner.recording, receiver.rows, site), lent(site))
        )
        trials: Trials = {
            (OWN,): Trial(receiver.rows, own),
            (OTHERS_SUBSPACE,): Trial(receiver.rows, others),
            (OTHERS_STATE,): Trial(receiver.rows, others, lent(site)),
        }
        pieces.append(_patched(runner, site, trials, ["patched_with"], portion(context.advance, index, len(sites))))
    context.save(context.missing[0], stacked(("crossed_pairs", piece) for piece in pieces))


def _lent(context: Context) -> dict[str, Lent]:
    return context.shared("lent", dict, outlives_model=True)


def _runner(run: TraceRun, subject: Subject, context: Context) -> Runner:
    def recorded() -> Any:
        return record(context.model, subject.items, subject.recorded_layers, context.advance)

    def build() -> Runner:
        is_needed_again = subject is run.inputs.subjects[0] and len(run.inputs.subjects) > 1
        recording = context.shared(("recording", subject.name), recorded, outlives_model=is_needed_again)
        return Runner(context.model, recording, run.inputs.crossed, run.inputs.folds, cache_for(context.model))

    return context.shared("runner", build)


def _patched(
    runner: Runner, site: Site, trials: Trials, columns: Sequence[str], advance: Advance = ignore
) -> pd.DataFrame:
    found, tables = runner.patched(site, list(trials.values()), advance), []
    for (key, trial), patched in zip(trials.items(), found, strict=True):
        margins = runner.margins(trial.rows)
        values = {"margin": margins, "source_margin": runner.source_margins(trial.rows), "patched": patched}
        tables.append(
            pd.DataFrame(
                {**site._asdict(), **dict(zip(columns, key, strict=True)), "row": range(len(margins)), **values}
            )
        )
    return pd.concat(tables, ignore_index=True)


def _described(
    subject: Subject, context: Context, runner: Runner, site: Site, bases: Mapping[str, Any]
) -> list[dict[str, Any]]:
    states = states_at(runner.recording, subject.rows, site)
    unembedded = context.shared("unembedding", partial(unembedding, runner, subject.rows))
    offsets = {subject.rows.from_end(site.region, row) for row in range(len(runner.crossed))}
    place = site._asdict() | {"token": offsets.pop() if len(offsets) == 1 else None}
    return [
        place | {"method": method} | described(basis, states, runner.crossed.labels, unembedded)
        for method, basis in bases.items()
        if basis.any()
    ]


def _rank(runner: Runner, site: Site, subject: Subject, seed: int) -> float:
    states, crossed = states_at(runner.recording, subject.rows, site).numpy(), runner.crossed
    slopes = runner.gradients(site, subject.rows).numpy()
    return rank_among_shuffles(states, slopes, crossed, runner.folds, seed)


def _other_directions(run: TraceRun, subject: Subject, context: Context, sites: Sequence[Site]) -> dict[Site, Vector]:
    rows, other = subject.other_phenomenon, run.inputs.other
    if rows is None or other is None:
        return {}
    common = [site for site in sites if site.region in rows.tokens]
    return {
        site: mean_direction(states, other.labels)
        for site, states in zip(common, captured(context.model, rows, common), strict=True)
    }


def _focus(run: TraceRun, names: Sequence[str]) -> list[Site]:
    """The first is the one where the most is recovered."""
    tables = finished_tables(run.folder, lambda key: key["kind"] == "map" and key["model"] in names)
    if "patched" not in tables:
        return []
    return [
        Site(*site)
        for site in focus_sites(
            rows_of(tables, "patched", method=run.settings.map_methods[0]), run.inputs.crossed.items
        )
    ]


def _searched(run: TraceRun, focus: Sequence[Site]) -> Sequence[Site]:
    """Where DAS gets its controls."""
    if not run.settings.method:
        return focus[:1]
    return focus if DAS in run.settings.method else []


def _shows_effect(runner: Runner, rows: Rows) -> bool:
    return has_effect(runner.source_margins(rows) - runner.margins(rows), runner.crossed.items)


def _training(run: TraceRun) -> Training:
    return Training(run.settings.rank, run.settings.das_steps, seed=run.settings.seed[0])
