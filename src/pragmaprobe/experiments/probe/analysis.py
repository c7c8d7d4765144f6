"""From measurements to the probe study's tables and page, for a run and for plain arrays alike."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.probing import accuracy_change
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.splits import strictest
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.experiments.probe.measures import direct_acts, measure, split_notes, unpacked_hits
from pragmaprobe.experiments.result import Result, Tables, unsaved
from pragmaprobe.experiments.sentences import at_layers
from pragmaprobe.experiments.stimulus_study.arrays import Activations, given
from pragmaprobe.experiments.stimulus_study.reading import UNTRAINED, WORDS, change_columns
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.views import first_seed, headlines, interval, short_names, where

_KEY = ["model", "prompt_format", "seed", "probe", "split", "factor"]


def probe_from_states(
    states: Activations | Mapping[str, Activations],
    labels: Labels | StimulusSet,
    *,
    factors: Sequence[str] = (),
    untrained: Activations | None = None,
    direct: str | None = None,
    seed: int = 0,
) -> Result:
    """Probe states from any tool: one array, or a dict of them by model.

    `labels` has a row for each item, a column for each factor, and optionally `group`, `task`, `frame` and `text`.
    """
    data = given(states, labels, factors, seed, untrained=untrained)
    acts = direct_acts(data.design, direct)
    tables = data.tables(lambda reading, _: measure(reading, acts), lambda _, reading: measure(reading, acts))
    return unsaved(*present(tables, data.design, [*data.notes(baselines=True), *split_notes(data.design, acts)]))


def present(tables: Tables, design: Design, notes: Sequence[str]) -> tuple[Tables, Draft]:
    hits, rivals = tables.pop("hits"), tables.pop("baseline_hits", None)
    if rivals is not None:
        tables["advantages"] = pd.concat(_advantages(hits, rivals, design), ignore_index=True)
    return tables, Draft("probe", " ".join(_finding(first_seed(tables), design)), {"notes": notes})


def _advantages(hits: pd.DataFrame, rivals: pd.DataFrame, design: Design) -> Iterator[pd.DataFrame]:
    """A bag of words has one row of hits, which every layer is set against."""
    for (*values, baseline), rival in rivals.groupby([*_KEY, "baseline"], sort=False):
        key = dict(zip(_KEY, values, strict=True))
        own = where(hits, **key)
        change = accuracy_change(unpacked_hits(own), unpacked_hits(rival), resample(design, key["seed"]))
        yield pd.DataFrame({**key, "baseline": baseline, "layer": own["layer"], **change_columns(change, "advantage")})


def _finding(tables: Tables, design: Design) -> Iterator[str]:
    """It rests on the whole curve and on the last layer. The best layer would be chosen by the folds that score it."""
    split = strictest(design)
    factor = design.factors[min(1, len(design.factors) - 1)].name
    view = {"probe": "linear", "split": split, "factor": factor}
    names = short_names(tables["probes"]["model"])
    for (model, prompt_format), rows in where(headlines(tables["probes"]), **view).groupby(_KEY[:2], sort=False):
        last = rows.iloc[-1]
        own = {"model": model, "prompt_format": prompt_format, **view}
        found = f"above chance {at_layers(rows.loc[rows['above_chance'], 'layer'])}"
        yield (
            f"In {names[model]} ({prompt_format}), a linear probe reads {factor} on unseen {split}s "
            f"{'with no interval to test it by' if np.isnan(last['low']) else found}; at the last layer it scores "
            f"{interval(100 * last[['accuracy', 'low', 'high']], '.0f')}%."
        )
        clauses = []
        for baseline, name in ((WORDS, f"a {WORDS}"), (UNTRAINED, f"an {UNTRAINED} model")):
            if "advantages" in tables and len(lead := where(tables["advantages"], baseline=baseline, **own).dropna()):
                rival = where(tables["baseline_probes"], baseline=baseline, **own)["accuracy"].iloc[-1]
                place = " at its last layer" * (baseline == UNTRAINED)
                clauses.append(f"{name} ({rival:.0%}{place}) {at_layers(lead.loc[lead['band_low'] > 0, 'layer'])}")
        if clauses:
            yield f"It reliably beats {', and '.join(clauses)}."
