"""The directions that separate two meanings at one layer and token."""

import numpy as np
from jaxtyping import Float, Int

from pragmaprobe.analysis.probes import fit_probe
from pragmaprobe.analysis.spaces import Layer

Vector = Float[np.ndarray, "width"]
ByRow = Int[np.ndarray, "row"]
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
    # One scale for all dimensions, so that the penalty means the same at every layer.
    scaled = states / np.sqrt(states.astype(float).var(0).mean())
    weights = fit_probe("linear", scaled, labels, labels, 2, scale=False).weights[:, 1]
    return weights / (np.linalg.norm(weights) or 1)


def shuffled_direction(states: Layer, labels: ByRow, items: ByRow, seed: int) -> Vector:
    """The means' direction once the labels are swapped in exactly half of the items. An odd one is left out."""
    order = np.random.default_rng([seed, 7]).permutation(np.unique(items))
    half = len(order) // 2
    used, swapped = np.isin(items, order[: 2 * half]), np.isin(items, order[:half])
    return mean_direction(states[used], (labels ^ swapped)[used])
