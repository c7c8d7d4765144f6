"""Sums of the inner products of rows, for each two cells and each resample, at a cost that is linear in the rows.

A row here is an atom of the resamples.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise

import numpy as np
from jaxtyping import Bool, Float, Int

from pragmaprobe.analysis.design import Codes
from pragmaprobe.analysis.resampling import Resamples
from pragmaprobe.analysis.spaces import Layer
from pragmaprobe.data.mapped import pieces

Products = Float[np.ndarray, "sample cell cell"]
Rows = Int[np.ndarray, "row"]
Weigh = Callable[[Rows], Float[np.ndarray, "sample row"]]
LARGEST_GRAM = 1024
SLAB = 128


@dataclass(frozen=True)
class Slab:
    """Some rows, and which pairs of them count. With no mask, all do."""

    rows: Rows
    mask: Bool[np.ndarray, "row row"] | None = None
    sign: int = 1


def dependent_slabs(resamples: Resamples) -> list[Slab]:
    """With their signs, these count once each pair that shares a group, or a task or frame that is resampled."""
    units = resamples.shared
    if len(resamples.cells) <= LARGEST_GRAM:
        return [
            Slab(np.arange(len(resamples.cells)), np.logical_or.reduce([codes[:, None] == codes for codes in units]))
        ]
    return [
        slab
        for size in range(1, len(units) + 1)
        for shared in combinations(units, size)
        for slab in _slabs(np.unique(shared, axis=1, return_inverse=True)[1].ravel(), (-1) ** (size + 1))
    ]


def products(resamples: Resamples, layer: Layer, slabs: list[Slab] | None, weigh: Weigh | None = None) -> Products:
    """Over the slabs' pairs, or else over all. The layer is pooled."""
    total, weigh, cells = np.zeros(()), weigh or resamples.weights, range(len(resamples.design.cell_sizes))
    for slab in slabs or [Slab(np.arange(len(layer)))]:
        members = [np.flatnonzero(resamples.cells[slab.rows] == cell) for cell in cells]
        by_gram = slab.mask is not None or len(slab.rows) <= min(layer.shape[1], LARGEST_GRAM)
        total = total + slab.sign * (_by_gram if by_gram else _by_sums)(slab, members, weigh, layer)
    return total


def squared_distances(products: Float[np.ndarray, "sample point point"]) -> Float[np.ndarray, "sample pair"]:
    """Between each two points, in the order of `itertools.combinations`, from their inner products."""
    first, second = np.triu_indices(products.shape[1], 1)
    squares = np.diagonal(products, axis1=1, axis2=2)
    return squares[:, first] + squares[:, second] - 2 * products[:, first, second]


def _by_gram(slab: Slab, members: list[Rows], weigh: Weigh, layer: Layer) -> Products:
    order = np.concatenate(members)
    values, weights = layer[slab.rows[order]], weigh(slab.rows[order])
    gram = values @ values.T if slab.mask is None else values @ values.T * slab.mask[np.ix_(order, order)]
    ends = np.cumsum([0, *map(len, members)])
    in_cell = np.repeat(np.eye(len(members)), np.diff(ends), axis=0)
    found = np.zeros((len(weights), len(members), len(members)))
    for cell, (start, stop) in enumerate(pairwise(ends)):
        spread = (gram[start:, start:stop] @ weights.T[start:stop]) * weights.T[start:]
        found[:, cell, cell:] = found[:, cell:, cell] = spread.T @ in_cell[start:, cell:]
    return found


def _by_sums(slab: Slab, members: list[Rows], weigh: Weigh, layer: Layer) -> Products:
    count = len(weigh(slab.rows[:0]))
    sums = np.zeros((count, len(members), layer.shape[1]))
    for cell, own in enumerate(members):
        for rows in (slab.rows[own[piece]] for piece in pieces(len(own), count)):
            sums[:, cell] += weigh(rows) @ layer[rows]
    return sums @ sums.transpose(0, 2, 1)


def _slabs(blocks: Codes, sign: int) -> Iterator[Slab]:
    """A large block is a slab by itself. Small ones go together, with a mask that keeps them apart."""
    order, ends = np.argsort(blocks, kind="stable"), np.cumsum(np.bincount(blocks)).tolist()
    cuts = [0]
    for start, end in pairwise([0, *ends]):
        if end - cuts[-1] > SLAB and start > cuts[-1]:
            cuts.append(start)
    for rows in np.split(order, cuts[1:]):
        own = blocks[rows]
        yield Slab(rows, None if own[0] == own[-1] else own[:, None] == own, sign)
