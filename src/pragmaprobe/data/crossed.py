"""Pair each row with the row of its item that differs in one factor alone, and so has the other answer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from jaxtyping import Int

from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.stimulus_files import ANSWER, AS_WRITTEN, ASK, OTHER_ANSWER, OTHER_ASK
from pragmaprobe.data.readers.tables import column_name
from pragmaprobe.data.regions import named_rows
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.sentences import listed

ByRow = Int[np.ndarray, "row"]


@dataclass(frozen=True)
class Question:
    """What follows each row's text, and the right continuation of that."""

    asks: Sequence[str]
    answers: Sequence[str]


@dataclass(frozen=True, eq=False)
class CrossedItems:
    """Build them with `crossed_items`."""

    stimuli: StimulusSet
    swap: str
    sources: ByRow
    """Each row's partner."""
    meaning: str
    levels: tuple[str, ...]
    labels: ByRow
    """Each row's level of the meaning: 0 or 1."""
    question: Question
    other_question: Question | None

    def __len__(self) -> int:
        return len(self.sources)

    @cached_property
    def items(self) -> ByRow:
        return pd.factorize(np.array(self.stimuli.groups))[0]

    @property
    def count(self) -> int:
        return int(self.items.max()) + 1

    def folds(self, count: int, seed: int) -> ByRow:
        return (np.random.default_rng([seed, 6]).permutation(self.count) % count)[self.items]


def crossed_items(
    stimuli: StimulusSet, swap: str, meaning: str = ANSWER, ask: str | None = None, other_ask: str | None = None
) -> CrossedItems:
    """`swap` is one of the set's factors. `ask` and `other_ask` take the place of those columns."""
    sources, question = _sources(stimuli, swap), _question(stimuli, ASK, ANSWER, ask)
    has_other = other_ask is not None or any(each.columns.get(OTHER_ANSWER) for each in stimuli.stimuli)
    other = _question(stimuli, OTHER_ASK, OTHER_ANSWER, other_ask) if has_other else None
    values = _column(stimuli, meaning)
    differing = {ANSWER: question.answers, meaning: values} | ({OTHER_ANSWER: other.answers} if other else {})
    for column, cells in differing.items():
        if same := [row for row, source in enumerate(sources) if plain(cells[row]) == plain(cells[source])]:
            raise PragmaprobeError(
                f"{stimuli.name}: {column!r} stays the same when {swap!r} is swapped, in {named_rows(stimuli, same)}. "
                "Mend these rows, or swap a factor that changes the answer."
            )
    levels, labels = np.unique(list(map(plain, values)), return_inverse=True)
    if len(levels) != 2:
        shown = ", ".join(excerpt(level, 20) for level in levels[:6].tolist())
        raise PragmaprobeError(
            f"{stimuli.name}: a direction separates two meanings, and {meaning!r} has {len(levels)} ({shown}). Mend "
            "a misspelt one, or name a column with two levels as --meaning."
        )
    return CrossedItems(stimuli, swap, sources, meaning, tuple(levels.tolist()), labels, question, other)


def sample_items(stimuli: StimulusSet, rows: int | None, seed: int) -> StimulusSet:
    """Whole items, up to so many rows. The levels play no part, as each item may have its own."""
    pairs = zip(stimuli.stimuli, stimuli.groups, strict=True)
    levelless = tuple(replace(each, levels=(), group=group) for each, group in pairs)
    if rows and rows < max(np.unique(stimuli.groups, return_counts=True)[1]):
        raise PragmaprobeError(f"--limit counts rows, and {rows} are fewer than an item of {stimuli.name} has.")
    kept = {each.item for each in replace(stimuli, stimuli=levelless).sample(rows, seed=seed).stimuli}
    return replace(stimuli, stimuli=tuple(each for each in stimuli.stimuli if each.item in kept))


def _sources(stimuli: StimulusSet, swap: str) -> ByRow:
    at, alike = list(map(column_name, stimuli.factors)).index(column_name(swap)), defaultdict(list)
    for row, (each, group) in enumerate(zip(stimuli.stimuli, stimuli.groups, strict=True)):
        alike[group, each.levels[:at], each.levels[at + 1 :]].append(row)
    others = [repr(factor) for factor in stimuli.factors[:at] + stimuli.factors[at + 1 :]]
    shared = listed(["'item'", *others])
    if crowded := [rows for rows in alike.values() if len(rows) > 2]:
        raise PragmaprobeError(
            f"{stimuli.name}: {named_rows(stimuli, crowded[0])} have the same {shared}, where just two rows may, which "
            f"differ in {swap!r}. Name every column in which an item's rows differ with --factor."
        )
    sources = np.arange(len(stimuli))
    for rows in alike.values():
        if stimuli.stimuli[rows[0]].levels != stimuli.stimuli[rows[-1]].levels:
            sources[rows] = rows[::-1]
    if alone := np.flatnonzero(sources == np.arange(len(sources))).tolist():
        raise PragmaprobeError(
            f"{stimuli.name}: no row with the same {shared} has the other level of {swap!r} for "
            f"{named_rows(stimuli, alone)}. Add the rows, or mend their labels."
        )
    return sources


def _question(stimuli: StimulusSet, ask_column: str, answer_column: str, ask: str | None) -> Question:
    """Without any ask, the answer follows the text itself."""
    if ask is not None or not any(each.columns.get(ask_column) for each in stimuli.stimuli):
        return Question([ask or ""] * len(stimuli), _column(stimuli, answer_column))
    return Question(_column(stimuli, ask_column), _column(stimuli, answer_column))


def _column(stimuli: StimulusSet, name: str) -> list[str]:
    column, factors = column_name(name), list(map(column_name, stimuli.factors))
    if column in factors and column not in AS_WRITTEN:
        return [each.levels[factors.index(column)] for each in stimuli.stimuli]
    cells = [each.columns.get(column, "") for each in stimuli.stimuli]
    if not any(cells):
        raise PragmaprobeError(f"{stimuli.name} has no column {name!r}; add it, or name yours with --column {name}=...")
    if empty := [row for row, cell in enumerate(cells) if not cell]:
        raise PragmaprobeError(f"{stimuli.name}: {name!r} is empty in {named_rows(stimuli, empty)}; fill it in.")
    return cells
