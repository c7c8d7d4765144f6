"""From measurements to the probe study's tables and page, for a run and for plain arrays alike."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.probing import accuracy_change
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.splits import strictest
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import headlines, rows_of, short_names, where
from pragmaprobe.experiments.probe.measures import direct_acts, measure, split_notes, unpacked_hits
from pragmaprobe.experiments.result import Result, Tables, unsaved
from pragmaprobe.experiments.sentences import at_layers, listed
from pragmaprobe.experiments.stimulus_study.arrays import Activations, given
from pragmaprobe.experiments.stimulus_study.reading import UNTRAINED, WORDS, change_columns
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.views import first_seed, interval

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
    names = short_names(tables["probes"]["model"])
    shown = where(headlines(tables["probes"]), probe="linear", split=strictest(design))
    for (model, prompt_format), own in shown.groupby(_KEY[:2], sort=False):
        name = f"{names[model]} ({prompt_format})"
        if "defined" in own and own["defined"].eq(False).all():
            yield f"In {name}, the probes are undefined: up to rounding, every sentence has the same state."
            continue
        # With form and intent, the second is the one that the study is for.
        for factor in sorted(own["factor"].unique(), key=lambda factor: factor != "intent"):
            yield from _one_factor(tables, where(own, factor=factor), name)


def _one_factor(tables: Tables, rows: pd.DataFrame, name: str) -> Iterator[str]:
    last = rows.iloc[-1]
    key = last[["model", "prompt_format", "probe", "split", "factor"]].to_dict()
    found = f"above chance {at_layers(rows.loc[rows['above_chance'], 'layer'])}"
    if np.isnan(last["low"]):
        found = "with no interval to test it by"
    score = f"it scores {interval(100 * last[['accuracy', 'low', 'high']], '.0f')}%"
    if not last.get("defined", True):
        score = "it is undefined, as every sentence has the same state"
    task = f"{key['factor']} on unseen {key['split']}s"
    yield f"In {name}, a linear probe reads {task} {found}; at the last layer {score}."
    clauses, curves = [], {"the probe": rows}
    for baseline, label in ((WORDS, f"a {WORDS}"), (UNTRAINED, f"an {UNTRAINED} model")):
        if len(lead := rows_of(tables, "advantages", baseline=baseline, **key).dropna()):
            rival = curves[label] = where(tables["baseline_probes"], baseline=baseline, **key)
            place = " at its last layer" if baseline == UNTRAINED else ""
            ahead = at_layers(lead.loc[lead["band_low"] > 0, "layer"])
            clauses.append(f"{label} ({rival['accuracy'].iloc[-1]:.0%}{place}) {ahead}")
    if clauses:
        yield f"It reliably beats {', and '.join(clauses)}."
    if below := [label for label, own in curves.items() if (own["band_high"] < own["chance"]).any()]:
        yield (
            f"Accuracy is reliably below chance for {listed(below)}, so these scores cannot be trusted: rows that "
            "belong together may lie in different groups. Check the column group."
        )
