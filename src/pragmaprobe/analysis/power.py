"""The smallest effect that a test has an 80% chance to detect: from a run's intervals, or before there is a run."""

from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np
import pandas as pd
from scipy import stats

from pragmaprobe.analysis.intervals import ALPHA

POWER = 0.8
CHANGED = 0.25
"""The share of answers on which two models are taken to differ, before any has answered."""
FOR_POWER = float(stats.norm.ppf(POWER))
"""The standard errors by which a true effect must lie beyond the test's threshold."""

Numbers = TypeVar("Numbers", np.ndarray, pd.Series)


def standard_error(low: Numbers, high: Numbers) -> Numbers:
    """Of a normal estimate with this 95% interval. With few groups that is more than the true one, as it should be."""
    return (high - low) / (2 * stats.norm.ppf(1 - ALPHA / 2))


def errors_needed(tests: Any) -> Any:
    """The standard errors that an effect needs to be found, among so many tests that are corrected together."""
    return stats.norm.ppf(1 - ALPHA / (2 * np.asarray(tests, dtype=float))) + FOR_POWER


def fewest_changes(groups: Any, tests: Any) -> Any:
    """The least change in a share that an exact test finds, even if every group that changes does so in one way."""
    return errors_needed(tests) ** 2 / groups


def items_needed(size: float, tests: int) -> int:
    """For a paired t test of an effect of so many standard deviations, by Guenther's (1981) approximation."""
    needed = errors_needed(max(tests, 1))
    return int(np.ceil((needed / size) ** 2 + (needed - FOR_POWER) ** 2 / 2))


def planned_accuracy(groups: Mapping[str, float], tests: int, shared_training: float = 1) -> pd.DataFrame:
    """For a dry run, by data set: the smallest change in an accuracy, if each group counts as one item."""
    counts, tests = np.array(list(groups.values())), max(tests, 1)
    size = np.maximum(errors_needed(tests) * np.sqrt(shared_training * CHANGED / counts), fewest_changes(counts, tests))
    return _planned(groups, tests, size, f"accuracy (0 to 1), if {CHANGED:.0%} of the answers change")


def planned_difference(groups: Mapping[str, float], tests: int, measure: str) -> pd.DataFrame:
    """As `planned_accuracy`, for a measure whose spread is not known yet: in standard deviations over the groups."""
    counts, tests = np.array(list(groups.values())), max(tests, 1)
    student = sum(stats.t.ppf(share, counts - 1) for share in (1 - ALPHA / (2 * tests), POWER))
    return _planned(groups, tests, student / np.sqrt(counts), f"standard deviations of {measure}")


def _planned(groups: Mapping[str, float], tests: int, size: np.ndarray, unit: str) -> pd.DataFrame:
    counts = [round(count) for count in groups.values()]
    return pd.DataFrame(
        {"dataset": list(groups), "groups": counts, "tests": tests, "detectable": size.round(3), "unit": unit}
    )
