"""Which rows belong to which level, cell, group, task and frame."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, product
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pragmaprobe.data.questions import plain
from pragmaprobe.data.stimuli import FACTORS, UNITS
from pragmaprobe.errors import PragmaprobeError, excerpt

MOST_ROWS = 100_000
MOST_CELLS = 64

Codes = Int[np.ndarray, "item"]
Labels: TypeAlias = pd.DataFrame | Mapping[str, Sequence[Any]]


@dataclass(frozen=True, eq=False)
class Factor:
    name: str
    levels: tuple[str, ...]
    """In alphabetical order."""
    codes: Codes


@dataclass(frozen=True, eq=False)
class Design:
    """Fully crossed factors, with at least one row in every cell. Build one with `crossed`."""

    factors: tuple[Factor, ...]
    units: Mapping[str, Codes]
    """What makes rows depend on each other: always `group`, and `task` and `frame` where they are known."""

    def __len__(self) -> int:
        return len(self.groups)

    @property
    def groups(self) -> Codes:
        return self.units["group"]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor.levels) for factor in self.factors)

    @cached_property
    def cells(self) -> Codes:
        if not self.factors:
            return np.zeros(len(self), dtype=np.intp)
        return np.ravel_multi_index([factor.codes for factor in self.factors], self.shape)

    @cached_property
    def cell_sizes(self) -> Int[np.ndarray, "cell"]:
        return np.bincount(self.cells, minlength=math.prod(self.shape))

    @cached_property
    def cell_names(self) -> list[str]:
        return [" / ".join(levels) or "all" for levels in product(*(factor.levels for factor in self.factors))]

    def cell_levels(self, factor: Factor) -> Int[np.ndarray, "cell"]:
        return np.unravel_index(np.arange(len(self.cell_sizes)), self.shape)[self.factors.index(factor)]

    def centroids(self, factor: Factor) -> Float[np.ndarray, "level cell"]:
        """A level's centroid is the plain mean of its cells', so that unequal cells leak no other factor in."""
        members = np.eye(len(factor.levels))[:, self.cell_levels(factor)]
        return members / members.sum(1, keepdims=True)

    def contrasts(self, factor: Factor) -> Float[np.ndarray, "pair cell"]:
        """For each pair of levels, the weights that take the earlier level's centroid from the later one's."""
        return np.array([later - earlier for earlier, later in combinations(self.centroids(factor), 2)])

    def sizes_in_cells(self, unit: Codes) -> list[Int[np.ndarray, "unit"]]:
        """For each cell, how many of its rows each of its groups, tasks or frames holds."""
        return [np.unique(unit[self.cells == cell], return_counts=True)[1] for cell in range(len(self.cell_sizes))]

    def count_in_cells(self, unit: Codes) -> Int[np.ndarray, "cell"]:
        """How many different groups, tasks or frames each cell has."""
        return np.bincount(np.unique([self.cells, unit], axis=1)[0])


def nested(inner: Codes, outer: Codes) -> bool:
    """Whether the rows that share an `inner` always share an `outer`."""
    return np.unique([inner, outer], axis=1).shape[1] == len(np.unique(inner))


def crossed(
    labels: Labels, factors: Sequence[str] = (), source: str = "The labels", most_rows: int | None = MOST_ROWS
) -> Design:
    """Read a design from one column per factor, and the optional columns `group`, `task` and `frame`.

    `item` stands for `group` where there is no such column.
    """
    try:
        table = pd.DataFrame(labels).rename(columns=lambda name: plain(str(name)))
    except ValueError as error:
        raise PragmaprobeError(f"{source} must be columns of equal length, in a dict or a DataFrame.") from error
    names = list(dict.fromkeys(map(plain, [factors] if isinstance(factors, str) else factors))) or _default(table)
    if "group" not in table and "item" not in names:
        table = table.rename(columns={"item": "group"})
    if not names or not set(names) <= set(table) or not table.columns.is_unique:
        raise PragmaprobeError(f"{source} need one column for each of {names or FACTORS}; they have {list(table)}.")
    require_few_rows(len(table), source, most_rows)
    units = {unit: _factor(table, unit, source).codes for unit in UNITS if unit in table and unit not in names}
    design = Design(tuple(_factor(table, name, source) for name in names), {"group": np.arange(len(table)), **units})
    _require_crossed(design, source)
    return design


def require_few_rows(rows: int, source: str, most: int | None) -> None:
    if most and rows > most:
        raise PragmaprobeError(
            f"{source}: {rows:,} rows are past the limit of {most:,}. Sample with --limit or --per-cell."
        )


def without_factors(units: Mapping[str, Any]) -> Design:
    """Rows that form one cell. `units` name each row's group, and may name its task and frame."""
    return Design((), {unit: pd.factorize(np.asarray(names))[0] for unit, names in units.items()})


def _default(table: pd.DataFrame) -> list[str]:
    others = [name for name in table if name not in (*UNITS, "id", "item", "text", "context")]
    return list(FACTORS) if set(FACTORS) <= set(others) else others


def _factor(table: pd.DataFrame, name: str, source: str) -> Factor:
    values = [plain(str(value)) for value in table[name].astype(object).fillna("")]
    if "" in values:
        raise PragmaprobeError(f"{source}: {name!r} is empty at index {values.index('')}; fill it in on every row.")
    levels, codes = np.unique(values, return_inverse=True)
    return Factor(name, tuple(levels.tolist()), codes)


def _require_crossed(design: Design, source: str) -> None:
    for factor in design.factors:
        if len(factor.levels) < 2:
            raise PragmaprobeError(
                f"{source}: the factor {factor.name!r} has only one level, {_levels(factor)}. Add rows with another, "
                "or leave it out by naming the other factors with --factor."
            )
    described = "; ".join(f"{factor.name} has {_levels(factor)}" for factor in design.factors)
    if (cells := math.prod(design.shape)) > MOST_CELLS:
        raise PragmaprobeError(f"{source}: {cells:,} cells are more than the limit of {MOST_CELLS} ({described}).")
    if not design.cell_sizes.all():
        empty = np.unravel_index(design.cell_sizes.argmin(), design.shape)
        cell = " and ".join(f"{f.name} {excerpt(f.levels[at])}" for f, at in zip(design.factors, empty, strict=True))
        raise PragmaprobeError(
            f"{source}: the cell with {cell} is empty ({described}). Mend a misspelt level, add rows to that cell, or "
            "study one factor with --factor."
        )


def _levels(factor: Factor) -> str:
    counts = np.bincount(factor.codes)
    shown = [f"{excerpt(level, 30)} in {count}" for level, count in zip(factor.levels[:6], counts, strict=False)]
    return ", ".join(shown) + (f" and {len(counts) - 6} more levels" if len(counts) > 6 else " rows")
