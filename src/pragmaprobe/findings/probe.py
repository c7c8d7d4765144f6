"""Say where each factor can be read, and whether the baselines read it as well."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.splits import strictest
from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS
from pragmaprobe.data.tidy import LAST, TEST, Tables, before, by_region, headlines, rows_of, short_names, where
from pragmaprobe.findings.people import ceiling_sentences, layer_sentences
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import interval
from pragmaprobe.sentences import at_layers, listed, paragraphs, where_it_holds

_KEY = ["model", "prompt_format", "probe", "split", "factor"]


def probe_finding(tables: Tables, design: Design) -> str:
    """It rests on the whole curve and on the last layer. The best layer would be chosen by the folds that score it."""
    regions = by_region(tables, "probes" if "probes" in tables else "correlations")
    parts: list[Iterable[str]] = []
    for region, own in regions.items():
        if region in map(before, regions):
            continue
        place = "" if list(regions) == [LAST] else f", at {region!r}"
        if "probes" in own:
            parts += _factor_paragraphs(own, regions.get(before(region), {}), design, place)
        if "correlations" in own:
            parts.append(layer_sentences(own, place))
    if "ratings" in tables:
        parts.append(ceiling_sentences(tables["ratings"]))
    return paragraphs(*parts)


def _factor_paragraphs(tables: Tables, earlier: Tables, design: Design, place: str) -> Iterator[list[str]]:
    names = short_names(tables["probes"]["model"])
    shown = where(headlines(tables["probes"]), probe=tables["probes"]["probe"].iloc[0])
    for (model, prompt_format), own in shown.groupby(["model", "prompt_format"], sort=False):
        name = f"{names[model]} ({prompt_format}{place})"
        if "defined" in own and own["defined"].eq(False).all():
            yield [f"In {name}, the probes are undefined: up to rounding, every sentence has the same state."]
            continue
        # With form and intent, the second is the one that the study is for.
        for factor in sorted(own["factor"].unique(), key=lambda factor: factor != "intent"):
            for split in (strictest(design), TEST):
                if len(rows := where(own, factor=factor, split=split)):
                    yield [*_one_factor(tables, rows, name), *_against_earlier(tables, earlier, rows)]


def _against_earlier(tables: Tables, earlier: Tables, rows: pd.DataFrame) -> Iterator[str]:
    key = rows.iloc[0][_KEY].to_dict()
    if len(lead := rows_of(tables, "region_contrasts", **key).dropna()):
        rival = where(earlier["probes"], **key)
        early = where_it_holds("above chance", rival.loc[rival["above_chance"], "layer"])
        better = where_it_holds("significantly better", lead.loc[lead["band_low"] > 0, "layer"])
        yield f"Just before the region the probe is {early}, and in the region it is {better}."
        if not (lead["band_low"] > 0).any():
            yield from verdict_sentences(lead, "layers against the words before")


def _one_factor(tables: Tables, rows: pd.DataFrame, name: str) -> Iterator[str]:
    last = rows.iloc[-1]
    key = last[_KEY].to_dict()
    found = f"is {where_it_holds('above chance', rows.loc[rows['above_chance'], 'layer'])}"
    if np.isnan(last["low"]):
        found = "has no interval to test it by"
    score = f"it scores {interval(100 * last[['accuracy', 'low', 'high']], '.0f')}%"
    if not last.get("defined", True):
        score = "it is undefined, as every sentence has the same state"
    task = f"{key['factor']} on {'the test set' if key['split'] == TEST else 'unseen ' + key['split'] + 's'}"
    probe = "a linear probe" if key["probe"] == "linear" else f"the probe {key['probe']}"
    yield f"In {name}, {probe} for {task} {found}; at the last layer {score}."
    clauses, curves = [], {"the probe": rows}
    nulls = [] if rows["above_chance"].any() else verdict_sentences(rows, "layers against chance")
    for baseline, label in ((WORDS, f"a {WORDS}"), (UNTRAINED, f"an {UNTRAINED} model")):
        if len(lead := rows_of(tables, "advantages", baseline=baseline, **key).dropna()):
            rival = curves[label] = where(tables["baseline_probes"], baseline=baseline, **key)
            place = " at its last layer" if baseline == UNTRAINED else ""
            name = f"{label} ({rival['accuracy'].iloc[-1]:.0%}{place})"
            ahead = lead.loc[lead["band_low"] > 0, "layer"]
            if ahead.empty:
                if len(behind := lead.loc[lead["band_high"] < 0, "layer"]):
                    nulls.append(f"It is significantly worse than {label} {at_layers(behind)}.")
                nulls += verdict_sentences(lead, f"layers against {label}")
            clauses.append(where_it_holds(f"significantly better than {name}", ahead))
    if clauses:
        yield f"It is {', and '.join(clauses)}."
    yield from nulls
    if below := [label for label, own in curves.items() if (own["band_high"] < own["chance"]).any()]:
        yield (
            f"Accuracy is significantly below chance for {listed(below)}, so these scores cannot be trusted: rows that "
            "belong together may lie in different groups. Check the column group."
        )
