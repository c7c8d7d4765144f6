"""Main effects and interactions by item, as in a by-items analysis of variance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import combinations, product
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import stats

from pragmaprobe.analysis.design import Design, Factor
from pragmaprobe.analysis.intervals import ALPHA

MINUS, TIMES = "\N{MINUS SIGN}", "\N{MULTIPLICATION SIGN}"
FEWEST_ITEMS = 3
_STRAYS = 0.1
"""A share of the items."""


@dataclass(frozen=True, eq=False)
class Pairing:
    """Which factors vary within items, and which items have all that a paired test needs."""

    design: Design

    @cached_property
    def within(self) -> list[Factor]:
        """Any other sorts the items into lists, even if a stray few have several of its levels."""
        groups = self.design.groups
        levels = (np.bincount(np.unique([groups, factor.codes], axis=1)[0]) for factor in self.design.factors)
        return [factor for factor, own in zip(self.design.factors, levels, strict=True) if np.mean(own > 1) > _STRAYS]

    @property
    def between(self) -> list[Factor]:
        return [factor for factor in self.design.factors if factor not in self.within]

    @cached_property
    def lists(self) -> Int[np.ndarray, "cell"]:
        """Cells with the same number differ only in factors that vary within items."""
        between = [self.design.cell_levels(each) for each in self.between]
        return np.unique([0 * self.design.cell_sizes, *between], axis=1, return_inverse=True)[1].ravel()

    def cell_means(self, values: Float[np.ndarray, "item"]) -> Float[np.ndarray, "group cell"]:
        design, known = self.design, ~np.isnan(values)
        sums, counts = np.zeros((2, design.groups.max() + 1, len(design.cell_sizes)))
        np.add.at(sums, (design.groups[known], design.cells[known]), values[known])
        np.add.at(counts, (design.groups[known], design.cells[known]), 1)
        return sums / np.where(counts, counts, np.nan)

    def members(self, means: Float[np.ndarray, "group cell"]) -> Bool[np.ndarray, "list group"]:
        """The items that have just the cells of each list."""
        return np.array([(~np.isnan(means) == (self.lists == own)).all(1) for own in np.unique(self.lists)])

    @cached_property
    def incomplete(self) -> Int[np.ndarray, "group"]:
        return np.flatnonzero(~self.members(self.cell_means(np.zeros(len(self.design)))).any(0))

    def effects(self, values: Float[np.ndarray, "item"]) -> Iterator[dict[str, Any]]:
        """Each contrast's t test over items: paired, and Welch's where lists differ. Incomplete items are left out."""
        means = self.cell_means(values)
        members = self.members(means)
        sizes = members.sum(1)
        if not sizes.all():
            return
        for factors, label, weights in _contrasts(self.design):
            scores = [np.nan_to_num(means[own]) @ weights for own in members]
            yield {
                "effect": f" {TIMES} ".join(factor.name for factor in factors),
                "contrast": label,
                "paired": all(factor in self.within for factor in factors),
                "items": int(sizes.sum()),
                **_t_test(scores),
            }


def _contrasts(design: Design) -> Iterator[tuple[tuple[Factor, ...], str, Float[np.ndarray, "cell"]]]:
    """A later level less an earlier one, as a mean over the other factors. An interaction is a difference of those."""
    for order in range(1, len(design.factors) + 1):
        for factors in combinations(design.factors, order):
            for pairs in product(*(combinations(range(len(each.levels)), 2) for each in factors)):
                chosen = dict(zip(factors, pairs, strict=True))
                axes = [_weights(len(each.levels), chosen.get(each)) for each in design.factors]
                labels = [f"{each.levels[late]} {MINUS} {each.levels[early]}" for each, (early, late) in chosen.items()]
                label = labels[0] if order == 1 else f" {TIMES} ".join(f"({each})" for each in labels)
                yield factors, label, reduce(np.kron, axes)


def _weights(levels: int, pair: tuple[int, ...] | None) -> np.ndarray:
    return np.full(levels, 1 / levels) if pair is None else np.eye(levels)[pair[1]] - np.eye(levels)[pair[0]]


def _t_test(lists: list[np.ndarray]) -> dict[str, float]:
    """Of the sum of the lists' means."""
    difference = float(sum(own.mean() for own in lists))
    error = freedom = np.nan
    if min(map(len, lists)) >= FEWEST_ITEMS:
        sizes, variances = np.array([(len(own), own.var(ddof=1) / len(own)) for own in lists]).T
        # Where no item differs at all, as before the conditions part, there is nothing to divide by.
        variances = np.maximum(variances, 1e-24)
        error, freedom = np.sqrt(variances.sum()), variances.sum() ** 2 / np.sum(variances**2 / (sizes - 1))
    half, t = stats.t.ppf(1 - ALPHA / 2, freedom) * error, difference / error
    test = {"t": t, "df": freedom, "p": 2 * stats.t.sf(abs(t), freedom)}
    return {"difference": difference, "low": difference - half, "high": difference + half, **test}
