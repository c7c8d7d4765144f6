"""The directions that separate two meanings at one layer and token."""

import numpy as np
from jaxtyping import Float

from pragmaprobe.analysis.probes import C, fit_probe
from pragmaprobe.analysis.spaces import Layer
from pragmaprobe.data.crossed import ByRow, CrossedItems

Vector = Float[np.ndarray, "width"]
SHUFFLES = 999
PENALTY = 0.025
"""Of the probe, on its mean loss over states of total variance 1. A weaker one finds directions that matter less."""
_ROUNDING = 1e-6


def mean_direction(states: Layer, labels: ByRow) -> Vector:
    """From the centroid of label 0 to that of label 1, at unit length. Zero where they differ only by rounding."""
    rows = states.astype(float)
    gap = rows[labels == 1].mean(0) - rows[labels == 0].mean(0)
    length = np.linalg.norm(gap)
    return gap / length if length > _ROUNDING * np.linalg.norm(rows, axis=1).mean() else np.zeros_like(gap)


def probe_direction(states: Layer, labels: ByRow) -> Vector:
    """The weights of a linear probe, at unit length. With equal centroids they are zero.

    The states are not standardised. Scaled back, the weights would lie along the dimensions that hardly vary.
    """
    if not mean_direction(states, labels).any():
        return np.zeros(states.shape[1])
    # One scale for all dimensions, so that the penalty means the same at every layer and for any number of rows.
    scaled = states / np.sqrt(states.astype(float).var(0).sum() * PENALTY * len(states) * C)
    weights = fit_probe("linear", scaled, labels, labels, 2, scale=False).weights[:, 1]
    return weights / (np.linalg.norm(weights) or 1)


def shuffled_direction(states: Layer, labels: ByRow, items: ByRow, seed: int) -> Vector:
    """The means' direction once the labels are swapped in exactly half of the items. An odd one is left out."""
    order = np.random.default_rng([seed, 7]).permutation(np.unique(items))
    half = len(order) // 2
    used, swapped = np.isin(items, order[: 2 * half]), np.isin(items, order[:half])
    return mean_direction(states[used], (labels ^ swapped)[used])


def rank_among_shuffles(states: Layer, slopes: Layer, crossed: CrossedItems, folds: ByRow, seed: int) -> float:
    """The one-sided p-value of the means' direction among directions that are fitted on labels swapped at random.

    Almost any direction moves all items somewhat alike, so a paired test against one shuffle says too little. Patching
    along hundreds would take too long, so all are scored to first order, from the `slopes` of each row's margin.
    """
    rows, effects = states.astype(float), np.zeros(1 + SHUFFLES)
    differences = rows[crossed.sources] - rows
    gaps = np.zeros((crossed.count, rows.shape[1]))
    np.add.at(gaps, crossed.items, differences * (1 - 2 * crossed.labels)[:, None])
    signs = np.random.default_rng([seed, 8]).choice([-1, 1], (1 + SHUFFLES, crossed.count))
    signs[0] = 1
    for fold in np.unique(folds):
        train, test = np.unique(crossed.items[folds != fold]), folds == fold
        directions = signs[:, train] @ gaps[train]
        lengths = np.maximum(np.sum(directions**2, axis=1), np.finfo(float).tiny)
        effects += np.sum((differences[test] @ directions.T) * (slopes[test] @ directions.T), axis=0) / lengths
    return float(np.mean(effects >= effects[0] - 1e-9 * abs(effects[0])))
