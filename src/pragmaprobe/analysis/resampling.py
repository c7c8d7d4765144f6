"""A bootstrap over whole groups, tasks and frames, and the intervals and bands that it gives.

A resample gives each group a random positive weight. Unlike drawing with replacement, this never empties a cell. Where
units cross, as tasks and frames do, each kind is resampled by itself. Each counts the rows' own noise, so that is
resampled too, and taken off the sum of their variances (Cameron, Gelbach and Miller 2011).
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import sparse, stats

from pragmaprobe.analysis.design import Codes, Design, nested
from pragmaprobe.analysis.intervals import ALPHA
from pragmaprobe.analysis.jackknife import calibration, effective_count
from pragmaprobe.data.mapped import PIECE, pieces

RESAMPLES = 1000
"""For one kind of unit. Crossed kinds get half as many each."""
FEWEST = {"group": 3, "task": 5, "frame": 5}
"""How many of a unit every cell needs for that unit to be resampled. Unequal ones count for fewer."""
ROUNDING = 1e-9

ByLayer = Float[np.ndarray, "layer"]


@dataclass(frozen=True, eq=False)
class Curve:
    """A statistic at each layer, in the sample and in each resample. It is NaN where it is undefined."""

    value: ByLayer
    draws: Float[np.ndarray, "source resample layer"]
    """With crossed units, the last source is their overlap."""
    freedoms: tuple[float, ...]

    def __sub__(self, other: "Curve") -> "Curve":
        """The paired difference of two curves from the same resamples."""
        return Curve(_difference(self.value, other.value), _difference(self.draws, other.draws), self.freedoms)

    def __mul__(self, scale: np.ndarray) -> "Curve":
        return Curve(self.value * scale, self.draws * scale, self.freedoms)

    def __truediv__(self, scale: ByLayer) -> "Curve":
        return Curve(ratio(self.value, scale), ratio(self.draws, scale), self.freedoms)

    def at(self, layers: np.ndarray) -> "Curve":
        return Curve(self.value[layers], self.draws[..., layers], self.freedoms)

    @cached_property
    def error(self) -> ByLayer:
        if not self.freedoms:
            return np.full_like(self.value, np.nan)
        # By chance the overlap can outweigh a source, but no source can take variance away.
        return np.sqrt(np.maximum(self._variances.sum(0), self._variances.max(0)))

    @cached_property
    def scores(self) -> Float[np.ndarray, "resample layer"]:
        """How the resamples stray from their mean, all sources together, in standard errors."""
        draws = self.draws[: max(len(self.draws) - 1, 1)].sum(0)
        spread = np.where(self.error > ROUNDING * np.abs(self.value), draws.std(0, ddof=1), 0)
        return np.nan_to_num(ratio(draws - draws.mean(0), spread))

    def reach(self, *, simultaneous: bool = False, alpha: float = ALPHA) -> ByLayer:
        """How many standard errors a 95% interval extends: for each layer alone, or for all of them at once."""
        if not self.freedoms:
            return self.error
        share = 1 - alpha / 2
        if simultaneous and (varying := self.scores.any(0).sum()):
            largest = np.quantile(np.abs(self.scores).max(1), 1 - alpha)
            # Skewed resamples must not widen the band past Bonferroni's, which holds for any correlation.
            share = np.clip(stats.norm.cdf(largest), share, 1 - (1 - share) / varying)
        # With ten tasks, the error is itself uncertain. These are Satterthwaite's degrees of freedom.
        freedom = ratio(self.error**4, (1 / np.array(self.freedoms)) @ self._variances**2)
        return stats.t.ppf(share, np.fmax(freedom, min(self.freedoms)))

    def interval(self, *, simultaneous: bool = False) -> tuple[ByLayer, ByLayer]:
        half = self.reach(simultaneous=simultaneous) * self.error
        return self.value - half, self.value + half

    @cached_property
    def _variances(self) -> Float[np.ndarray, "source layer"]:
        variances = self.draws.var(1, ddof=1)
        if len(variances) > 1:
            variances[-1] *= 2 - len(variances)
        return variances


@dataclass(frozen=True, eq=False)
class Resamples:
    """Sample 0 is the data itself. The sources' resamples follow it in turn: each unit's, and then their overlap's."""

    design: Design
    units: tuple[str, ...]
    """What is resampled. A unit that lies inside another goes with it, and is not listed."""
    sources: tuple[tuple[Codes, Float[np.ndarray, "unit resample"]], ...]
    freedoms: tuple[float, ...]

    def __len__(self) -> int:
        return 1 + sum(draws.shape[1] for _, draws in self.sources)

    @cached_property
    def shared(self) -> list[Codes]:
        """For each atom, the units that make rows depend on each other: those resampled, and any group across them."""
        return [codes[self._firsts] for codes in self._shared_by_rows]

    @cached_property
    def cells(self) -> Codes:
        """Of each atom. An atom is the rows that are alike in their cell and units, and so in their weights."""
        return self.design.cells[self._firsts]

    @cached_property
    def sizes(self) -> Float[np.ndarray, "atom 1"]:
        return self.pooled(np.ones((len(self.design), 1)))

    def pooled(self, values: Float[np.ndarray, "item column"]) -> Float[np.ndarray, "atom column"]:
        """Each atom's sum."""
        if len(self._firsts) == len(values):
            return values
        return sparse.csr_array((np.ones(len(values)), (self._atoms, np.arange(len(values))))) @ values

    def weights(self, atoms: np.ndarray | slice) -> Float[np.ndarray, "sample atom"]:
        """Those of each of an atom's rows. In every sample, a cell's rows weigh 1 together."""
        return (self._weigh(atoms) if self._all is None else self._all[atoms]).T

    def sums(self, values: Float[np.ndarray, "item column"], by_cell: np.ndarray | None = None) -> np.ndarray:
        """Each sample's sum of the cells' means, each times its entry of `by_cell`. By default, the rows' mean."""
        factors = (self.design.cell_sizes / len(self.design) if by_cell is None else by_cell)[self.cells, None]
        values = self.pooled(values)
        parts = (self.weights(own) @ (values[own] * factors[own]) for own in pieces(len(values), len(self)))
        return sum(parts, np.zeros(()))

    def curve(self, samples: Float[np.ndarray, "sample layer"]) -> Curve:
        shape = len(self.freedoms), (len(samples) - 1) // max(len(self.freedoms), 1), samples.shape[1]
        return Curve(samples[0], samples[1:].reshape(shape), self.freedoms)

    def item_mean(self, values: Float[np.ndarray, "item layer"]) -> Curve:
        return self.curve(self.sums(values))

    def cell_mean(self, values: Float[np.ndarray, "item layer"]) -> Curve:
        """Weigh all cells alike. Cells whose values are NaN are left out."""
        known = ~np.isnan(values[:, :1])
        sums = self.sums(np.hstack([np.where(known, values, 0), known]), np.ones(len(self.design.cell_sizes)))
        return self.curve(sums[:, :-1] / sums[:, -1:])

    @cached_property
    def _shared_by_rows(self) -> list[Codes]:
        units, groups = [self.design.units[unit] for unit in self.units], self.design.groups
        return units if any(nested(groups, codes) for codes in units) else [*units, groups]

    @cached_property
    def _atoms(self) -> Codes:
        return pd.MultiIndex.from_arrays([self.design.cells, *self._shared_by_rows]).factorize()[0]

    @cached_property
    def _firsts(self) -> np.ndarray:
        return np.unique(self._atoms, return_index=True)[1]

    def _drawn(self, atoms: np.ndarray | slice) -> Float[np.ndarray, "atom sample"]:
        rows = self._firsts[atoms]
        return np.hstack([np.ones((len(rows), 1)), *(draws[codes[rows]] for codes, draws in self.sources)])

    def _weigh(self, atoms: np.ndarray | slice) -> Float[np.ndarray, "atom sample"]:
        drawn = self._drawn(atoms)
        return np.divide(drawn, self._totals[self.cells[atoms]], out=drawn)

    @cached_property
    def _totals(self) -> Float[np.ndarray, "cell sample"]:
        members = np.eye(len(self.design.cell_sizes))[self.cells] * self.sizes
        return sum((members[own].T @ self._drawn(own) for own in pieces(len(members), len(self))), np.zeros(()))

    @cached_property
    def _all(self) -> Float[np.ndarray, "atom sample"] | None:
        """The weights of a large design are never all in memory."""
        return self._weigh(slice(None)) if len(self.cells) * len(self) <= 2 * PIECE else None


@lru_cache(maxsize=1)
def resample(design: Design, seed: int = 0, count: int = RESAMPLES) -> Resamples:
    """A design with too few groups gets no resamples, and so no intervals."""
    units = resampled_units(design)
    kinds = [design.units[unit] for unit in units]
    if len(kinds) > 1:
        kinds.append(np.unique(kinds, axis=1, return_inverse=True)[1].ravel())
        count //= 2
    generator = np.random.default_rng([seed, 0])
    sources, freedoms = [], []
    for codes in kinds:
        sizes = design.sizes_in_cells(codes)
        counts = np.array([effective_count(own) for own in sizes])
        in_cells = np.array([calibration(own)[1] for own in sizes])
        peers = np.full(codes.max() + 1, max(effective_count(np.bincount(codes)), counts.min()))
        if nested(codes, design.cells):
            peers[codes] = counts[design.cells]
            freedoms.append(float(np.sum(1 / counts) ** 2 / np.sum(1 / (counts**2 * in_cells))))
        else:
            freedoms.append(float(in_cells.min()))
        draws = np.empty((len(peers), count), dtype=np.float32)
        for own in (draws.T[piece] for piece in pieces(count, len(peers))):
            # With this shape, the variance of a weighted mean is the usual unbiased estimate, however few the units.
            own[:] = generator.gamma((peers - 2) / peers, size=own.shape)
        sources.append((codes, draws))
    return Resamples(design, units, tuple(sources), tuple(freedoms))


def resampled_units(design: Design) -> tuple[str, ...]:
    units = [unit for unit in design.units if has_enough(design, unit)] if has_enough(design, "group") else []
    for unit in reversed(units.copy()):
        if any(nested(design.units[unit], design.units[other]) for other in units if other != unit):
            units.remove(unit)
    return tuple(units)


def has_enough(design: Design, unit: str) -> bool:
    return unit in design.units and round(fewest_in_a_cell(design, unit)) >= FEWEST[unit]


def fewest_in_a_cell(design: Design, unit: str) -> float:
    """The effective number of groups, tasks or frames in the cell that is worst off."""
    return min(map(effective_count, design.sizes_in_cells(design.units[unit])))


def ratio(numerator: np.ndarray, denominator: np.ndarray | np.floating) -> np.ndarray:
    """NaN, with no warning, where there is nothing to divide by."""
    return numerator / np.where(denominator > 0, denominator, np.nan)


def _difference(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where neither side varies, a difference in the last digits would pass for a certain one."""
    return np.where(np.isclose(first, second, rtol=ROUNDING, atol=0), 0, first - second)
