"""People's numbers for each row: one mean, or their single responses."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.tables import column_name
from pragmaprobe.data.regions import named_rows
from pragmaprobe.data.stimuli import Response, Stimulus, StimulusSet
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say

PARTICIPANT = "participant"
_MISSING = {"", "na", "n/a", "nan", "null", "-"}
_NUMBER = re.compile(r"([+-]?(?:\d+[.,]?\d*|[.,]\d+)(?:e[+-]?\d+)?) ?(%?)")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


class NoRating(PragmaprobeError):
    """A rating's column is missing, or holds no number."""


def with_ratings(stimuli: StimulusSet, names: Sequence[str], regions: Sequence[str] = ()) -> StimulusSet:
    """Read these columns as ratings. Rows that repeat each other become one, with all their responses.

    Rows that differ in one of the columns `regions` are no repeats.
    """
    wanted = {column_name(name): plain(name) for name in names}
    held = {column_name(name): name for name in stimuli.ratings}
    if not (new := {column: name for column, name in wanted.items() if column not in held}):
        return replace(stimuli, ratings=tuple(held[column] for column in wanted)) if names else stimuli
    known = dict.fromkeys(column for each in stimuli.stimuli for column in each.columns)
    if missing := [name for column, name in new.items() if column not in known]:
        others = ", ".join([*stimuli.ratings, *known]) or "no other columns"
        raise NoRating(f"{stimuli.name} has no column {missing[0]!r} for --rating; it has {others}.")
    read = {name: _responses(stimuli, column) for column, name in new.items()}
    repeats: dict[object, list[Stimulus]] = defaultdict(list)
    for row, each in enumerate(stimuli.stimuli):
        rated = replace(each, responses={**each.responses, **{name: own[row] for name, own in read.items()}})
        words = [*(plain(each.columns.get(column_name(name), "")) for name in regions), *each.spans.values()]
        repeats[each.context, each.turns, each.text, each.marks, each.levels, each.group, *words].append(rated)
    varying = {column for rows in repeats.values() for column in _differing(rows)} - set(map(column_name, regions))
    if len(repeats) < len(stimuli) and not stimuli.credit:
        dropped = sorted(varying - {PARTICIPANT, *new})
        say(
            f"{stimuli.name}: the {len(stimuli):,} rows are read as single responses to {len(repeats):,} sentences."
            + (f" Not using the columns that differ among them: {', '.join(map(excerpt, dropped))}." if dropped else "")
        )
    rows = tuple(_as_one(own, varying | set(new)) for own in repeats.values())
    return replace(stimuli, stimuli=rows, ratings=tuple((wanted | held)[column] for column in wanted))


def mean_ratings(stimuli: StimulusSet, name: str) -> np.ndarray:
    """NaN for a row that has none."""
    responses = (each.responses[name] for each in stimuli.stimuli)
    return np.array([fmean(value for _, value in own) if own else np.nan for own in responses])


def _differing(rows: Sequence[Stimulus]) -> set[str]:
    first = rows[0].columns
    return {name for row in rows[1:] for name in {*first, *row.columns} if row.columns.get(name) != first.get(name)}


def _as_one(rows: Sequence[Stimulus], dropped: set[str]) -> Stimulus:
    responses = {name: tuple(one for row in rows for one in row.responses[name]) for name in rows[0].responses}
    columns = {name: cell for name, cell in rows[0].columns.items() if name not in dropped}
    return replace(rows[0], responses=responses, columns=columns)


def _responses(stimuli: StimulusSet, column: str) -> list[tuple[Response, ...]]:
    """A cell holds a number, or several as in 5|6|4 or [5, 6, 4]."""

    def refuse(row: int, what: str) -> PragmaprobeError:
        return PragmaprobeError(f"{stimuli.name}, {named_rows(stimuli, [row])}: the rating {column!r} {what}.")

    entries = []
    for row, each in enumerate(stimuli.stimuli):
        cell = plain(each.columns.get(column, "")).replace("\N{MINUS SIGN}", "-")
        for part in cell[1:-1].split(",") if cell[:1] + cell[-1:] == "[]" else cell.split("|"):
            if (text := part.strip(' "')) in _MISSING:
                continue
            if not (found := _NUMBER.fullmatch(text)) or not math.isfinite(float(found[1].replace(",", "."))):
                raise refuse(row, f"is {excerpt(text)}; give a number, or leave the cell empty")
            entries.append((row, found[1], found[2]))
    if not entries:
        raise NoRating(f"{stimuli.name}: the rating {column!r} is empty on every row; fill it in.")
    commas = [(row, number) for row, number, _ in entries if "," in number]
    has_points = any("." in number for _, number, _ in entries)
    if commas and (has_points or all(_THOUSANDS.fullmatch(number) for _, number in commas)):
        mend = "write all its numbers with a decimal point, and with no comma"
        raise refuse(commas[0][0], f"is {commas[0][1]}, whose comma may stand for decimals or thousands; {mend}")
    if odd := [row for row, _, percent in entries if percent != entries[0][2]]:
        raise refuse(odd[0], "has a % on only some rows; write them all alike")
    responses: list[list[Response]] = [[] for _ in stimuli.stimuli]
    for row, number, percent in entries:
        participant = plain(stimuli.stimuli[row].columns.get(PARTICIPANT, ""))
        responses[row].append((participant, float(number.replace(",", ".")) / (100 if percent else 1)))
    return list(map(tuple, responses))
