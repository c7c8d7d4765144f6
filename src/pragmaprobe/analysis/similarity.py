"""How alike two models' states are for the same rows, and which way they differ."""

import math
from itertools import combinations
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import pdist
from scipy.stats import spearmanr

from pragmaprobe.analysis.design import Factor
from pragmaprobe.analysis.resampling import Curve, Resamples, ratio
from pragmaprobe.analysis.rounding import varying
from pragmaprobe.analysis.spaces import Layer, Layers, centred, standardised, variances
from pragmaprobe.data.mapped import layers_of

Metric = Literal["correlation", "cosine", "euclidean", "precomputed"]


def cka(first: Layer, second: Layer, *, scale: bool = False) -> float:
    """Linear CKA from the unbiased HSIC (Song et al. 2012): near 0 for unrelated states, however wide they are.

    It ignores rotation, overall scale and a shared shift. It is NaN with under four rows, or where nothing varies.
    `scale` standardises each dimension first.
    """
    if len(first) < 4:
        return np.nan
    one, other = map(standardised if scale else centred, (first, second))
    sizes = np.array([_hsic(layer, layer) for layer in (one, other)])
    # Where a single row differs from the rest, the terms cancel but for rounding.
    sizes[sizes < 1e-12 * np.array([np.vdot(layer, layer) ** 2 for layer in (one, other)])] = 0
    return float(np.clip(ratio(np.array(_hsic(one, other)), np.sqrt(sizes.prod())), -1, 1))


def dissimilarities(layer: Layer, metric: Metric) -> Float[np.ndarray, "pair"]:
    """The distance between each two rows. It is 0 throughout where the rows differ only by rounding."""
    if metric == "precomputed":
        return layer[np.triu_indices(len(layer), 1)]
    return pdist(layer, metric) if varying(layer).any() else np.zeros(math.comb(len(layer), 2))


def rsa(first: Float[np.ndarray, "pair"], second: Float[np.ndarray, "pair"]) -> float:
    """Spearman's correlation of two sets of dissimilarities (Kriegeskorte et al. 2008); NaN if either is constant."""
    if len(first) < 2 or np.ptp(first) == 0 or np.ptp(second) == 0:
        return np.nan
    return float(spearmanr(first, second).statistic)


def direction_cosines(
    base: Layers, tuned: Layers, factor: Factor, resamples: Resamples
) -> dict[tuple[str, str], tuple[Curve, Curve]]:
    """For each pair of levels, two cosines with the base's direction from the first level to the second.

    One is that of the mean shift, and is positive where all rows moved towards the second level. The other is that of
    the same direction in the tuned model.
    """
    design = resamples.design
    cosines = {}
    for levels, contrast in zip(combinations(factor.levels, 2), design.contrasts(factor), strict=True):
        found = []
        for before, after in zip(layers_of(base), layers_of(tuned), strict=True):
            direction, turned = (_direction(resamples, contrast, centred(layer)) for layer in (before, after))
            shift = resamples.sums(np.subtract(after, before, dtype=np.float64))
            found.append([_cosine(shift, direction), _cosine(turned, direction)])
        of_shift, of_direction = map(resamples.curve, np.transpose(found, (1, 2, 0)))
        cosines[levels] = of_shift, of_direction
    return cosines


def _hsic(first: Layer, second: Layer) -> float:
    """Of centred layers, and but for a factor that depends on the number of rows alone."""
    count = len(first)
    if count < max(first.shape[1], second.shape[1]):
        whole = np.vdot(first @ first.T, second @ second.T)
    else:
        whole = np.sum((first.T @ second) ** 2)
    one, other = np.vecdot(first, first), np.vecdot(second, second)
    return float(whole - count / (count - 2) * one @ other + one.sum() * other.sum() / (count - 1) / (count - 2))


def _direction(resamples: Resamples, contrast: np.ndarray, layer: Layer) -> Float[np.ndarray, "sample width"]:
    """Where two levels coincide, what is left of their difference is rounding, and points nowhere."""
    direction = resamples.sums(layer, contrast)
    return direction if np.sum(direction[0] ** 2) > 1e-12 * variances(layer).sum() else np.zeros_like(direction)


def _cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return ratio(np.einsum("sw,sw->s", first, second), np.linalg.norm(first, axis=1) * np.linalg.norm(second, axis=1))
