"""The statistics that the studies use, for your own numbers and states. Intervals are at 95%.

Items are paired by position. `groups` marks those that depend on each other, such as the versions of one sentence.
"""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Any, get_args

import numpy as np
import pandas as pd

from pragmaprobe.analysis import inputs, intervals, permutation, probing, similarity, splits
from pragmaprobe.analysis.classifiers import classifier
from pragmaprobe.analysis.correlation import FEWEST_ROWS, Rated, bounded, reliability
from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.geometry import coordinates, geometry
from pragmaprobe.analysis.inputs import Column, StatesLike
from pragmaprobe.analysis.intervals import Estimate
from pragmaprobe.analysis.probes import KINDS, Kind
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.similarity import Metric
from pragmaprobe.analysis.spaces import SPACES, Layer, Layers, Space, project
from pragmaprobe.data.mapped import layer_of
from pragmaprobe.data.states import States
from pragmaprobe.data.stimuli import UNITS, StimulusSet
from pragmaprobe.errors import PragmaprobeError

__all__ = [
    "Estimate",
    "centroid_distances",
    "cka",
    "correlation",
    "correlation_difference",
    "folds",
    "holm",
    "mean_interval",
    "noise_ceiling",
    "paired_difference",
    "paired_test",
    "permutation_null",
    "probe_accuracy",
    "proportion_interval",
    "rsa",
]

_MOST_RSA_ITEMS = 5000
_UNBOUNDED = (-np.inf, np.inf)


def mean_interval(
    values: Column, groups: Column | None = None, *, bounds: tuple[float, float] = _UNBOUNDED
) -> Estimate:
    """Estimate a mean. `bounds` are the ends of the values' scale, such as (1, 7) for ratings."""
    checked = _within(bounds, "values", values)
    return intervals.mean_interval(checked, inputs.clusters(groups, values=values), bounds)


def proportion_interval(hits: Column, groups: Column | None = None) -> Estimate:
    """Estimate a proportion, such as an accuracy, from a 1 or 0 for each item. A tie may count in between."""
    return intervals.proportion_interval(_within((0, 1), "hits", hits), inputs.clusters(groups, hits=hits))


def paired_difference(
    first: Column, second: Column, groups: Column | None = None, *, bounds: tuple[float, float] | None = None
) -> Estimate:
    """Estimate the mean of `first - second`, for two measurements of the same items.

    `bounds` are the ends of their scale. Where every value is 0 or 1, those are the default.
    """
    one, other = _within(bounds or _UNBOUNDED, "first", first), _within(bounds or _UNBOUNDED, "second", second)
    clusters = inputs.clusters(groups, first=first, second=second)
    low, high = bounds or ((0, 1) if np.isin([one, other], (0, 1)).all() else _UNBOUNDED)
    return intervals.mean_interval(one - other, clusters, (low - high, high - low))


def paired_test(first: Column, second: Column, groups: Column | None = None, *, seed: int = 0) -> float:
    """Test whether two measurements of the same items differ, and give the two-sided p-value.

    It flips the signs of whole groups' differences. For right and wrong answers with no groups, it is McNemar's test.
    """
    one, other = inputs.numbers("first", first), inputs.numbers("second", second)
    clusters = inputs.clusters(groups, first=first, second=second)
    return intervals.paired_p(one - other, clusters, seed)


def correlation(
    values: Column, ratings: Column, groups: Column | None = None, *, ranks: bool = False, seed: int = 0
) -> Estimate:
    """Correlate any measure of each item with people's ratings: by Pearson, or with `ranks` by Spearman."""
    rated = _rated(ratings, groups, seed, values=values)
    found = bounded(rated.correlation(inputs.numbers("values", values)[:, None], ranks=ranks))
    return Estimate(found.value.item(), found.low.item(), found.high.item())


def correlation_difference(
    first: Column, second: Column, ratings: Column, groups: Column | None = None, *, ranks: bool = False, seed: int = 0
) -> Estimate:
    """Estimate the first measure's correlation with the ratings less the second's, in one paired bootstrap."""
    rated = _rated(ratings, groups, seed, first=first, second=second)
    sides = inputs.numbers("first", first), inputs.numbers("second", second)
    one, other = (rated.correlation(side[:, None], ranks=ranks) for side in sides)
    return Estimate(*(each.item() for each in ((one - other).value, *(one - other).interval())))


def noise_ceiling(responses: Column, items: Column, participants: Column | None = None, *, seed: int = 0) -> float:
    """Estimate the highest correlation that a measure could expect with the items' mean responses.

    Each entry is one response. The ceiling is the root of the split-half reliability, after Spearman and Brown's step.
    """
    values, people = inputs.numbers("responses", responses), None
    if participants is not None:
        people = inputs.clusters(participants, responses=responses)
    return float(np.sqrt(reliability(inputs.clusters(items, responses=responses), people, values, seed)))


def holm(p_values: Column) -> np.ndarray:
    """Correct p-values for the number of tests, by Holm's method. They keep their order."""
    return intervals.holm(_within((0, 1), "p_values", p_values).tolist())


def cka(first: StatesLike, second: StatesLike, *, standardise: bool = False) -> float | pd.Series:
    """Measure how alike two sets of states for the same items are, by debiased linear CKA.

    It gives a number for two arrays of [item, width], and otherwise a Series by layer.
    """
    return _by_layer("cka", first, second, lambda one, other: similarity.cka(one, other, scale=standardise))


def rsa(
    first: StatesLike, second: StatesLike, *, metric: Metric | tuple[Metric, Metric] = "correlation"
) -> float | pd.Series:
    """Measure how alike two sets of states order the pairs of items, by Spearman's correlation of their distances.

    Each side may have its own `metric`. A `precomputed` side is a square matrix of dissimilarities.
    """
    metrics = (metric, metric) if isinstance(metric, str) else metric
    if len(metrics) != 2:
        raise PragmaprobeError("metric must be one name, or a pair of names for first and second.")

    def correlation(*layers: Layer) -> float:
        return similarity.rsa(*map(_dissimilarities, ("first", "second"), layers, metrics))

    return _by_layer("rsa", first, second, correlation)


def centroid_distances(
    states: StatesLike,
    labels: Labels | StimulusSet | Column,
    groups: Column | None = None,
    *,
    factors: Sequence[str] = (),
    space: Space = "full",
    seed: int = 0,
) -> pd.DataFrame:
    """Measure how far apart each factor's levels lie at each layer, as `crossover` does.

    Noise inflates `distance`. `cross_validated` is a squared distance that is 0 on average where there is no effect.
    """
    values, layers, design = _labelled_states(states, labels, groups, factors)
    found = geometry(values, project(values), _one_of(SPACES, "space", space), resample(design, seed))
    tables = [
        pd.DataFrame({"layer": layers, "factor": name, **separation.columns()})
        for name, separation in found.separations.items()
    ]
    return pd.concat(tables, ignore_index=True).rename(columns={"low": "relative_low", "high": "relative_high"})


def permutation_null(
    states: StatesLike,
    labels: Labels | StimulusSet | Column,
    groups: Column | None = None,
    *,
    factors: Sequence[str] = (),
    space: Space = "full",
    seed: int = 0,
) -> pd.DataFrame:
    """Test each factor's centroid distance against shuffled labels, as `crossover` does, corrected across layers.

    The test's columns are NaN for a factor whose labels mostly cannot move without breaking the groups.
    """
    values, layers, design = _labelled_states(states, labels, groups, factors)
    space, projection, tables = _one_of(SPACES, "space", space), project(values), []
    for factor in design.factors:
        cells = permutation.permuted_cells(design, factor, seed)
        found = permutation.null(coordinates(values, projection, space), design, factor, cells)
        test: dict[str, Any] = {"null_mean": found.mean, "threshold": found.threshold, "p": found.p}
        if not permutation.has_power(cells):
            test = dict.fromkeys(test, np.nan)
        tables.append(pd.DataFrame({"layer": layers, "factor": factor.name, "distance": found.distance, **test}))
    return pd.concat(tables, ignore_index=True)


def folds(
    labels: Labels | StimulusSet | Column,
    groups: Column | None = None,
    *,
    factors: Sequence[str] = (),
    split: str | None = None,
    seed: int = 0,
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Give the training and test rows of each fold that `probe` uses, ready for scikit-learn's `cv=`.

    `split` is as in that study's tables. The default is that of its finding: `frame` if possible, or else `group`.
    """
    design, _ = inputs.labelled(inputs.label_table(labels, groups), factors)
    return [(fold.train, fold.test) for fold in _split(design, split, seed)[1]]


def probe_accuracy(
    states: StatesLike,
    labels: Labels | StimulusSet | Column,
    groups: Column | None = None,
    *,
    factors: Sequence[str] = (),
    probe: Kind | Any = "linear",
    split: str | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Cross-validate a probe for each factor at each layer, as `probe` does on one split.

    `probe` is `linear`, `mass_mean`, or a scikit-learn classifier or pipeline, which stays unfitted.
    """
    chosen = probe if isinstance(probe, str) and probe in KINDS else classifier(probe)
    values, layers, design = _labelled_states(states, labels, groups, factors)
    split, own = _split(design, split, seed)
    read = [factor for factor in design.factors if split in splits.splits(design, factor, seed)]
    tested = probing.cross_validate(chosen, values, [(factor.codes, own) for factor in read], design.cells, seed=seed)
    tables = []
    for factor, each in zip(read, tested, strict=True):
        score = asdict(probing.accuracy(each.hits(values), resample(design, seed)))
        keys = {"split": split, "layer": layers, "factor": factor.name}
        tables.append(pd.DataFrame({**keys, "accuracy": score.pop("value"), **score, "chance": 1 / len(factor.levels)}))
    return pd.concat(tables, ignore_index=True)


def _within(bounds: tuple[float, float], name: str, column: Column) -> np.ndarray:
    values = inputs.numbers(name, column)
    if len(outside := np.flatnonzero((values < bounds[0]) | (values > bounds[1]))):
        raise PragmaprobeError(
            f"{name} must lie between {bounds[0]:g} and {bounds[1]:g}, and is {values[outside[0]]:g} at index "
            f"{outside[0]}."
        )
    return values


def _one_of(known: Sequence[str], name: str, given: Any) -> Any:
    if given not in known:
        raise PragmaprobeError(f"{name} must be one of {', '.join(map(repr, known))}, and not {given!r}.")
    return given


def _labelled_states(
    states: StatesLike, labels: Labels | StimulusSet | Column, groups: Column | None, factors: Sequence[str]
) -> tuple[Layers, tuple[int, ...], Design]:
    design, stimuli = inputs.labelled(inputs.label_table(labels, groups), factors)
    values, layers = inputs.layered("The states", states, len(design))
    if stimuli is None:
        return values, layers, inputs.with_repeats_grouped(design, values)
    inputs.require_texts(states, stimuli.texts)
    return values, layers, design


def _split(design: Design, split: str | None, seed: int) -> tuple[str, list[splits.Fold]]:
    for unit in ("group", split):
        if unit in UNITS and (why := splits.obstacle(design, unit)):
            raise PragmaprobeError(f"There is no split by {unit}, as {why}.")
    found = {name: own for factor in design.factors for name, own in splits.splits(design, factor, seed).items()}
    name = _one_of(list(found), "split", split or splits.strictest(design))
    return name, found[name]


def _by_layer(
    name: str, first: StatesLike, second: StatesLike, measure: Callable[[Layer, Layer], float]
) -> float | pd.Series:
    """An array of [item, width] is set against each layer of the other side."""
    one, layers = inputs.layered("The first states", first)
    other, other_layers = inputs.layered("The second states", second)
    inputs.require_aligned(
        first=first if isinstance(first, pd.DataFrame) else one,
        second=second if isinstance(second, pd.DataFrame) else other,
    )
    if isinstance(second, States):
        inputs.require_texts(first, second.texts, "the second states")
    flat, other_flat = (not isinstance(each, States) and np.ndim(each) == 2 for each in (first, second))
    if flat and other_flat:
        return measure(one[:, 0], other[:, 0])
    if not flat and not other_flat and layers != other_layers:
        raise PragmaprobeError(
            f"first has the layers {layers} and second has {other_layers}. Pass the same layers, or one layer of "
            "either as an array of [item, width]."
        )
    shown = other_layers if flat else layers
    found = [
        measure(layer_of(one, 0 if flat else index), layer_of(other, 0 if other_flat else index))
        for index in range(len(shown))
    ]
    return pd.Series(found, pd.Index(shown, name="layer"), name=name)


def _dissimilarities(name: str, layer: Layer, metric: Metric) -> np.ndarray:
    _one_of(get_args(Metric), "metric", metric)
    if len(layer) > _MOST_RSA_ITEMS:
        raise PragmaprobeError(f"RSA takes at most {_MOST_RSA_ITEMS:,} items, as it ranks all pairs; pass a sample.")
    if metric == "precomputed" and (len(layer) != layer.shape[1] or not np.allclose(layer, layer.T, atol=1e-6)):
        raise PragmaprobeError(f"{name} is precomputed, so it must be a symmetric matrix of [item, item].")
    distances = similarity.dissimilarities(layer, metric)
    if np.isnan(distances).any():
        raise PragmaprobeError(f"{name} has a constant row, which has no {metric} distance; use the metric euclidean.")
    return distances


def _rated(ratings: Column, groups: Column | None, seed: int, **columns: Column) -> Rated:
    units = {"group": inputs.clusters(groups, **columns, ratings=ratings)}
    if not (rated := Rated.of(inputs.numbers("ratings", ratings), units, seed)):
        raise PragmaprobeError(f"A correlation needs at least {FEWEST_ROWS} items.")
    return rated
