"""How well a measure of each row agrees with people's ratings, and how well any measure could."""

from collections.abc import Iterable, Mapping, Sequence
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
        sums = [self._by_group(term) for term in terms]
        least = np.fmax(_jackknife_error(sums, np.bincount(self.groups)[:, None]), (len(self.rows) - 3) ** -0.5)
        return _at_least(curve, least)

    def similarity(self, layers: Iterable[Layer]) -> Curve:
        """At each layer, Spearman's correlation of two rows' distance with the gap between their ratings.

        Pairs within an item are left out: they are alike in words, and made to differ in rating.
        """
        gaps, samples, errors = self._ranked(pdist(self.ratings[:, None]).round(12)), [], []
        of_gaps, of_squares, pairs = map(self._summed, (gaps, gaps**2, self._apart))
        for layer in (each[self.rows] for each in layers):
            distances = self._ranked(pdist(layer) * varying(layer).any())
            own, squares, products = map(self._summed, (distances, distances**2, distances * gaps))
            weighted, by_group = zip(own, of_gaps, squares, of_squares, products, strict=True)
            samples.append(_pearson(*(ratio(each, pairs[0]) for each in weighted)))
            errors.append(_jackknife_error(by_group, pairs[1], shares=2).item())
        return _at_least(self.resamples.curve(np.transpose(samples)), np.array(errors))

    @cached_property
    def _apart(self) -> np.ndarray:
        return pdist(self.groups[:, None]) > 0

    @cached_property
    def _weights(self) -> Float[np.ndarray, "sample row"]:
        return self.resamples.sums(np.eye(len(self.rows)))

    def _ranked(self, distances: np.ndarray) -> np.ndarray:
        ranks = np.zeros(len(distances))
        if self._apart.any():
            ranks[self._apart] = _standard(stats.rankdata(distances[self._apart])[:, None])[:, 0]
        return ranks

    def _summed(self, pairs: np.ndarray) -> tuple[Float[np.ndarray, "sample"], Float[np.ndarray, "group 1"]]:
        """A value of each pair: in each resample, and over the pairs that each group is in."""
        square = squareform(pairs.astype(float))
        return np.vecdot(self._weights @ square, self._weights), self._by_group(square.sum(1, keepdims=True))

    def _by_group(self, values: Float[np.ndarray, "row column"]) -> Float[np.ndarray, "group column"]:
        return pd.DataFrame(values).groupby(self.groups).sum().to_numpy()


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


def _jackknife_error(sums: Sequence[np.ndarray], sizes: np.ndarray, shares: int = 1) -> np.ndarray:
    """On Fisher's scale, from the correlation without each group in turn. A pair is in the sums of two groups."""
    without = _pearson(*(ratio(own.sum(0) / shares - own, sizes.sum() / shares - sizes) for own in sums))
    return np.sqrt((len(sizes) - 1) * np.arctanh(np.clip(without, -_ALMOST_ONE, _ALMOST_ONE)).var(0))


def _at_least(curve: Curve, error: np.ndarray) -> Curve:
    """A bootstrap of few or skewed items understates a correlation's error. A jackknife does less so."""
    return widened(curve, np.fmax(ratio(error, _fisher(curve).error), 1))


def _fisher(curve: Curve) -> Curve:
    value, draws = (np.arctanh(np.clip(each, -_ALMOST_ONE, _ALMOST_ONE)) for each in (curve.value, curve.draws))
    return Curve(value, draws, curve.freedoms)
