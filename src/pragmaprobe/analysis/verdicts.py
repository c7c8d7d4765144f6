"""The rules by which a result is significant. The crossover's is in `crossing`, a judge's in `judge_rule`."""

from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.effects import FEWEST_SHUFFLES
from pragmaprobe.analysis.intervals import ALPHA, Estimate, holm

SMALLEST_EFFECT = 1e-3
"""An edit's effect under this is not significant: where nothing else varies, rounding would pass the test."""


def significant_after_holm(tests: pd.DataFrame, family: Any = None) -> pd.DataFrame:
    """Add `p_holm` and `reliable` to a table with a column `p`. Each `family` is corrected by itself."""
    known = tests["p"].dropna()
    adjusted = known.groupby(lambda _: 0) if family is None else tests.loc[known.index].groupby(family)["p"]
    return tests.assign(p_holm=adjusted.transform(holm)).assign(reliable=lambda table: table["p_holm"] < ALPHA)


def band_excludes_zero(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The rule for a change by layer, whose band covers all the layers at once."""
    return (low > 0) | (high < 0)


def holds_across_seeds(contrasts: pd.DataFrame) -> pd.Series:
    """A method's effect must be significant over the items, and also over the seeds if there are several."""
    return contrasts["reliable"] & ~((contrasts["seed_low"] <= 0) & (contrasts["seed_high"] >= 0))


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


def with_verdicts(claims: pd.DataFrame, shuffles: int) -> pd.DataFrame:
    """Name each row's verdict. `shuffles` is the run's number, for stored rows that do not hold their own."""
    counts = claims.reindex(columns=["shuffles"])["shuffles"].fillna(shuffles).astype(int)
    reliable = claims["reliable"] & (claims["p_rank"] <= ALPHA)
    verdicts = np.select([reliable, counts < FEWEST_SHUFFLES], ["effect", "inconclusive"], "no effect shown")
    return claims.assign(shuffles=counts, reliable=reliable, verdict=verdicts)
