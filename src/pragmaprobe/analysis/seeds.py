"""Intervals that cover the draw of the items and of the training seeds together.

The seeds' variance is added to the items' with Student's t, as drawing two or three seeds again would understate it.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped
from scipy import stats

from pragmaprobe.analysis.intervals import ALPHA, Estimate
from pragmaprobe.analysis.jackknife import calibration, effective_count
from pragmaprobe.analysis.power import FOR_POWER
from pragmaprobe.analysis.probing import Score
from pragmaprobe.analysis.resampling import RESAMPLES, ROUNDING, Curve

Runs = Sequence[Curve]
"""One condition's change from the base, in each of its runs. The base itself has none."""
_HEADROOM = 3
"""How many times the largest variance that the seeds show in any cell another cell may be given."""


def widened_by_seeds(change: Estimate, sides: Sequence[Float[np.ndarray, "seed"]]) -> Estimate:
    """Widen an interval over items, for a mean over seeds or the difference of two such means (Banerjee 1961).

    `sides` hold each seed's own mean.
    """
    added = sum(
        stats.t.ppf(1 - ALPHA / 2, len(means) - 1) ** 2 * means.var(ddof=1) / len(means)
        for means in sides
        if len(means) > 1
    )
    if not added > ROUNDING:
        return change
    below, above = (np.sqrt((end - change.value) ** 2 + added) for end in (change.low, change.high))
    return Estimate(change.value, change.value - below, change.value + above)


def resampled_means(values: Float[np.ndarray, "item column"], clusters: Shaped[np.ndarray, "item"], seed: int) -> Curve:
    """Each column's mean, in the sample and in resamples of whole clusters. Equal clusters get equal resamples."""
    _, codes, sizes = np.unique(clusters, return_inverse=True, return_counts=True)
    if (peers := effective_count(sizes)) < 3:
        return Curve(values.mean(0), np.empty((0, 0, values.shape[1])), ())
    sums = np.stack([np.bincount(codes, column) for column in values.T], axis=1)
    weights = np.random.default_rng([seed, 6]).gamma((peers - 2) / peers, size=(RESAMPLES, len(sizes)))
    return Curve(values.mean(0), (weights @ sums / (weights @ sizes)[:, None])[None], (calibration(sizes)[1],))


@dataclass(frozen=True, eq=False)
class JointChange:
    score: Score
    detectable: np.ndarray


def joint_change(first: Runs, second: Runs, alpha: float, floor: float, inflation: float = 1) -> JointChange:
    """The first condition's mean less the second's, in each cell. The band covers all cells, but for `alpha`.

    `floor` is the least standard error, and `inflation` multiplies the items' variance.
    """
    change = _mean(first) - _mean(second) if second else _mean(first)
    of_items = inflation * (change.error**2 + floor**2)
    own, pooled, freedom = _seed_variances(first, second, floor)

    def half(reach: np.ndarray, alpha: float) -> np.ndarray:
        student = np.maximum(stats.t.ppf(1 - alpha / 2, freedom), reach)
        return np.sqrt(reach**2 * of_items + np.maximum(reach**2 * own, student**2 * pooled))

    alone, together = half(change.reach(), ALPHA), half(change.reach(simultaneous=True, alpha=alpha), alpha)
    ends = (change.value + sign * each for each in (alone, together) for sign in (-1, 1))
    return JointChange(Score(change.value, *ends), together + FOR_POWER * np.sqrt(of_items + np.maximum(own, pooled)))


def _seed_variances(first: Runs, second: Runs, floor: float) -> tuple[np.ndarray, np.ndarray, float]:
    """The seeds' variance in each cell, from that cell alone and from all the cells; and its degrees of freedom.

    It is what the runs differ by beyond the luck of the items, which their shared resamples show. Among hundreds of
    cells, two seeds agree closely in some by chance, so each cell also gets the cells' mean ratio of the two. In that
    mean the large ratios weigh the most, as seeds may differ at a few layers only. A condition with one run is taken
    to vary as the other does.
    """
    several, nothing = [runs for runs in (first, second) if len(runs) > 1], np.zeros_like(first[0].value)
    seen, by_luck = [], nothing
    for runs in several:
        has_single_rival = min(len(first), len(second)) == 1
        weight, centre = (1 / len(runs) + has_single_rival) / (len(runs) - 1), _mean(runs)
        strays = [run - centre for run in runs]
        seen.append(weight * np.nan_to_num(sum(stray.value**2 for stray in strays)))
        by_luck = by_luck + weight * np.nan_to_num(sum(stray.error**2 for stray in strays))
    varies, by_luck = sum(seen, by_luck) > floor**2, by_luck + floor**2
    shares = np.array([np.sum(own / by_luck) for own in seen])
    if not shares.any():
        return nothing, nothing, 1
    ratios = sum(seen) / by_luck
    # Luck is not taken off the plain mean, or two seeds that happen to agree would pass for seeds that cannot differ.
    pooled = max(np.average(ratios, weights=ratios) - 1, ratios.sum() / max(varies.sum(), 1))
    # Welch's, so that a condition whose seeds vary more borrows no certainty from the other.
    freedom = shares.sum() ** 2 / np.sum(shares**2 / [len(runs) - 1 for runs in several])
    # The ratio of a cell with little luck would give a cell with much a spread far beyond any that the seeds show.
    ceiling = _HEADROOM * np.max(sum(seen))
    return np.maximum(ratios - 1, 0) * by_luck, np.minimum(pooled * by_luck, ceiling) * varies, float(freedom)


def _mean(runs: Runs) -> Curve:
    return Curve(np.mean([run.value for run in runs], 0), np.mean([run.draws for run in runs], 0), runs[0].freedoms)
