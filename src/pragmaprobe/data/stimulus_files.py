"""Turn the rows of a table into stimuli."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pragmaprobe.data.questions import plain
from pragmaprobe.data.stimuli import UNITS, Stimulus, group_names
from pragmaprobe.data.tables import MissingColumns, Row, column_name, group_column, read_table
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say

_MARKED = re.compile(r"\[\[((?:(?!\[\[).)*?)\]\]", re.DOTALL)


def read_stimuli(path: Path, factors: Sequence[str]) -> tuple[Stimulus, ...]:
    columns = [column_name(factor) for factor in factors]
    try:
        rows = read_table(path, required=("text", *columns))
    except MissingColumns as error:
        if not set(columns) & set(error.missing):
            raise
        raise PragmaprobeError(f"{error} Or name your own factors with --factor.") from error
    grouping = "group" if "item" in columns else group_column(rows)
    known = {"id", "text", "context", grouping, *UNITS, *columns}
    if unused := dict.fromkeys(name for row in rows for name in row.cells if name not in known):
        say(f"{path}: not using the columns {', '.join(map(excerpt, unused))}. --factor makes a column a factor.")
    for row in rows:
        row.cells.update({column: _unmarked(row, column) for column in ("text", "context")})
    written = as_stimuli(rows, factors)
    named = [replace(each, group=plain(row.text(grouping))) for each, row in zip(written, rows, strict=True)]
    # Which contexts are stock ones shows in the whole file, and may not in a sample of it.
    return tuple(
        each if each.group else replace(each, group=group, written_group="")
        for each, group in zip(written, group_names(named), strict=True)
    )


def _unmarked(row: Row, column: str) -> str:
    """Double brackets mark some words for the researcher, and are not for the model to read."""
    text = _MARKED.sub(r"\1", row.text(column))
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
