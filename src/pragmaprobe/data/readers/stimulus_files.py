"""Turn the rows of a table into stimuli."""

import json
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from pragmaprobe.data.questions import plain
from pragmaprobe.data.ratings import PARTICIPANT
from pragmaprobe.data.readers.columns import Layout, read_own_table
from pragmaprobe.data.readers.messages import turns_in
from pragmaprobe.data.readers.spellings import spell_alike
from pragmaprobe.data.readers.tables import MissingColumns, Row, column_name, group_column
from pragmaprobe.data.readers.workbooks import Shown
from pragmaprobe.data.regions import BUILT_IN
from pragmaprobe.data.scripts import space_between
from pragmaprobe.data.stimuli import FACTORS, UNITS, Span, Stimulus, group_names
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say

ASK, ANSWER, OTHER_ASK, OTHER_ANSWER = AS_WRITTEN = "ask", "answer", "other_ask", "other_answer"
"""Their leading and trailing spaces count, so they stay among a row's cells even where they are factors."""
_MARKED = re.compile(r"\[\[((?:(?!\[\[).)*?)\]\]", re.DOTALL)
_FIELDS = ("text", "context", *UNITS, "id")


def read_stimuli(
    path: Path, factors: Sequence[str], regions: Sequence[str] = (), ratings: Sequence[str] = ()
) -> tuple[tuple[Stimulus, ...], tuple[str, ...]]:
    """The rows and their factors. Where no `factors` are given, they are form and intent if the file has both."""
    regions = [column for column in dict.fromkeys(map(column_name, regions)) if column not in BUILT_IN]
    ratings = list(map(column_name, ratings))
    rows = _rows(path, list(map(column_name, factors)), regions, ratings)
    header = dict.fromkeys(name for row in rows for name in row.cells)
    factors = tuple(factors) or (FACTORS if set(FACTORS) <= set(header) else ())
    columns = list(map(column_name, factors))
    grouping = "group" if "item" in columns else group_column(rows)
    spell_alike(path, rows, [name for name in (*columns, grouping, "task", "frame") if name not in AS_WRITTEN])
    for row in rows:
        row.cells.update({name: cell.number for name in ratings if isinstance(cell := row.cells.get(name), Shown)})
    for name in header:
        if name not in (*_FIELDS, *columns, *regions, *ratings) and not _has_content(path, rows, name):
            for row in rows:
                row.cells.pop(name, None)
    written = as_stimuli(rows, factors, () if "text" in header else regions, ids_may_repeat=bool(ratings))
    named = [replace(each, group=plain(row.text(grouping))) for each, row in zip(written, rows, strict=True)]
    if grouping == "item" and (free := [each.place for each in named if not each.group]):
        say(f"{path}: rows with no 'item': {len(free)}, from {free[0]}. They count as items of their own.")
    # Which contexts are stock ones shows in the whole file, and may not in a sample of it.
    return tuple(
        each if each.group else replace(each, group=group, written_group="")
        for each, group in zip(written, group_names(named), strict=True)
    ), factors


def as_stimuli(
    rows: Sequence[Row], factors: Sequence[str], pieces: Sequence[str] = (), *, ids_may_repeat: bool = False
) -> tuple[Stimulus, ...]:
    """Labels that differ only in letter case or spacing are one label. The columns `pieces`, in order, are the text."""
    columns = [column_name(factor) for factor in factors]
    units = [unit for unit in UNITS if any(row.text(unit) for row in rows)]
    stimuli, first = [], dict[str, Stimulus]()
    for number, row in enumerate(rows, 1):
        for column in (*(pieces or ["text"]), *columns, *units):
            if not row.text(column):
                raise row.fault(f"{column!r} is empty; fill it in on every row")
        fields: dict[str, Any] = _words(row, pieces) | {unit: plain(row.text(unit)) for unit in units}
        stimulus = Stimulus(
            item=row.text("id") or str(number),
            levels=tuple(plain(row.text(column)) for column in columns),
            columns={
                name: _cell(row, name) for name in row.cells if name in AS_WRITTEN or name not in (*_FIELDS, *columns)
            },
            place=row.place.rpartition(", ")[2],
            **fields,
        )
        earlier = first.setdefault(stimulus.item, stimulus)
        if earlier is not stimulus and not (ids_may_repeat and earlier.as_written == stimulus.as_written):
            raise row.fault(f"the id {excerpt(stimulus.item)} occurs twice; related rows share a 'group' instead")
        stimuli.append(stimulus)
    return tuple(stimuli)


def _rows(path: Path, columns: Sequence[str], regions: Sequence[str], ratings: Sequence[str]) -> list[Row]:
    """Dialogue corpora call the text `utterance`. Without either, several regions are the text."""
    names = (*_FIELDS[:2], *(columns or FACTORS), *regions, *ratings, *UNITS, "item", "id", PARTICIPANT, *AS_WRITTEN)
    layout, faults = Layout("stimuli", dict.fromkeys(names)), []
    for texts in (
        ["text"],
        *[["utterance"]] * ("utterance" not in (*columns, *regions)),
        *[regions] * (len(regions) > 1),
    ):
        try:
            rows = read_own_table(path, (*texts, *columns), layout)
        except MissingColumns as fault:
            faults.append(fault)
            if "text" not in faults[0].missing:
                break
            continue
        if texts == ["utterance"]:
            for row in rows:
                row.cells["text"] = row.cells.pop("utterance", None)
        elif texts == regions:
            _require_no_sentence(path, rows, regions)
            say(f"{path} has no column 'text', so the text is its regions in this order: {', '.join(regions)}.")
        return rows
    if not set(columns) & set(faults[0].missing):
        raise faults[0]
    raise PragmaprobeError(f"{faults[0]} Or name your own factors with --factor.") from faults[0]


def _require_no_sentence(path: Path, rows: Sequence[Row], regions: Sequence[str]) -> None:
    """A column that holds all of a row's regions is the text under another name."""
    for column in rows[0].cells.keys() - {"context", *regions}:
        whole = (plain(str(row.cells.get(column))) for row in rows)
        holds = [all(plain(row.text(name)) in text for name in regions) for row, text in zip(rows, whole, strict=True)]
        if 2 * sum(holds) > len(rows):
            raise PragmaprobeError(
                f"{path} has no column 'text', and {excerpt(column)} holds the regions' words. If that is the "
                f"sentence, add --column text={column}; if the regions alone are, add --column unused={column}."
            )


def _has_content(path: Path, rows: Sequence[Row], column: str) -> bool:
    """A column that cannot be read, such as one of dates, must not stop a study that does not need it."""
    try:
        return sum(bool(_cell(row, column)) for row in rows) > 0
    except PragmaprobeError as fault:
        say(f"{path}: not using the column {excerpt(column)}. {fault}")
        return False


def _cell(row: Row, column: str) -> str:
    cell = row.cells.get(column)
    if isinstance(cell, list | dict):
        return row.as_text(json.dumps(cell, ensure_ascii=False, default=str), column)
    text = row.text(column)
    if text and column in AS_WRITTEN and isinstance(cell, str):
        return cell[: len(cell) - len(cell.lstrip())] + text + cell[len(cell.rstrip()) :]
    return text


def _words(row: Row, pieces: Sequence[str]) -> dict[str, Any]:
    """The fields of a stimulus that say what is read."""
    turns, cell = turns_in(row, "context"), row.cells.get("context")
    lines: list[Any] = [content for _, content in turns] or (cell if isinstance(cell, list) else [cell])
    context, marks = _unmarked(row, "context", "\n".join(row.as_text(line, "context") for line in lines))
    text, spans = "", {}
    for column in pieces or ["text"]:
        words, own = _unmarked(row, column, row.text(column))
        if not words:
            raise row.fault(f"{column!r} is empty; fill it in on every row")
        text += space_between(text, words) if text else ""
        start = len(context) + len(text)
        marks += tuple((start + first, start + last) for first, last in own)
        text, spans[column] = text + words, (start, start + len(words))
    turns = tuple((role, _unmarked(row, "context", content)[0]) for role, content in turns)
    return {"context": context, "turns": turns, "text": text, "marks": marks, "spans": spans if pieces else {}}


def _unmarked(row: Row, column: str, written: str) -> tuple[str, tuple[Span, ...]]:
    """Double brackets mark some words for the researcher, and are not for the model to read."""
    parts = _MARKED.split(written)
    text = "".join(parts)
    if "[[" in text or "]]" in text:
        raise row.fault(f"{column!r} has a [[ or ]] without its partner; mark words [[like this]]")
    marks, place = [], len(text.lstrip()) - len(text)
    for index, part in enumerate(parts):
        if index % 2 and part.strip():
            marks.append((place + len(part) - len(part.lstrip()), place + len(part.rstrip())))
        place += len(part)
    return text.strip(), tuple(marks)
