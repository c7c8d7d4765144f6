"""Set measures of each row against people's ratings."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.correlation import Rated, bounded, p_value, reliability
from pragmaprobe.analysis.design import Codes
from pragmaprobe.data.ratings import mean_ratings
from pragmaprobe.data.stimuli import StimulusSet

Subject = tuple[str, str]
"""A model, and its prompt format."""


def rating_table(stimuli: StimulusSet, seed: int) -> pd.DataFrame:
    """How many rows each rating has, and the highest correlation that its noise allows."""
    found = []
    for name in stimuli.ratings:
        given = [(row, *one) for row, each in enumerate(stimuli.stimuli) for one in each.responses[name]]
        rows, people, responses = zip(*given, strict=True) if given else ((), (), ())
        steadiness = reliability(rows, people if all(people) else None, np.array(responses), seed) if given else np.nan
        rated = int(np.sum(~np.isnan(mean_ratings(stimuli, name))))
        counts = {"rated": rated, "unrated": len(stimuli) - rated, "responses": len(given)}
        found.append({"rating": name, **counts, "reliability": steadiness, "ceiling": np.sqrt(steadiness)})
    return pd.DataFrame(found)


def correlations(
    values: Mapping[Subject, np.ndarray], ratings: np.ndarray, units: Mapping[str, Codes], seed: int
) -> Iterator[tuple[Subject, dict[str, Any]]]:
    """Each subject's, on the rows that have both a value and a rating."""
    for subject, own in values.items():
        if rated := Rated.of(np.where(np.isnan(own), np.nan, ratings), units, seed):
            pearson, spearman = (rated.correlation(own[:, None], ranks=ranks) for ranks in (False, True))
            linear, ranked = bounded(pearson), bounded(spearman)
            numbers = {"pearson": linear.value, "low": linear.low, "high": linear.high, "p": p_value(pearson)}
            numbers |= {"spearman": ranked.value, "spearman_low": ranked.low, "spearman_high": ranked.high}
            yield subject, _counts(rated) | {name: float(value[0]) for name, value in numbers.items()}


def correlation_contrasts(
    values: Mapping[Subject, np.ndarray], ratings: np.ndarray, units: Mapping[str, Codes], seed: int
) -> Iterator[tuple[Subject, dict[str, Any]]]:
    """Each subject's Pearson correlation less each earlier one's, on the rows that both have, in one bootstrap."""
    for (against, earlier), (subject, later) in combinations(values.items(), 2):
        if rated := Rated.of(np.where(np.isnan(earlier + later), np.nan, ratings), units, seed):
            own, other = (rated.correlation(each[:, None]) for each in (later, earlier))
            change = own - other
            low, high = change.interval()
            numbers = {"pearson": own.value, "against_pearson": other.value, "difference": change.value}
            numbers |= {"low": low, "high": high, "p": p_value(change, is_difference=True)}
            names = {"against": against[0], "against_format": against[1]}
            yield subject, names | _counts(rated) | {name: float(value[0]) for name, value in numbers.items()}


def _counts(rated: Rated) -> dict[str, Any]:
    return {"rows": len(rated.rows), "groups": int(rated.groups.max()) + 1}
