"""Read each factor from each layer with probes, beside a bag of words and an untrained model."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.classifiers import Classifier, classifier
from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.inputs import StatesLike
from pragmaprobe.analysis.probing import accuracy_change
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.tables.activations import Activations, change_columns
from pragmaprobe.analysis.tables.predictions import PACKED, prediction_notes
from pragmaprobe.analysis.tables.probes import direct_acts, measure, split_notes, unpacked_hits
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import Tables, where
from pragmaprobe.experiments.probe import ProbeSettings
from pragmaprobe.experiments.stimuli.arrays import given
from pragmaprobe.experiments.stimuli.inputs import (
    Inputs,
    StimulusRun,
    load_inputs,
    planned_probe,
    stimulus_facts,
    stimulus_workload,
)
from pragmaprobe.experiments.stimuli.jobs import baseline_jobs, measured_tables, model_jobs, page_notes
from pragmaprobe.findings.probe import probe_sentences
from pragmaprobe.options import BOUND
from pragmaprobe.reports.views import first_seed
from pragmaprobe.runs.jobs import Job
from pragmaprobe.runs.publishing import publish_states
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.storage import digest

_KEY = ["model", "prompt_format", "seed", "probe", "split", "factor"]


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
    tables = data.tables(
        lambda activations, _: measure(activations, acts, own), lambda _, activations: _baseline(activations, acts, own)
    )
    notes = [*data.notes(baselines=True), *split_notes(data.design, acts)]
    found = _analysis(data.with_predictions(tables), data.design, notes, bound)
    return publish_states("probe", found, lambda: digest([data.content_hash(), direct, own and own.text]), out)


def _baseline(activations: Activations, direct: np.ndarray | None, own: Classifier | None) -> Tables:
    return {name: table for name, table in measure(activations, direct, own).items() if name != PACKED}


def _analysis(tables: Tables, design: Design, notes: Sequence[str], bound: float) -> Analysis:
    hits, rivals = tables.pop("hits"), tables.pop("baseline_hits", None)
    if rivals is not None:
        tables["advantages"] = pd.concat(_advantages(hits, rivals, design), ignore_index=True)
    tables, notes = with_verdicts(tables, bound), [*notes, *prediction_notes(design)]
    return Analysis(tables, " ".join(probe_sentences(first_seed(tables), design)), {"notes": notes})


def _advantages(hits: pd.DataFrame, rivals: pd.DataFrame, design: Design) -> Iterator[pd.DataFrame]:
    """A bag of words has one row of hits, which every layer is set against."""
    for (*values, baseline), rival in rivals.groupby([*_KEY, "baseline"], sort=False):
        key = dict(zip(_KEY, values, strict=True))
        own = where(hits, **key)
        change = accuracy_change(unpacked_hits(own), unpacked_hits(rival), resample(design, key["seed"]))
        yield pd.DataFrame({**key, "baseline": baseline, "layer": own["layer"], **change_columns(change, "advantage")})


def _load(run: StimulusRun) -> Inputs:
    inputs = load_inputs(run, lambda has_template, _: ("chat",) if has_template else ("raw",))
    direct_acts(inputs.materials.design, run.settings.direct)
    return inputs


def _measure(run: StimulusRun) -> list[Job]:
    direct = direct_acts(run.inputs.materials.design, run.settings.direct)
    return [
        *model_jobs(run, lambda activations, _: measure(activations, direct, run.settings.probe), paired=False),
        *baseline_jobs(
            run, lambda _, activations: _baseline(activations, direct, run.settings.probe), every_format=True
        ),
    ]


def _analyse(run: StimulusRun) -> Analysis:
    design, tables = run.inputs.materials.design, run.inputs.materials.with_predictions(measured_tables(run))
    notes = [*page_notes(run), *split_notes(design, direct_acts(design, run.settings.direct))]
    return _analysis(tables, design, notes, run.settings.bound)


STUDY = Study(
    name="probe",
    settings=ProbeSettings,
    load=_load,
    facts=stimulus_facts,
    stages=[_measure],
    analyse=_analyse,
    dry_run=lambda run: stimulus_workload(run) | {"detectable": planned_probe(run)},
)
