"""How well a measure of each row agrees with people's ratings, and how well any measure could."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Float, Int
from scipy import stats
from scipy.spatial.distance import pdist, squareform

from pragmaprobe.analysis.design import Codes, without_factors
from pragmaprobe.analysis.inputs import Column
from pragmaprobe.analysis.probing import Score
from pragmaprobe.analysis.resampling import Curve, Resamples, ratio, resample
from pragmaprobe.analysis.rounding import FLOAT32, varying
from pragmaprobe.analysis.spaces import Layer

FEWEST_ROWS = 5
SPLITS = 200
_ALMOST_ONE = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class Rated:
    """The rows that have a rating. All measures of them share one bootstrap over items, and so can be paired."""

    rows: Int[np.ndarray, "row"]
    ratings: Float[np.ndarray, "row"]
    resamples: Resamples

    @classmethod
    def of(cls, ratings: np.ndarray, units: Mapping[str, Codes], seed: int, most: int | None = None) -> "Rated | None":
        """None if too few rows are rated. Of more than `most`, a random sample is taken."""
        rows = np.flatnonzero(~np.isnan(ratings))
        if len(rows) < FEWEST_ROWS:
            return None
        if most and len(rows) > most:
            rows = np.sort(np.random.default_rng([seed, 6]).choice(rows, most, replace=False))
        design = without_factors({unit: codes[rows] for unit, codes in units.items()})
        return cls(rows, ratings[rows], resample(design, seed))

    @property
    def groups(self) -> Codes:
        return self.resamples.design.groups

    def correlation(self, values: Float[np.ndarray, "item column"], *, ranks: bool = False) -> Curve:
        """Pearson's for each column, or with `ranks` Spearman's. It is NaN where a side is constant."""
        sides = values[self.rows].astype(float), self.ratings[:, None]
        one, other = (_standard(stats.rankdata(side, axis=0) * _differ(side) if ranks else side) for side in sides)
        terms = one, other, one**2, other**2, one * other
        curve = self.resamples.curve(_pearson(*map(self.resamples.sums, terms)))
        # A bootstrap of few or skewed items understates the error. A jackknife does less so.
        least = np.fmax(_jackknife_error(terms, self.groups), (len(self.rows) - 3) ** -0.5)
        return widened(curve, np.fmax(ratio(least, _fisher(curve).error), 1))

    def similarity(self, layer: Layer) -> Float[np.ndarray, "sample"]:
        """Spearman's correlation of two rows' distance with the gap between their ratings, in each resample.

        Pairs within an item are left out: they are alike in words, and made to differ in rating.
        """
        layer = layer[self.rows]
        if not varying(layer).any():
            return np.full(len(self.resamples), np.nan)
        distances, (gaps, *sums_of_gaps) = self._ranked(pdist(layer)), self._gaps
        own, squares, products = (self._pair_mean(each) for each in (distances, distances**2, distances * gaps))
        return _pearson(own, sums_of_gaps[0], squares, sums_of_gaps[1], products)

    @cached_property
    def _apart(self) -> np.ndarray:
        return pdist(self.groups[:, None]) > 0

    @cached_property
    def _weights(self) -> tuple[Float[np.ndarray, "sample row"], Float[np.ndarray, "sample"]]:
        """Each row's, and the total of the pairs that count."""
        weights = self.resamples.sums(np.eye(len(self.rows)))
        return weights, np.vecdot(weights @ squareform(self._apart), weights)

    @cached_property
    def _gaps(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        gaps = self._ranked(pdist(self.ratings[:, None]).round(12))
        return gaps, self._pair_mean(gaps), self._pair_mean(gaps**2)

    def _ranked(self, distances: np.ndarray) -> np.ndarray:
        ranks = np.zeros(len(distances))
        if self._apart.any():
            ranks[self._apart] = _standard(stats.rankdata(distances[self._apart])[:, None])[:, 0]
        return ranks

    def _pair_mean(self, pairs: np.ndarray) -> np.ndarray:
        weights, total = self._weights
        return ratio(np.vecdot(weights @ squareform(pairs), weights), total)


def widened(curve: Curve, factor: np.ndarray | float) -> Curve:
    """A correlation whose resamples stray so many times as far, on Fisher's scale."""
    scaled = _fisher(curve)
    return replace(curve, draws=np.tanh(scaled.value + factor * (scaled.draws - scaled.value)))


def bounded(curve: Curve) -> Score:
    """A correlation's interval and band, which Fisher's scale keeps between -1 and 1."""
    scaled = _fisher(curve)
    return Score(curve.value, *np.tanh([*scaled.interval(), *scaled.interval(simultaneous=True)]))


def p_value(curve: Curve, *, is_difference: bool = False) -> np.ndarray:
    """Two-sided, for a correlation of zero, or for no difference between two."""
    curve = curve if is_difference else _fisher(curve)
    errors = np.where(curve.value == 0, 0, ratio(np.abs(curve.value), np.maximum(curve.error, 1e-12)))
    return 2 * stats.t.sf(errors, min(curve.freedoms, default=np.nan))


def reliability(rows: Column, participants: Column | None, responses: np.ndarray, seed: int) -> float:
    """Of the rows' mean responses: the mean correlation of two random halves, stepped up by Spearman and Brown.

    The halves are halves of the participants, or without them of each row's responses. NaN with too few of either.
    """
    codes, generator, found = pd.factorize(np.asarray(rows))[0], np.random.default_rng([seed, 7]), []
    people = None if participants is None else pd.factorize(np.asarray(participants))[0]
    # A mean that is repeated on each participant's row is no set of responses.
    if np.sum(pd.Series(responses).groupby(codes).nunique() > 1) < FEWEST_ROWS:
        return np.nan
    for _ in range(SPLITS):
        if people is None:
            halves = np.argsort(np.argsort(codes + generator.random(len(codes)))) % 2
        else:
            halves = generator.permutation(people.max() + 1)[people] % 2
        sums, counts = (np.bincount(2 * codes + halves, own, 2 * codes.max() + 2) for own in (responses, None))
        means = ratio(sums, counts).reshape(-1, 2)
        if len(means := means[~np.isnan(means).any(1)]) >= FEWEST_ROWS and np.ptp(means, axis=0).all():
            found.append(np.corrcoef(means.T)[0, 1])
    half = max(float(np.mean(found)), 0) if found else np.nan
    return 2 * half / (1 + half)


def _standard(values: np.ndarray) -> np.ndarray:
    """A column that differs only by rounding is all zeros."""
    return np.nan_to_num(ratio(values - values.mean(0), values.std(0) * _differ(values)))


def _differ(values: np.ndarray) -> np.ndarray:
    return np.ptp(values, axis=0) > FLOAT32 * np.abs(values).max(0)


def _pearson(
    one: np.ndarray, other: np.ndarray, squares: np.ndarray, other_squares: np.ndarray, products: np.ndarray
) -> np.ndarray:
    spread = np.sqrt(np.maximum((squares - one**2) * (other_squares - other**2), 0))
    return np.clip(ratio(products - one * other, spread), -1, 1)


def _jackknife_error(terms: Sequence[np.ndarray], groups: Codes) -> np.ndarray:
    """On Fisher's scale, from the correlation without each group in turn."""
    sizes = np.bincount(groups)[:, None]
    sums = (pd.DataFrame(term).groupby(groups).sum().to_numpy() for term in terms)
    without = _pearson(*(ratio(own.sum(0) - own, len(groups) - sizes) for own in sums))
    return np.sqrt((len(sizes) - 1) * np.arctanh(np.clip(without, -_ALMOST_ONE, _ALMOST_ONE)).var(0))


def _fisher(curve: Curve) -> Curve:
    value, draws = (np.arctanh(np.clip(each, -_ALMOST_ONE, _ALMOST_ONE)) for each in (curve.value, curve.draws))
    return Curve(value, draws, curve.freedoms)
