"""How far tuning moved the hidden states."""

import numpy as np
from jaxtyping import Float, Shaped

from pragmaprobe.analysis.intervals import Estimate, mean_interval
from pragmaprobe.data.mapped import layer_of, pieces


def item_shifts(
    base: Float[np.ndarray, "item layer width"], tuned: Float[np.ndarray, "item layer width"]
) -> Float[np.ndarray, "item layer"]:
    """|tuned - base| / |base|. A large shift shows that the states moved, not that they moved towards anything."""
    shifts = np.zeros(base.shape[:2])
    for layer in range(base.shape[1]):
        for rows in pieces(len(base), base.shape[2]):
            before, after = layer_of(base[rows], layer).astype(np.float64), layer_of(tuned[rows], layer)
            moved, size = np.linalg.norm(after - before, axis=-1), np.linalg.norm(before, axis=-1)
            # A padding token's embedding can be the zero vector, and stays it.
            shifts[rows, layer] = np.where(moved > 0, moved / np.where(size > 0, size, np.nan), 0)
    return shifts


def relative_shift(
    base: Float[np.ndarray, "item layer width"],
    tuned: Float[np.ndarray, "item layer width"],
    clusters: Shaped[np.ndarray, "item"],
) -> list[Estimate]:
    """Per layer, the mean of the items' shifts."""
    return [mean_interval(shifts, clusters, bounds=(0, np.inf)) for shifts in item_shifts(base, tuned).T]
