"""The statistics of interventions. Each value is one held-out pair's, and pairs are independent."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy import stats

from pragmaprobe.analysis.design import Design, Factor
from pragmaprobe.analysis.intervals import Estimate, mean_interval, reaches
from pragmaprobe.analysis.jackknife import jackknife
from pragmaprobe.analysis.probes import fit_probe
from pragmaprobe.analysis.spaces import Layer

ByPair = Float[np.ndarray, "pair"]
ByTest = Float[np.ndarray, "test"]
FOLDS = 5
FEWEST_SHUFFLES = 19
"""With fewer, no rank among them is as rare as 5%."""
_TIE = 1 - 1e-9
_NEGLIGIBLE = 1e-12
_TRIES = 50


def contrast(design: Design, factor: Factor) -> Float[np.ndarray, "item"]:
    """The weights that take the first level's centroid from the second's."""
    return (design.contrasts(factor)[0] / design.cell_sizes)[design.cells]


def shuffled_signs(design: Design, seed: int, count: int) -> Int[np.ndarray, "shuffle item"]:
    """Swap the labels in exactly half of the groups that have the same cells. An odd one out gets 0.

    A free shuffle would keep a part of the true direction, and scaling it to unit length would bring that back whole.
    No shuffle repeats or mirrors another, so a few groups may give fewer than `count`.
    """
    generator = np.random.default_rng([seed, 2])
    kinds = pd.Series(design.cells).groupby(design.groups).agg(lambda cells: tuple(sorted(cells))).factorize()[0]
    found: list[np.ndarray] = []
    for _ in range(_TRIES * count):
        signs = np.zeros(len(kinds), dtype=int)
        for kind in np.unique(kinds):
            members = generator.permutation(np.flatnonzero(kinds == kind))
            half = len(members) // 2
            signs[members[:half]], signs[members[half : 2 * half]] = 1, -1
        if signs.any() and all(abs(signs @ other) < signs @ signs for other in found):
            found.append(signs)
        if len(found) == count:
            break
    return np.array(found).reshape(-1, len(kinds))[:, design.groups]


def mean_of(values: ByPair) -> Estimate:
    return mean_interval(values, np.arange(len(values)))


def share_of(parts: ByPair, wholes: ByPair) -> Estimate:
    """The ratio of the means, with Fieller's interval; none if the whole may be 0. No pair is divided by its own.

    Like a mean's interval, it reaches further on the side of a long tail.
    """
    part, whole = parts.mean(), wholes.mean()
    covariance = np.cov(parts, wholes) / len(parts)

    def end(errors: float, side: int) -> float:
        noise = covariance * errors**2
        square, cross = whole**2 - noise[1, 1], part * whole - noise[0, 1]
        if square <= 0:
            return np.nan
        return (cross + side * np.sqrt(max(cross**2 - square * (part**2 - noise[0, 0]), 0))) / square

    below, above = reaches(jackknife(linearised(parts, wholes), np.arange(len(parts))))
    low, high = end(below, -1), end(above, 1)
    return Estimate(part / whole, *((low, high) if np.isfinite([low, high]).all() else (np.nan, np.nan)))


def linearised(parts: ByPair, wholes: ByPair) -> ByPair:
    """Values whose mean is the ratio of the means, and whose interval is the delta method's."""
    share = parts.mean() / wholes.mean()
    return share + (parts - share * wholes) / wholes.mean()


def slopes(strengths: Float[np.ndarray, "strength"], changes: Float[np.ndarray, "strength pair"]) -> ByPair:
    """Each pair's least-squares line, which also has the point of no edit and no change."""
    centred = strengths - strengths.sum() / (len(strengths) + 1)
    return centred @ changes / (centred @ strengths)


def beyond_shuffles(effects: Sequence[Float[np.ndarray, "role pair"]]) -> tuple[ByTest, ByTest]:
    """Each test's two-sided p-value, alone and corrected for all the tests. Role 0 is true, and the rest are shuffles.

    Any direction moves all pairs somewhat alike, so an interval over pairs that excludes zero shows nothing by itself.
    A p-value here is the true effect's rank among the shuffles', which holds for tails of any weight. The correction
    is Westfall and Young's, the form of Holm's that uses the shuffles themselves.
    """
    sizes = np.array([_standardised(own) for own in effects])
    order = np.argsort(-sizes[:, 0], kind="stable")
    largest_left = np.maximum.accumulate(sizes[order[::-1]])[::-1]
    corrected = np.empty(len(sizes))
    corrected[order] = np.maximum.accumulate(np.mean(largest_left >= sizes[order, :1] * _TIE, axis=1))
    return np.mean(sizes >= sizes[:, :1] * _TIE, axis=1), corrected


def _standardised(effects: Float[np.ndarray, "role pair"]) -> Float[np.ndarray, "role"]:
    """The size of each mean effect, over its noise from the pairs and from the choice of a direction."""
    squares, noise = effects.mean(1) ** 2, effects.var(1, ddof=1) / effects.shape[1]
    between = max(np.median(squares) / stats.chi2.median(1) - np.median(noise), 0)
    return np.sqrt(squares / (noise + between + _NEGLIGIBLE))


def probe_hits(layer: Layer, design: Design, factor: Factor, seed: int) -> Bool[np.ndarray, "item"]:
    """Cross-validate a new linear probe within these groups.

    A probe fitted on the eraser's own training rows would fail by construction, and so would check nothing.
    """
    folds = (np.random.default_rng([seed, 3]).permutation(design.groups.max() + 1) % FOLDS)[design.groups]
    hits = np.zeros(len(design), dtype=bool)
    for fold in np.unique(folds):
        test = folds == fold
        probe = fit_probe("linear", layer[~test].astype(float), factor.codes[~test], design.cells[~test], 2)
        hits[test] = probe.scores(layer[test]).argmax(1) == factor.codes[test]
    return hits
