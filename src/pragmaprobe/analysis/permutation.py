"""How large a factor's distance gets when its labels mean nothing."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pragmaprobe.analysis.design import Design, Factor
from pragmaprobe.analysis.gram import squared_distances
from pragmaprobe.analysis.intervals import LEVEL
from pragmaprobe.analysis.resampling import RESAMPLES, ByLayer, ratio
from pragmaprobe.analysis.spaces import Layer, variances
from pragmaprobe.data.mapped import pieces

_TIE = 1e-6


@dataclass(frozen=True, eq=False)
class Null:
    """A factor's distance beside those of shuffled labels.

    It tests these very sentences: a difference between the wordings of two levels counts as an effect.
    """

    distance: ByLayer
    """With the true labels."""
    mean: ByLayer
    threshold: ByLayer
    """In 95% of the permutations, the distance stays under this at every layer."""
    p: ByLayer
    """Corrected across layers."""


def permuted_cells(design: Design, factor: Factor, seed: int, count: int = RESAMPLES) -> Int[np.ndarray, "sample item"]:
    """Each row's cell: in the sample, and then in each permutation of the factor's labels.

    Labels move within a group and the other factors' levels, and a group's rows of one cell move together. Groups
    with one label throughout trade labels whole, with groups that are alike in the other factors.
    """
    generator = np.random.default_rng([seed, 1])
    step = int(np.prod(design.shape[design.factors.index(factor) + 1 :]))
    others = design.cells - step * factor.codes
    rows = pd.DataFrame({"group": design.groups, "level": factor.codes, "others": others})
    uniform = (rows.groupby("group")["level"].transform("nunique") == 1).to_numpy()
    levels = np.empty((count, len(design)), dtype=np.int8)
    if not uniform.all():
        blocks = rows[~uniform].drop_duplicates()
        traded = _shuffled(blocks["level"], blocks.groupby(["group", "others"]).ngroup(), generator, count)
        levels[:, ~uniform] = traded[:, rows[~uniform].groupby(list(rows), sort=False).ngroup()]
    if uniform.any():
        groups = rows[uniform].groupby("group")
        alike = groups["others"].agg(lambda cells: tuple(sorted(cells))).factorize()[0]
        levels[:, uniform] = _shuffled(groups["level"].first(), alike, generator, count)[:, groups.ngroup()]
    return np.vstack([design.cells.astype(np.int8), others.astype(np.int8) + step * levels])


def has_power(cells: Int[np.ndarray, "sample item"]) -> bool:
    """Whether most rows ever change their label. The rest keep their effect in every permutation."""
    return bool((cells != cells[0]).any(0).mean() >= 0.5)


def null(layers: Iterable[Layer], design: Design, factor: Factor, cells: Int[np.ndarray, "sample item"]) -> Null:
    """Westfall and Young's correction: compare each layer with the permutations' largest standard score of any.

    The layers are centred.
    """
    # The first level is the origin, and so needs no product.
    centroids = design.centroids(factor) / design.cell_sizes
    from_first = centroids[1:] - centroids[0]
    block_sizes = pd.crosstab(design.groups, design.cells).to_numpy()
    # Rows that take another label take its weight in their group too, so that a group's own effect still cancels.
    scales = np.where(block_sizes[design.groups] > 0, block_sizes[design.groups], np.nan)
    scales = np.nan_to_num(scales / block_sizes[design.groups, design.cells, None], nan=1)
    rows, found = np.arange(len(design)), []

    @lru_cache(maxsize=1)
    def weigh(start: int, stop: int) -> Float[np.ndarray, "sample level item"]:
        own = cells[start:stop]
        return np.ascontiguousarray((from_first.T[own] * scales[rows, own][..., None]).transpose(0, 2, 1))

    for layer in layers:
        # Only the rows' inner products matter, and a wide layer has fewer rows than dimensions.
        gram = layer @ layer.T if layer.shape[1] > len(layer) else None
        distances = np.zeros(len(cells))
        for own in pieces(len(cells), len(from_first) * len(layer) // 4):
            weights = weigh(own.start, own.stop)
            left = (weights.reshape(-1, len(layer)) @ (layer if gram is None else gram)).reshape(*weights.shape[:2], -1)
            products = np.pad(left @ (left if gram is None else weights).transpose(0, 2, 1), [(0, 0), (1, 0), (1, 0)])
            distances[own] = np.sqrt(np.maximum(squared_distances(products), 0)).mean(1)
        found.append(np.where(distances > _TIE * np.sqrt(variances(layer).sum()), distances, 0))
    samples = np.transpose(found)
    mean, spread = samples.mean(0), samples.std(0)
    scores = np.nan_to_num(ratio(samples - mean, np.where(spread > _TIE * mean, spread, 0)), nan=-np.inf)
    largest = scores.max(1)
    critical = max(np.quantile(largest, LEVEL, method="higher"), 0)
    p = np.mean(largest[:, None] >= scores[0] - _TIE, axis=0)
    return Null(samples[0], samples[1:].mean(0), mean + critical * spread, p)


def _shuffled(values: pd.Series, strata: pd.Series, generator: np.random.Generator, count: int) -> np.ndarray:
    order = np.argsort(np.asarray(strata), kind="stable")
    shuffled = np.empty((count, len(order)), dtype=np.int8)
    for own in (shuffled[piece] for piece in pieces(count, len(order))):
        own[:, order] = np.asarray(values)[np.argsort(np.asarray(strata) + generator.random(own.shape), axis=1)]
    return shuffled
