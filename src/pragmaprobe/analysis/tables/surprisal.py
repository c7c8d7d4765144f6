"""The surprisal study's tests: of the factors, and against people."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.intervals import mean_interval
from pragmaprobe.analysis.item_effects import Pairing
from pragmaprobe.analysis.tables.people import Subject, correlation_contrasts, correlations
from pragmaprobe.analysis.verdicts import SMALLEST_EFFECT, significant_estimates
from pragmaprobe.data.tidy import WORD_MEASURES, Tables

_VIEW = ["model", "prompt_format"]
_FAMILY = [*_VIEW, "measure"]


def condition_tables(regions: pd.DataFrame, design: Design) -> Tables:
    """`regions` holds the design's rows in order, for each model and region."""
    means, effects, pairing = [], [], Pairing(design)
    for key, by_subject in _measures(regions):
        for subject, values in by_subject.items():
            named = dict(zip(_VIEW, subject, strict=True)) | key
            effects += [named | row for row in pairing.effects(values)]
            for cell, name in enumerate(design.cell_names):
                if len(rows := np.flatnonzero((design.cells == cell) & ~np.isnan(values))):
                    mean = asdict(mean_interval(values[rows], design.groups[rows]))
                    means.append(named | {"condition": name, "rows": len(rows), "mean": mean.pop("value"), **mean})
    tables = {"means": pd.DataFrame(means)} if means else {}
    if effects:
        tests = significant_estimates(pd.DataFrame(effects), _FAMILY)
        tables["effects"] = tests.assign(reliable=tests["reliable"] & (tests["difference"].abs() > SMALLEST_EFFECT))
    return tables


def rating_tables(regions: pd.DataFrame, design: Design, ratings: Mapping[str, np.ndarray], seed: int) -> Tables:
    tables = {}
    kinds = {"correlations": (correlations, _FAMILY), "correlation_contrasts": (correlation_contrasts, ["measure"])}
    for name, (test, family) in kinds.items():
        rows = [
            dict(zip(_VIEW, subject, strict=True)) | key | {"rating": rating} | row
            for key, values in _measures(regions)
            for rating, people in ratings.items()
            for subject, row in test(values, people, design.units, seed)
        ]
        if rows:
            tables[name] = significant_estimates(pd.DataFrame(rows), family)
    return tables


def _measures(regions: pd.DataFrame) -> Iterator[tuple[dict[str, Any], dict[Subject, np.ndarray]]]:
    """Each region's and measure's values, by the subjects that have any."""
    for region, rows in regions.groupby("region", sort=False):
        subjects = dict(list(rows.groupby(_VIEW, sort=False)))
        for measure in filter(regions.__contains__, WORD_MEASURES):
            values = {subject: own[measure].to_numpy(dtype=float) for subject, own in subjects.items()}
            yield {"region": region, "measure": measure}, {k: v for k, v in values.items() if not np.isnan(v).all()}
