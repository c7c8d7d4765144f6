"""95% intervals and paired tests for items that come in clusters.

They cover the draw of the items. They say nothing about how a result varies between training runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
from jaxtyping import Float, Shaped
from scipy import stats

from pragmaprobe.analysis.jackknife import Jackknife, cluster_sums, jackknife

LEVEL = 0.95
ALPHA = 0.05
FEWEST_FOR_SKEW = 6
"""The skewness of fewer clusters is noise."""
FLIPS = 20_000
_UPPER = (1 + LEVEL) / 2
_STEPS = 60
"""The exact test counts in sixtieths, which hold the credit for a tie among up to six options."""


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval. `low` and `high` are NaN where the data support no interval."""

    value: float
    low: float
    high: float


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


def mean_interval(
    values: Float[np.ndarray, "item"],
    clusters: Shaped[np.ndarray, "item"],
    bounds: tuple[float, float] = (-np.inf, np.inf),
) -> Estimate:
    """The mean, with Student's interval from a jackknife over clusters. Pass differences for a paired interval.

    It reaches further on the side of a long tail. On a scale with `bounds` it stays within them, and leaves room for
    a share of clusters at either bound that a sample of this size could have missed.
    """
    spread = jackknife(values, clusters)
    if spread.count < 2 or np.isnan(spread.mean):
        return Estimate(spread.mean, np.nan, np.nan)
    below, above = reaches(spread)
    low, high = spread.mean - below * spread.error, spread.mean + above * spread.error
    if np.isfinite(bounds).all():
        missed = 1 - (1 - _UPPER) ** (1 / spread.effective_count)
        low = min(low, spread.mean - missed * (spread.mean - bounds[0]))
        high = max(high, spread.mean + missed * (bounds[1] - spread.mean))
    return Estimate(spread.mean, *np.clip([low, high], *bounds).tolist())


def proportion_interval(
    hits: Shaped[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"], trials: int | None = None
) -> Estimate:
    """Wilson's interval on the effective number of items, which clustering can lower but never raise.

    Few or unequal clusters lower that number further, as in Korn and Graubard (1998). Where each item is the mean of
    several tries, `trials` counts them all, and is the most that the number can be.
    """
    spread = jackknife(hits, clusters)
    share, z = spread.mean, stats.norm.ppf(_UPPER)
    if spread.count < 2:
        return Estimate(share, np.nan, np.nan)
    size = spread.effective_count
    if 0 < share < 1:
        independent = share * (1 - share) / (len(hits) - 1)
        size = len(hits) / max(spread.error**2 / independent, len(hits) / (trials or len(hits)))
    size *= (stats.t.ppf(_UPPER, len(hits) - 1) / stats.t.ppf(_UPPER, spread.freedom)) ** 2
    return Estimate(share, *map(float, wilson(share, size, z)))


def wilson(share: np.ndarray | float, size: np.ndarray | float, z: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
    """The two ends of Wilson's score interval for a proportion."""
    centre = (share + z**2 / (2 * size)) / (1 + z**2 / size)
    half = z * np.sqrt(share * (1 - share) / size + z**2 / (4 * size**2)) / (1 + z**2 / size)
    return np.clip(centre - half, 0, share), np.clip(centre + half, share, 1)


def proportion_difference(differences: Float[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"]) -> Estimate:
    """The paired interval for a change in a proportion, from each item's change."""
    return mean_interval(differences, clusters, bounds=(-1, 1))


def sign_flip_p(differences: Shaped[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"]) -> float:
    """The exact two-sided p-value when each cluster's difference in right answers is as likely to have either sign.

    With one item in each cluster and differences of -1, 0 or 1, this is McNemar's exact test.
    """
    totals = np.rint(_STEPS * cluster_sums(differences, clusters)).astype(int)
    totals //= max(np.gcd.reduce(totals), 1)
    chances = np.ones(1)
    for size in np.sort(np.abs(totals[totals != 0])):
        chances = (np.pad(chances, (0, size)) + np.pad(chances, (size, 0))) / 2
    outcomes = 2 * np.arange(len(chances)) - (len(chances) - 1)
    return min(float(chances[np.abs(outcomes) >= abs(totals.sum())].sum()), 1.0)


def paired_p(differences: Float[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"], seed: int = 0) -> float:
    """The two-sided p-value of the sign-flip test, for differences on any scale.

    It is exact for right answers, and for few clusters. Otherwise the flips are sampled.
    """
    steps = _STEPS * differences
    if np.abs(differences).max() <= 1 and np.allclose(steps, np.rint(steps), rtol=1e-9, atol=0):
        return sign_flip_p(differences, clusters)
    totals = cluster_sums(differences, clusters)
    totals = totals[totals != 0]
    observed = abs(totals.sum()) - 1e-12 * np.abs(totals).sum()
    if 2 ** len(totals) <= FLIPS:
        return float(np.mean(np.abs(np.array(list(product((-1, 1), repeat=len(totals)))) @ totals) >= observed))
    generator = np.random.default_rng([seed, 5])
    flipped = [(2 * generator.integers(2, size=len(totals)) - 1) @ totals for _ in range(FLIPS - 1)]
    return float(np.mean(np.abs([totals.sum(), *flipped]) >= observed))


def holm(p_values: Sequence[float]) -> Float[np.ndarray, "test"]:
    """Adjust for the number of tests, holding the chance of any false positive at the nominal level."""
    order = np.argsort(p_values)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.asarray(p_values)[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1)


def reaches(spread: Jackknife) -> tuple[float, float]:
    """The standard errors below and above the mean: Student's, or Hall's (1992) for skewed data where that is more."""
    student = float(stats.t.ppf(_UPPER, spread.freedom))
    skew = abs(spread.skewness)
    if spread.effective_count < FEWEST_FOR_SKEW or skew < 1e-6:
        return student, student
    # The cube root is steep near zero, where a little more skew would multiply the reach.
    longer = np.clip(3 / skew * (1 - np.cbrt(1 - skew * (student + skew / 6))), student, 2 * student)
    return (student, longer) if spread.skewness > 0 else (longer, student)
