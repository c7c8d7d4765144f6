"""How far a mean moves when one cluster at a time is left out."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped


@dataclass(frozen=True)
class Jackknife:
    """With clusters of one size, `error` and `freedom` are those of Student's t on the clusters' means."""

    mean: float
    count: int
    effective_count: float
    """The number of equal clusters that would be as precise (Kish). One huge cluster among small ones gives 1."""
    error: float = np.nan
    freedom: float = np.nan
    skewness: float = np.nan
    """Of the mean, and so that of the clusters over the root of their number."""


def cluster_sums(values: Shaped[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"]) -> np.ndarray:
    return np.bincount(np.unique(clusters, return_inverse=True)[1], weights=values)


def jackknife(values: Shaped[np.ndarray, "item"], clusters: Shaped[np.ndarray, "item"]) -> Jackknife:
    mean, sizes = float(np.mean(values, dtype=np.float64)), np.unique(clusters, return_counts=True)[1]
    if len(sizes) < 2:
        return Jackknife(mean, len(sizes), len(sizes))
    moves = cluster_sums(values - mean, clusters) / (len(values) - sizes)
    excess, freedom = calibration(sizes)
    squares = np.sum(moves**2)
    skewness = np.sum(moves**3) / squares**1.5 if squares > (1e-12 * mean) ** 2 else 0.0
    return Jackknife(mean, len(sizes), effective_count(sizes), np.sqrt(squares / excess), freedom, skewness)


def effective_count(sizes: Shaped[np.ndarray, "cluster"]) -> float:
    return float(sizes.sum() ** 2 / np.sum(sizes**2))


def calibration(sizes: Float[np.ndarray, "cluster"]) -> tuple[float, float]:
    """By what factor the summed squared moves overstate the variance, and Satterthwaite's degrees of freedom.

    Both are for the worst case, in which all of a cluster's items fare alike.
    """
    shares = sizes / sizes.sum()
    odds, squares = (shares / (1 - shares)) ** 2, np.sum(shares**2)
    # The moves of clusters g and h have the covariance sqrt(odds[g] odds[h]) ([g == h] + own[g] + own[h]).
    own = squares / 2 - shares
    trace = odds @ (1 + 2 * own)
    trace_of_square = odds**2 @ (1 + 4 * own) + 2 * odds.sum() * (odds @ own**2) + 2 * (odds @ own) ** 2
    return float(trace / squares), float(np.clip(trace**2 / trace_of_square, 1, len(sizes) - 1))
