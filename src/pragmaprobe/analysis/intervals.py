"""95% intervals and paired tests for items that come in clusters.

They cover the draw of the items. They say nothing about how a result varies between training runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int, Shaped
from scipy import stats

LEVEL = 0.95
ALPHA = 0.05


@dataclass(frozen=True)
class Estimate:
    """`low` and `high` are NaN where the data support no interval."""

    value: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def mean_interval(values: Float[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"]) -> Estimate:
    """Student's interval with a cluster-robust standard error. Pass differences for a paired interval."""
    mean = float(np.mean(values, dtype=np.float64))
    variance, count = _variance_of_mean(values, clusters)
    if count < 2:
        return Estimate(mean, np.nan, np.nan)
    half = float(stats.t.ppf((1 + LEVEL) / 2, count - 1) * np.sqrt(variance))
    return Estimate(mean, mean - half, mean + half)


def proportion_interval(
    hits: Shaped[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"], trials: int | None = None
) -> Estimate:
    """Wilson's interval on the effective number of items, which clustering can lower but never raise.

    Where each item is the mean of several tries, `trials` counts them all, and is the most that the number can be.
    """
    share = float(np.mean(hits))
    variance, count = _variance_of_mean(hits, clusters)
    if count < 2 or share in (0, 1):
        size = float(count)
    else:
        independent = share * (1 - share) / (len(hits) - 1)
        size = len(hits) / max(variance / independent, len(hits) / (trials or len(hits)))
    return Estimate(share, *map(float, wilson(share, size, stats.norm.ppf((1 + LEVEL) / 2))))


def wilson(share: np.ndarray | float, size: np.ndarray | float, z: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    centre = (share + z**2 / (2 * size)) / (1 + z**2 / size)
    half = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2)) / (1 + z**2 / size)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def proportion_difference(differences: Float[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"]) -> Estimate:
    """The paired interval for a change in a proportion, from each item's change.

    Where no cluster differs from the rest, Student's interval would have no width. The bound is then the largest
    share of such clusters that a sample of this size could have missed.
    """
    estimate = mean_interval(differences, clusters)
    half = estimate.high - estimate.value
    if half < 1e-12:
        half = 1 - ((1 - LEVEL) / 2) ** (1 / len(np.unique(clusters)))
    return Estimate(estimate.value, *np.clip([estimate.value - half, estimate.value + half], -1, 1).tolist())


def sign_flip_p(differences: Int[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"]) -> float:
    """The exact two-sided p-value when each cluster's difference is as likely to have either sign.

    With one item in each cluster and differences of -1, 0 or 1, this is McNemar's exact test.
    """
    totals = np.rint(_cluster_sums(differences, clusters)).astype(int)
    chances = np.ones(1)
    for size in np.abs(totals[totals != 0]):
        chances = (np.pad(chances, (0, 2 * size)) + np.pad(chances, (2 * size, 0))) / 2
    outcomes = np.arange(len(chances)) - len(chances) // 2
    return min(float(chances[np.abs(outcomes) >= abs(totals.sum())].sum()), 1.0)


def holm(p_values: Sequence[float]) -> Float[np.ndarray, "test"]:
    """Adjust for the number of tests, holding the chance of any false claim at the nominal level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def _cluster_sums(values: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    return np.bincount(np.unique(clusters, return_inverse=True)[1], weights=values)


def _variance_of_mean(values: np.ndarray, clusters: np.ndarray) -> tuple[float, int]:
    residuals = _cluster_sums(values - np.mean(values, dtype=np.float64), clusters)
    count = len(residuals)
    return float(count / max(count - 1, 1) * np.sum(residuals**2) / len(values) ** 2), count
