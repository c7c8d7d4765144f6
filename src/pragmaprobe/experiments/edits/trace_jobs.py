"""The jobs of `trace`: for each model its behaviour, its map and its controls; and then the models crossed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.subspaces import Vector, mean_direction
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
    TRACE_METHODS,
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
from pragmaprobe.models.engine.cache import cache_for
from pragmaprobe.models.engine.recording import record
from pragmaprobe.progress import Advance, ignore, portion
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost, UntrainedModel
from pragmaprobe.runs.parts import finished_tables

Trials = Mapping[tuple[str, ...], Trial]
"""By the values of their key's columns."""


def jobs(run: TraceRun) -> Iterator[Job]:
    """No two models are in memory at once. The base is loaded again to receive the tuned models' states."""
    base, *later = subjects = run.inputs.subjects
    tuned = [each for each in later if each.is_like(base)]
    into_tuned = {each.name: _crossing_job(run, each, base, each) for each in tuned}
    into_base = {each.name: _crossing_job(run, base, each, each) for each in tuned}
    for subject in subjects:
        yield from _model_jobs(run, subject)
        served = list(into_tuned.values()) if subject is base else list(filter(None, [into_base.get(subject.name)]))
        if served:
            yield Job([], partial(_lend, run, subject), subject.model, name=f"{subject.name}, states", serves=served)
        if subject.name in into_tuned:
            yield into_tuned[subject.name]
    yield from into_base.values()
    if DAS in _methods(run):
        for alike in ([base, *tuned], *([each] for each in later if each not in tuned)):
            keys = [{"model": each.name, "kind": "untrained"} for each in alike]
            cost = Cost(0, round(alike[0].nodes + len(alike) * _das_cost(run, alike[0], _late_site(alike[0]))))
            yield Job(
                keys,
                partial(_untrained, run, alike),
                UntrainedModel("untrained", alike[0].model, run.settings.seed[0]),
                cost,
                "the untrained model",
            )


def _model_jobs(run: TraceRun, subject: Subject) -> Iterator[Job]:
    def job(kind: str, work: Any, tokens: float, site: Site | None = None) -> Job:
        key = {"model": subject.name, "kind": kind, **(site._asdict() if site else {})}
        name = f"{subject.name}, {f'{site.region} at layer {site.layer}' if site else kind}"
        return Job([key], partial(work, run, subject), subject.model, Cost(0, round(tokens)), name)

    yield job("behaviour", _behaviour, subject.nodes)
    for site in subject.sites:
        # Before the utterance, a crossed item has no direction of the meaning, and only the whole state is patched.
        trials = 1 if site.region == "context" else len(_map_methods(run))
        searches = _das_cost(run, subject, site) if DAS in run.settings.method else 0
        yield job("map", partial(_map, site), trials * subject.tokens_after(site) + searches, site)
    yield job("controls", _controls, subject.nodes / 2 + 2 * _das_cost(run, subject, _late_site(subject)))


def _crossing_job(run: TraceRun, receiver: Subject, donor: Subject, tuned: Subject) -> Job:
    key = {"model": receiver.name, "kind": "crossing", "tuned": tuned.name}
    tokens = 3 * sum(map(receiver.tokens_after, receiver.sites)) / len(receiver.layers)
    work = partial(_cross, run, receiver, donor, tuned)
    return Job([key], work, receiver.model, Cost(0, round(tokens)), f"{donor.name} into {receiver.name}")


def _behaviour(run: TraceRun, subject: Subject, context: Context) -> None:
    runner = _runner(run, subject, context)
    margins = {"row": np.arange(len(runner.crossed)), "margin": runner.margins(subject.rows)}
    margins["source_margin"] = -margins["margin"][runner.crossed.sources]
    if subject.other_question:
        margins["other_margin"] = runner.margins(subject.other_question)
        margins["other_source_margin"] = -margins["other_margin"][runner.crossed.sources]
    context.save(context.missing[0], {"margins": pd.DataFrame(margins)}, origin=asdict(Origin.of(context.model)))


def _map(site: Site, run: TraceRun, subject: Subject, context: Context) -> None:
    runner = _runner(run, subject, context)
    if not _shows_effect(runner, subject.rows):
        return context.save(context.missing[0], {})
    states, methods, seed = states_at(runner.recording, subject.rows, site), _map_methods(run), run.settings.seed[0]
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


def _controls(run: TraceRun, subject: Subject, context: Context) -> None:
    """At each region's focus. Unless DAS ran at every site, it runs here, at the focus where the most is recovered."""
    runner, pieces, subspaces = _runner(run, subject, context), [], []
    sites, methods = _focus(run, [subject.name]), _methods(run)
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
        pieces.append(("focus", pd.DataFrame([site._asdict()])))
        if trials:
            pieces.append(("control_pairs", _patched(runner, site, trials, ["method", "control"])))
    context.save(context.missing[0], stacked(pieces), subspaces=subspaces)


def _untrained(run: TraceRun, alike: Sequence[Subject], context: Context) -> None:
    """Checkpoints of one model have the same untrained model."""
    first = alike[0]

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
        context.save(key, stacked(("control_pairs", measured(site)) for site in sites))


def _lend(run: TraceRun, subject: Subject, context: Context) -> None:
    recording = _runner(run, subject, context).recording
    states = {site: states_at(recording, subject.rows, site) for site in subject.sites}
    context.shared(("states", subject.name), lambda: states, outlives_model=True)


def _cross(run: TraceRun, receiver: Subject, donor: Subject, tuned: Subject, context: Context) -> None:
    """Both ways are patched at the same sites, which are chosen on the two models together."""
    lent: dict[Site, States] = context.shared(("states", donor.name), dict, outlives_model=True)
    sites, pieces = _focus(run, [receiver.name, donor.name]), []
    for index, site in enumerate(sites):
        runner = _runner(run, receiver, context)
        own, others = (
            by_fold(MEAN, states, runner.crossed, runner.folds, run.settings.seed[0])
            for states in (states_at(runner.recording, receiver.rows, site), lent[site])
        )
        trials: Trials = {
            (OWN,): Trial(receiver.rows, own),
            (OTHERS_SUBSPACE,): Trial(receiver.rows, others),
            (OTHERS_STATE,): Trial(receiver.rows, others, lent[site]),
        }
        pieces.append(_patched(runner, site, trials, ["patched_with"], portion(context.advance, index, len(sites))))
    context.save(context.missing[0], stacked(("crossed_pairs", piece) for piece in pieces))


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
        values = {"margin": margins, "source_margin": -margins[runner.crossed.sources], "patched": patched}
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
        for site in focus_sites(rows_of(tables, "patched", method=_map_methods(run)[0]), run.inputs.crossed.items)
    ]


def _searched(run: TraceRun, focus: Sequence[Site]) -> Sequence[Site]:
    """Where DAS gets its controls."""
    if not run.settings.method:
        return focus[:1]
    return focus if DAS in run.settings.method else []


def _shows_effect(runner: Runner, rows: Rows) -> bool:
    margins = runner.margins(rows)
    return has_effect(-margins[runner.crossed.sources] - margins, runner.crossed.items)


def _methods(run: TraceRun) -> list[str]:
    return [method for method in TRACE_METHODS if method in (run.settings.method or TRACE_METHODS)]


def _map_methods(run: TraceRun) -> list[str]:
    return [method for method in _methods(run) if method != DAS or run.settings.method]


def _late_site(subject: Subject) -> Site:
    """A guess at the focus, for the cost."""
    return subject.sites[-1]._replace(layer=subject.layers[len(subject.layers) * 2 // 3])


def _training(run: TraceRun) -> Training:
    return Training(run.settings.rank, run.settings.das_steps, seed=run.settings.seed[0])


def _das_cost(run: TraceRun, subject: Subject, site: Site) -> float:
    """Each pair runs forwards and backwards."""
    pairs = run.settings.folds * run.settings.das_steps * Training.batch_size
    return 2 * pairs * subject.tokens_after(site) / len(run.inputs.crossed) if DAS in _methods(run) else 0
