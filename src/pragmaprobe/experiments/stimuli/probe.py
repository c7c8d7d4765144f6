"""Read each factor from each layer with probes, beside a bag of words and an untrained model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pragmaprobe.analysis.classifiers import Classifier, classifier
from pragmaprobe.analysis.correlation import FEWEST_ROWS
from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.inputs import StatesLike
from pragmaprobe.analysis.tables.activations import ANALYSIS_SEED, Activations
from pragmaprobe.analysis.tables.people import rating_table
from pragmaprobe.analysis.tables.predictions import PACKED, prediction_notes
from pragmaprobe.analysis.tables.probe_contrasts import probe_contrasts
from pragmaprobe.analysis.tables.probes import direct_acts, measure, split_notes
from pragmaprobe.analysis.tables.rated_layers import MOST_FOR_RSA, Ratings
from pragmaprobe.analysis.tables.transfer import Transfer
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.regions import CONTEXT
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import LAST, TEST, Tables, before, stacked
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.probe import ProbeSettings
from pragmaprobe.experiments.stimuli.arrays import given
from pragmaprobe.experiments.stimuli.inputs import (
    Inputs,
    load_inputs,
    note_text_columns,
    pin_regions,
    planned_probe,
    stimulus_example,
    stimulus_facts,
    stimulus_workload,
)
from pragmaprobe.experiments.stimuli.jobs import baseline_jobs, measured_tables, model_jobs, page_notes
from pragmaprobe.experiments.stimuli.materials import Materials, load_materials
from pragmaprobe.experiments.stimuli.test_set import load_test_set, transfer_notes
from pragmaprobe.findings.probe import probe_finding
from pragmaprobe.options import BOUND
from pragmaprobe.reports.views import first_seed
from pragmaprobe.runs.jobs import Job
from pragmaprobe.runs.publishing import publish_states
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.storage import digest

ProbeRun = Run[Any, Any]


def probe(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Probe each layer for each factor. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def probe_from_states(
    states: StatesLike | Mapping[str, StatesLike],
    labels: Labels | StimulusSet,
    *,
    factors: Sequence[str] = (),
    untrained: StatesLike | None = None,
    probe: Any = None,
    direct: str | None = None,
    seed: int = 0,
    bound: float = BOUND,
    out: Path | str | None = None,
) -> Result:
    """Probe states from any tool: one array, or a dict of them by model.

    `labels` has a row for each item, a column for each factor, and optionally `group`, `task`, `frame` and `text`.
    `probe` is a scikit-learn classifier, on which the finding then rests.
    """
    data = given(states, labels, factors, seed, untrained=untrained)
    acts = direct_acts(data.design, direct)
    own = None if probe is None else classifier(probe)
    probes = Probes(data.design, acts, own)
    tables = data.tables(lambda states, _: probes.measure(states), lambda _, states: probes.baseline(states))
    notes = [*data.notes(baselines=True), *split_notes(data.design, acts)]
    found = probes.analysis(data.with_predictions(tables), notes, bound)
    return publish_states("probe", found, lambda: digest([data.content_hash(), direct, own and own.text]), out)


@dataclass(frozen=True)
class Probes:
    """All that is fitted to one set of states."""

    design: Design
    direct: np.ndarray | None
    own: Classifier | None
    transfer: Transfer | None = None
    ratings: Ratings | None = None

    def measure(self, activations: Activations) -> Tables:
        pieces = list(measure(activations, self.direct, self.own).items())
        if self.transfer:
            pieces += self.transfer.pieces(activations, self.own)
        if self.ratings:
            pieces += self.ratings.samples(activations).items()
        return stacked(pieces)

    def baseline(self, activations: Activations) -> Tables:
        return {name: table for name, table in self.measure(activations).items() if name != PACKED}

    def analysis(self, tables: Tables, notes: Sequence[str], bound: float) -> Analysis:
        hits, rivals = tables.pop("hits", None), tables.pop("baseline_hits", None)
        if hits is not None:
            test = self.transfer.test if self.transfer else None
            tables |= stacked(probe_contrasts(hits, rivals, self.design, test))
        tables = with_verdicts(self.ratings.tables(tables) if self.ratings else tables, bound)
        finding = probe_finding(first_seed(tables), self.design)
        return Analysis(tables, finding, {"notes": [*notes, *prediction_notes(self.design)]})


@dataclass(frozen=True)
class ProbeInputs(Inputs):
    probes: Probes
    test: Materials | None


def _load(run: ProbeRun) -> ProbeInputs:
    settings = run.settings
    materials = load_materials(settings, settings.limit, settings.sample_seed, settings.data_dir)
    direct, design = direct_acts(materials.design, settings.direct), materials.design
    test, transfer = load_test_set(settings, materials) if settings.test else (None, None)
    ratings = Ratings(design, materials.ratings) if materials.stimuli.ratings else None
    if few := [name for name, means in materials.ratings.items() if np.sum(~np.isnan(means)) < FEWEST_ROWS]:
        raise PragmaprobeError(f"The rating {few[0]!r} needs a number on at least {FEWEST_ROWS} rows; fill in more.")
    inputs = load_inputs(
        run,
        lambda has_template, _: ("chat",) if has_template else ("raw",),
        sets=[materials, *filter(None, [test])],
        with_preceding=True,
    )
    return ProbeInputs(**vars(inputs), probes=Probes(design, direct, settings.probe, transfer, ratings), test=test)


def _facts(run: ProbeRun) -> dict[str, Any]:
    facts, materials = stimulus_facts(run), run.inputs.materials
    if run.inputs.test:
        facts["data"]["test"] = run.inputs.test.describe()
    if materials.stimuli.ratings:
        facts["data"]["ratings"] = {name: digest(means.tolist()) for name, means in materials.ratings.items()}
    return facts


def _prepare(run: ProbeRun) -> None:
    pin_regions(run)
    if run.inputs.test:
        note_text_columns(run, run.inputs.test.stimuli)


def _measure(run: ProbeRun) -> list[Job]:
    probes = run.inputs.probes
    return [
        *model_jobs(run, lambda activations, _: probes.measure(activations), paired=False),
        *baseline_jobs(run, lambda _, activations: probes.baseline(activations), every_format=True),
    ]


def _analyse(run: ProbeRun) -> Analysis:
    materials, test, probes, tables = run.inputs.materials, run.inputs.test, run.inputs.probes, measured_tables(run)
    notes = [*page_notes(run), *split_notes(materials.design, probes.direct), *_region_notes(run)]
    if test and probes.transfer:
        is_test = tables[PACKED]["split"] == TEST
        tested = test.with_predictions({PACKED: tables[PACKED][is_test]})
        tables = materials.with_predictions(tables | {PACKED: tables[PACKED][~is_test]})
        tables = stacked([*tables.items(), *tested.items(), ("data", test.counts)])
        notes += transfer_notes(test, probes.transfer)
    else:
        tables = materials.with_predictions(tables)
    if materials.stimuli.ratings:
        tables["ratings"] = rating_table(materials.stimuli, ANALYSIS_SEED)
        if tables["ratings"]["rated"].max() > MOST_FOR_RSA:
            notes.append(f"RSA uses a random {MOST_FOR_RSA:,} of the rated rows.")
    return probes.analysis(tables, notes, run.settings.bound)


def _region_notes(run: ProbeRun) -> Iterator[str]:
    names = [region.name for region in run.inputs.regions]
    for name in names:
        if name not in (LAST, CONTEXT, *map(before, names)) and before(name) not in names:
            yield f"Skipped: the words before {name!r}, as it opens some rows."


STUDY = Study(
    name="probe",
    settings=ProbeSettings,
    load=_load,
    facts=_facts,
    prepare=_prepare,
    stages=[_measure],
    analyse=_analyse,
    example=stimulus_example,
    dry_run=lambda run: stimulus_workload(run) | {"detectable": planned_probe(run)},
)
