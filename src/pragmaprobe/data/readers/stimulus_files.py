"""Turn the rows of a table into stimuli."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.columns import Layout, read_own_table
from pragmaprobe.data.readers.spellings import name_lookalikes
from pragmaprobe.data.readers.tables import MissingColumns, Row, column_name, group_column
from pragmaprobe.data.stimuli import UNITS, Stimulus, group_names
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say

_MARKED = re.compile(r"\[\[((?:(?!\[\[).)*?)\]\]", re.DOTALL)


def read_stimuli(path: Path, factors: Sequence[str]) -> tuple[Stimulus, ...]:
    columns = [column_name(factor) for factor in factors]
    rows = _rows(path, columns)
    grouping = "group" if "item" in columns else group_column(rows)
    known = {"id", "text", "context", grouping, *UNITS, *columns}
    if unused := dict.fromkeys(name for row in rows for name in row.cells if name not in known):
        say(f"{path}: not using the columns {', '.join(map(excerpt, unused))}. --factor makes a column a factor.")
    for row in rows:
        row.cells.update({column: _unmarked(row, column) for column in ("text", "context")})
    for column in (*columns, grouping, "task", "frame"):
        name_lookalikes(path, column, {plain(row.text(column)): row.text(column) for row in rows}.values())
    written = as_stimuli(rows, factors)
    named = [replace(each, group=plain(row.text(grouping))) for each, row in zip(written, rows, strict=True)]
    # Which contexts are stock ones shows in the whole file, and may not in a sample of it.
    return tuple(
        each if each.group else replace(each, group=group, written_group="")
        for each, group in zip(written, group_names(named), strict=True)
    )


def _rows(path: Path, columns: Sequence[str]) -> list[Row]:
    """Dialogue corpora call the text `utterance`."""
    layout = Layout("stimuli", dict.fromkeys(("text", "context", *columns, *UNITS, "item", "id")))
    try:
        return read_own_table(path, ("text", *columns), layout)
    except MissingColumns as error:
        if "text" in error.missing and "utterance" not in columns:
            with suppress(MissingColumns):
                rows = read_own_table(path, ("utterance", *columns), layout)
                for row in rows:
                    row.cells["text"] = row.cells.pop("utterance", None)
                return rows
        if not set(columns) & set(error.missing):
            raise
        raise PragmaprobeError(f"{error} Or name your own factors with --factor.") from error


def _unmarked(row: Row, column: str) -> str:
    """Double brackets mark some words for the researcher, and are not for the model to read."""
    cell = row.cells.get(column)
    turns = cell if column == "context" and isinstance(cell, list) else [cell]
    text = _MARKED.sub(r"\1", "\n".join(row.as_text(turn, column) for turn in turns))
    if "[[" in text or "]]" in text:
        raise row.fault(f"{column!r} has a [[ or ]] without its partner; mark words [[like this]]")
    return text


def as_stimuli(rows: Sequence[Row], factors: Sequence[str]) -> tuple[Stimulus, ...]:
    """Labels that differ only in letter case or spacing are one label."""
    columns = [column_name(factor) for factor in factors]
    units = [unit for unit in UNITS if any(row.text(unit) for row in rows)]
    stimuli: dict[str, Stimulus] = {}
    for number, row in enumerate(rows, 1):
        for column in ("text", *columns, *units):
            if not row.text(column):
                raise row.fault(f"{column!r} is empty; fill it in on every row")
        stimulus = Stimulus(
            item=row.text("id") or str(number),
            text=row.text("text"),
            levels=tuple(plain(row.text(column)) for column in columns),
            context=row.text("context"),
            **{unit: plain(row.text(unit)) for unit in units},
        )
        if stimulus.item in stimuli:
            raise row.fault(f"the id {excerpt(stimulus.item)} occurs twice; related rows share a 'group' instead")
        stimuli[stimulus.item] = stimulus
    return tuple(stimuli.values())
