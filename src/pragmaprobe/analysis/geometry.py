"""How far apart the levels of each factor lie, at each layer."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from pragmaprobe.analysis.gram import Products, Slab, Weigh, dependent_slabs, products, squared_distances
from pragmaprobe.analysis.resampling import ByLayer, Curve, Resamples, ratio
from pragmaprobe.analysis.spaces import Layer, Layers, Projection, Space, centred, standardised, variances
from pragmaprobe.data.mapped import layer_of

_NEGLIGIBLE = 1e-12


@dataclass(frozen=True, eq=False)
class Separation:
    """How far apart a factor's levels lie at each layer.

    A large distance shows that the factor is prominent, not that the model uses it.
    """

    distance: Curve
    """Between the levels' centroids; with more than two levels, the mean over their pairs. Noise biases it upward."""
    relative: Curve
    """The distance over the mean distance between cells. Undefined with one factor."""
    cross_validated: Curve
    """The squared distance, from products of independent rows only. With no effect, it is 0 on average."""

    def columns(self) -> dict[str, ByLayer]:
        """The three measures and their intervals, for a table. `low` and `high` are those of `relative`."""
        low, high = np.maximum(self.relative.interval(), 0)
        distance_low, distance_high = np.maximum(self.distance.interval(), 0)
        cv_low, cv_high = self.cross_validated.interval()
        return {
            **{"distance": self.distance.value, "relative": self.relative.value, "low": low, "high": high},
            **{"distance_low": distance_low, "distance_high": distance_high},
            **{"cross_validated": self.cross_validated.value, "cv_low": cv_low, "cv_high": cv_high},
        }


@dataclass(frozen=True, eq=False)
class Geometry:
    """The distances in one space. Pairs of cells are in the order of `itertools.combinations`."""

    separations: Mapping[str, Separation]
    variance: ByLayer
    cell_distance: Float[np.ndarray, "layer pair"]
    cell_relative: Float[np.ndarray, "layer 3 pair"]
    """The value, and its interval's two ends."""

    def lead(self, measure: str) -> Curve:
        """The second factor's measure less the first's: intent - form."""
        first, second, *_ = self.separations.values()
        return getattr(second, measure) - getattr(first, measure)

    @property
    def gap(self) -> Curve:
        """The cross-validated lead, as a share of the space's variance so that all layers fit on one axis."""
        return self.lead("cross_validated") / self.variance


def coordinates(states: Layers, projection: Projection, space: Space) -> Iterator[Layer]:
    """Each layer in the given space, centred."""
    for index in range(states.shape[1]):
        if space == "pca":
            yield projection.scores[:, index, :2]
        else:
            yield (centred if space == "full" else standardised)(layer_of(states, index))


def geometry(states: Layers, projection: Projection, space: Space, resamples: Resamples) -> Geometry:
    """Measure the distances between centroids, in the sample and in each resample."""
    design, dependent = resamples.design, dependent_slabs(resamples)
    pairs = 1 - products(resamples, resamples.sizes, dependent)
    pairs[pairs < _NEGLIGIBLE] = 0
    measures: dict[str, list[list[np.ndarray]]] = {factor.name: [] for factor in design.factors}
    totals, cell_distances, cell_relatives = [], [], []
    for index, layer in enumerate(coordinates(states, projection, space)):
        variance = variances(layer).sum()
        if space == "pca":
            plain, shared = _in_refitted_planes(projection.scores[:, index], resamples, dependent)
        else:
            pooled = resamples.pooled(layer)
            plain, shared = (products(resamples, pooled, slabs) for slabs in (None, dependent))
        scale = _scale_ratios(layer, resamples) if space == "standardised" and variance > 0 else 1.0
        between = np.sqrt(_squared(plain, variance))
        divisor = between.mean(1) if len(design.factors) > 1 else np.full(len(between), np.nan)
        independent = ratio(plain - shared, pairs)
        for factor in design.factors:
            levels = design.centroids(factor)
            distance = np.sqrt(_squared(levels @ plain @ levels.T, variance)).mean(1)
            cross_validated = _squared(levels @ independent @ levels.T, variance).mean(1)
            # To first order. The exact quotient damps an outlier's share of the error, and covers too seldom.
            cross_validated -= cross_validated[0] * (scale - 1)
            measures[factor.name].append([distance / np.sqrt(scale), ratio(distance, divisor), cross_validated])
        relative = resamples.curve(ratio(between, divisor[:, None]))
        totals.append(variance)
        cell_distances.append(between[0])
        cell_relatives.append(np.maximum([relative.value, *relative.interval()], 0))
    separations = {
        name: Separation(*map(resamples.curve, np.transpose(found, (1, 2, 0)))) for name, found in measures.items()
    }
    return Geometry(separations, np.array(totals), np.array(cell_distances), np.array(cell_relatives))


def _scale_ratios(layer: Layer, resamples: Resamples) -> Float[np.ndarray, "sample"]:
    """Each resample's variance over the sample's. Standardising rests on it, and a few outliers can set it."""
    totals = resamples.sums(np.einsum("iw,iw->i", layer, layer)[:, None])[:, 0]
    return totals / totals[0]


def _in_refitted_planes(
    scores: Float[np.ndarray, "item component"], resamples: Resamples, dependent: list[Slab]
) -> tuple[Products, Products]:
    """Which components make the plane is itself uncertain, so each resample fits its own."""
    pooled, count = resamples.pooled(scores), scores.shape[1]
    first, second = np.tril_indices(count)
    means, moments = resamples.sums(scores), np.zeros((len(resamples), count, count))
    moments[:, first, second] = resamples.sums(scores[:, first] * scores[:, second])
    axes = np.linalg.eigh(moments - means[:, :, None] * means[:, None], "L").eigenvectors

    def along(component: int) -> Weigh:
        return lambda rows: resamples.weights(rows) * (pooled[rows] @ axes[:, :, component].T).T

    ones = np.ones((len(pooled), 1))
    plain, shared = (
        products(resamples, ones, slabs, along(-1)) + products(resamples, ones, slabs, along(-2))
        for slabs in (None, dependent)
    )
    return plain, shared


def _squared(products: Products, variance: float) -> np.ndarray:
    squared = squared_distances(products)
    return np.where(np.abs(squared) <= _NEGLIGIBLE * variance, 0, squared)
