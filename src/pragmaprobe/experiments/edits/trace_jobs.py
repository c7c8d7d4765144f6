"""The jobs of `trace`: for each model its behaviour, its map and its controls; and then the models crossed."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from pragmaprobe.data.regions import CONTEXT
from pragmaprobe.data.tidy import DAS
from pragmaprobe.experiments.edits import trace_patches
from pragmaprobe.experiments.edits.trace_inputs import Subject, TraceRun
from pragmaprobe.interventions.interchange.das import Training
from pragmaprobe.interventions.interchange.runner import Site
from pragmaprobe.runs.jobs import Job
from pragmaprobe.runs.models import Cost, UntrainedModel


def jobs(run: TraceRun) -> Iterator[Job]:
    """No two models are in memory at once. The base is loaded again to receive the tuned models' states."""
    base, *later = subjects = run.inputs.subjects
    tuned = [each for each in later if each.is_like(base)]
    into_tuned = {each: _crossing_job(run, each, base, each) for each in tuned}
    into_base = {each: _crossing_job(run, base, each, each) for each in tuned}
    for subject in subjects:
        yield from _model_jobs(run, subject)
        if subject is base:
            yield _lending_job(run, base, list(into_tuned.values()))
        elif subject in tuned:
            yield _lending_job(run, subject, [into_base[subject]])
            yield into_tuned[subject]
    yield from into_base.values()
    if DAS in run.settings.methods:
        yield _untrained_job(run, [base, *tuned])
        yield from (_untrained_job(run, [each]) for each in later if each not in tuned)


def _model_jobs(run: TraceRun, subject: Subject) -> Iterator[Job]:
    def job(kind: str, work: Callable[..., None], tokens: float, site: Site | None = None) -> Job:
        key = {"model": subject.name, "kind": kind, **(site._asdict() if site else {})}
        step = f"{site.region} at layer {site.layer}" if site else kind
        return Job([key], partial(work, run, subject), subject.model, Cost(0, round(tokens)), f"{subject.name}, {step}")

    yield job("behaviour", trace_patches.measure_behaviour, subject.nodes)
    for site in subject.sites:
        # Before the utterance, a crossed item has no direction of the meaning, and only the whole state is patched.
        trials = 1 if site.region == CONTEXT else len(run.settings.map_methods)
        searches = _das_cost(run, subject, site) if DAS in run.settings.method else 0
        yield job("map", partial(trace_patches.patch_site, site), trials * subject.tokens_after(site) + searches, site)
    yield job("controls", trace_patches.run_controls, subject.nodes + 2 * _das_cost(run, subject, _late_site(subject)))


def _lending_job(run: TraceRun, donor: Subject, served: Sequence[Job]) -> Job:
    return Job([], partial(trace_patches.lend, run, donor), donor.model, name=f"{donor.name}, states", serves=served)


def _crossing_job(run: TraceRun, receiver: Subject, donor: Subject, tuned: Subject) -> Job:
    key = {"model": receiver.name, "kind": "crossing", "tuned": tuned.name}
    tokens = 3 * sum(map(receiver.tokens_after, receiver.sites)) / len(receiver.layers)
    work = partial(trace_patches.cross, run, receiver, donor)
    return Job([key], work, receiver.model, Cost(0, round(tokens)), f"{donor.name} into {receiver.name}")


def _untrained_job(run: TraceRun, alike: Sequence[Subject]) -> Job:
    """Checkpoints of one model have the same untrained model. If it found no room, the next command tries again."""
    first = alike[0]
    return Job(
        [{"model": each.name, "kind": "untrained"} for each in alike],
        partial(trace_patches.search_untrained, run, first),
        UntrainedModel("untrained", first.model, run.settings.seed[0]),
        Cost(0, round(first.nodes + len(alike) * _das_cost(run, first, _late_site(first)))),
        "the untrained model",
        outdated=lambda part: part["lacked_memory"],
    )


def _late_site(subject: Subject) -> Site:
    """A guess at the focus, for the cost."""
    return subject.sites[-1]._replace(layer=subject.layers[len(subject.layers) * 2 // 3])


def _das_cost(run: TraceRun, subject: Subject, site: Site) -> float:
    """Each pair runs forwards and backwards."""
    pairs = run.settings.folds * run.settings.das_steps * Training.batch_size
    return 2 * pairs * subject.tokens_after(site) / len(run.inputs.crossed) if DAS in run.settings.methods else 0
