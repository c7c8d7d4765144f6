"""The rules by which a result is significant. The crossover's is in `crossing`, a judge's in `judge_rule`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pragmaprobe.analysis.intervals import ALPHA, Estimate, holm
from pragmaprobe.analysis.power import FOR_POWER, errors_needed, fewest_changes, standard_error

SMALLEST_EFFECT = 1e-3
"""An edit's effect under this is not significant: where nothing else varies, rounding would pass the test."""


def significant_after_holm(tests: pd.DataFrame, family: Any = None) -> pd.DataFrame:
    """Add `p_holm` and `reliable` to a table with a column `p`. Each `family` is corrected by itself."""
    known = tests["p"].dropna()
    adjusted = known.groupby(lambda _: 0) if family is None else tests.loc[known.index].groupby(family)["p"]
    return tests.assign(p_holm=adjusted.transform(holm)).assign(reliable=lambda table: table["p_holm"] < ALPHA)


def significant_shares(tests: pd.DataFrame, family: Any = None, prefix: str = "") -> pd.DataFrame:
    """As `significant_after_holm`, for changes in a share, which also get `detectable`.

    The table has the number of `groups`, and an interval whose columns start with `prefix`.
    """
    counts = _family_sizes(tests, "p", family)
    error = standard_error(tests[f"{prefix}low"], tests[f"{prefix}high"])
    detectable = np.maximum(errors_needed(counts) * error, fewest_changes(tests["groups"], counts))
    return significant_after_holm(tests, family).assign(detectable=detectable)


def significant_estimates(tests: pd.DataFrame, family: Any = None) -> pd.DataFrame:
    """As `significant_after_holm`, for estimates on any scale, which also get `detectable`."""
    error = standard_error(tests["low"], tests["high"])
    detectable = errors_needed(_family_sizes(tests, "p", family)) * error
    return significant_after_holm(tests, family).assign(detectable=detectable)


def significant_by_interval(tests: pd.DataFrame, family: Any = None, prefix: str = "") -> pd.DataFrame:
    """For differences with no exact test: an interval must exclude zero when it is widened by Bonferroni's rule."""
    value, low, high = tests["difference"], tests[f"{prefix}low"], tests[f"{prefix}high"]
    counts, freedom = _family_sizes(tests, "difference", family), np.maximum(tests["groups"] - 1, 1)
    wider = stats.t.ppf(1 - ALPHA / (2 * counts), freedom) / stats.t.ppf(1 - ALPHA / 2, freedom)
    reliable = band_excludes_zero(value - wider * (value - low), value + wider * (high - value))
    return tests.assign(reliable=reliable, detectable=wider * (high - low) / 2 + FOR_POWER * standard_error(low, high))


def _family_sizes(tests: pd.DataFrame, column: str, family: Any) -> pd.Series:
    return tests.groupby((lambda _: 0) if family is None else family)[column].transform("count").clip(lower=1)


def band_excludes_zero(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The rule for a change by layer, whose band covers all the layers at once."""
    return (low > 0) | (high < 0)


def significant_in_every_seed(changes: pd.DataFrame, sign: int) -> pd.Series:
    """By layer: whether every seed's band excludes zero, on the side of `sign`."""
    return (changes["reliable"] & (sign * changes["change"] > 0)).groupby(changes["layer"]).all()


def clearly_positive(estimate: Estimate) -> bool:
    """The rule for a separation, and for one edit's lead over another."""
    return estimate.low > 0 and estimate.value > SMALLEST_EFFECT


def outdoes_shuffles(tests: pd.DataFrame) -> pd.Series:
    """The rule for an edit: its interval excludes zero, and it lies beyond the shuffles' effects, on its own side."""
    own = (tests["low"] * tests["high"] > 0) & (tests["effect"].abs() > SMALLEST_EFFECT)
    beyond = tests["effect"] * (tests["effect"] - tests["shuffled_mean"]) > 0
    return own & beyond & (tests["p_holm"] <= ALPHA)
