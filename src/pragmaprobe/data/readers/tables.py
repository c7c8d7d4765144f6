"""Read a user's table from CSV, TSV, XLSX, JSON, JSON Lines, Parquet, a saved dataset, or memory."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import regex

from pragmaprobe.data import sources
from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers import delimited, frames, limits
from pragmaprobe.data.readers.json_records import read_records
from pragmaprobe.data.readers.workbooks import Unreadable, read_sheets
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say

_DELIMITED = (".csv", ".tsv", ".txt")
_WORKBOOKS = (".xlsx", ".xlsm")
_PARQUET = (".parquet", ".pq")
SUFFIXES = (*_DELIMITED, *_WORKBOOKS, ".json", ".jsonl", ".ndjson", *_PARQUET)

_HEADER_WITHIN_LINES = 50
_LONGEST_NAME = 100
_ROWS_OF_A_HABIT = 3
_HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")
_INVISIBLE = regex.compile(r"\p{Format}")


@dataclass(frozen=True)
class Row:
    """One record. Column names are in lower case, with `_` between words. A missing value is None."""

    place: str
    cells: dict[str, Any]

    def text(self, column: str) -> str:
        return self.as_text(self.cells.get(column), column)

    def as_text(self, value: Any, column: str) -> str:
        if isinstance(value, list | dict):
            raise self.fault(f"{column!r} holds nested data; give plain text")
        if isinstance(value, Unreadable):
            raise self.fault(f"{column!r} holds {value.reason}; {value.mend}")
        if value is None or value != value:
            return ""
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        limits.require_at_most(f"{self.place}: {column!r}", len(str(value)), limits.LONGEST_TEXT, "characters")
        require_whole_characters(f"{self.place}: {column!r}", str(value))
        # macOS stores an accent apart from its letter. That looks the same, and gives a model other tokens.
        text = unicodedata.normalize("NFC", str(value))
        return text.replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip()

    def fault(self, what: str) -> PragmaprobeError:
        return PragmaprobeError(f"{self.place}: {what}.")


class MissingColumns(PragmaprobeError):
    """Of the required columns, the nearest header has `found`, and lacks `missing`. It holds `present`."""

    found = 0
    missing: Collection[str] = ()
    present: Collection[str] = ()


_Read = tuple[list[Row], list[str]]
"""Rows, and notices of what was passed over."""


def read_table(path: Path, required: Collection[str]) -> list[Row]:
    """Read every row that is not empty. The header is the first row that names the required columns."""
    rows, notices = _read_records(path, required) or _read_file(path, required)
    if not rows:
        raise PragmaprobeError(f"{path} has no rows; add at least one.")
    for notice in notices:
        say(notice)
    return rows


def _read_records(path: Path, required: Collection[str]) -> _Read | None:
    """None for a text file or a workbook."""
    if (records := sources.held(path)) is not None:
        if not isinstance(records, list):
            raise PragmaprobeError(
                f"{path} is a {type(records).__name__}, and a table with {_listed(required)} is needed."
            )
    elif path.is_dir():
        records = frames.read_saved(path)
    elif path.suffix.lower() in _PARQUET:
        records = frames.read_parquet(path)
    else:
        return None
    return _rows_of_records(path, records, required), []


def _read_file(path: Path, required: Collection[str]) -> _Read:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise PragmaprobeError(f"{path}: cannot read this kind of file; save it as one of {', '.join(SUFFIXES)}.")
    limits.require_size(path)
    if suffix in _WORKBOOKS and path.stat().st_size:
        return _read_workbook(path, required)
    text, encoding = limits.text_and_notices(path)
    if not text.strip():
        raise PragmaprobeError(f"{path} is empty; it needs the columns {_listed(required)}, and at least one row.")
    rows, notices = (_read_delimited if suffix in _DELIMITED else _read_json)(path, text, required)
    return rows, encoding + notices


def require_whole_characters(place: str, text: str) -> None:
    if half := _HALF_A_CHARACTER.search(text):
        raise PragmaprobeError(
            f"{place} holds half of a character ({ascii(half[0])[1:-1]}), as where an emoji was cut; delete it."
        )


def group_column(rows: Sequence[Row]) -> str:
    """`item` stands for `group` where there is none, unless it only numbers the rows."""
    if any(row.text("group") for row in rows):
        return "group"
    items = [plain(item) for row in rows if (item := row.text("item"))]
    return "item" if len(set(items)) < len(items) else "group"


def column_name(cell: Any) -> str:
    return "" if cell is None else _name(str(cell))


@lru_cache(maxsize=1024)
def _name(text: str) -> str:
    return re.sub(r"[\s_-]+", "_", plain(_INVISIBLE.sub("", unicodedata.normalize("NFKC", text))))


def _read_delimited(path: Path, text: str, required: Collection[str]) -> _Read:
    top = text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    for line in top:
        limits.require_at_most(path, max(map(line.count, delimited.SEPARATORS)), limits.MOST_COLUMNS, "columns")
    splits = [(number, separator) for number in range(len(top)) for separator in delimited.SEPARATORS]
    headers = [delimited.header_cells(top[number], separator) for number, separator in splits]
    found = _find_header(str(path), headers, required)
    skipped, separator = splits[found]
    table, may_end_early = text.split("\n", skipped)[-1], column_name(headers[found][-1]) not in required
    grid, notices = delimited.read_grid(str(path), table, separator, skipped + 1, may_end_early=may_end_early)
    above = [[] if line.lower().startswith("sep=") else line.split(separator) for line in top[:skipped]]
    rows, passed_over = _rows_of_grid(str(path), [*above, *grid], skipped, required)
    return rows, notices + passed_over


def _read_workbook(path: Path, required: Collection[str]) -> _Read:
    sheets = read_sheets(path)
    headed = [sheet for sheet in sheets if any(_names(row) >= set(required) for row in sheet.grid)]
    headed = [sheet for sheet in headed if not sheet.hidden] or headed
    if len(headed) > 1:
        titles = _listed(sheet.title for sheet in headed)
        raise PragmaprobeError(f"{path}: the sheets {titles} each hold a table; keep one in a file.")
    grid = headed[0].grid if headed else [row for sheet in sheets for row in sheet.grid]
    rows, notices = _rows_of_grid(str(path), grid, _find_header(str(path), grid, required), required)
    if others := [sheet.title for sheet in sheets if sheet is not headed[0]]:
        notices.append(f"{path}: reading the sheet {headed[0].title!r}, and not {_listed(others)}.")
    if hidden := headed[0].hidden_rows:
        notices.append(f"{path}: hidden rows are read too: {len(hidden)}, from row {hidden[0]}. Delete any to omit.")
    if hidden := headed[0].hidden_columns:
        notices.append(f"{path}: hidden columns are read too: column {', '.join(map(str, hidden))}.")
    return rows, notices


def _read_json(path: Path, text: str, required: Collection[str]) -> _Read:
    limits.require_shallow_json(path, text)
    records, notices = read_records(path, text, lambda keys: bool(_names(keys) & set(required)))
    return _rows_of_records(path, records, required), notices


def _rows_of_records(path: Path, records: Sequence[Any], required: Collection[str]) -> list[Row]:
    rows = []
    for number, record in enumerate(records, 1):
        place = f"{path}, record {number}"
        if record and not isinstance(record, dict):
            raise PragmaprobeError(f"{place} is not an object; give each record the keys {_listed(required)}.")
        if record and any(value not in (None, "") for value in record.values()):
            rows.append(Row(place, dict(zip(_columns(place, record), record.values(), strict=True))))
    if rows:
        _find_header(str(path), [list(dict.fromkeys(name for row in rows for name in row.cells))], required)
    return rows


def _find_header(place: str, candidates: Sequence[Sequence[Any]], required: Collection[str]) -> int:
    found = []
    for index, cells in enumerate(candidates):
        found.append(_names(cells))
        if found[-1] >= set(required):
            return index
    if not any(found):
        raise PragmaprobeError(f"{place} is empty; it needs the columns {_listed(required)}, and at least one row.")
    nearest = max(found, key=lambda names: (len(names & set(required)), len(names)))
    missing = [name for name in required if name not in nearest]
    present = excerpt(", ".join(sorted(nearest)), 120)
    fault = MissingColumns(f"{place} has no column {_listed(missing)}; add it, or rename one of {present}.")
    fault.found, fault.missing, fault.present = len(required) - len(missing), missing, sorted(nearest)
    raise fault


def _rows_of_grid(source: str, grid: Sequence[Sequence[Any]], start: int, required: Collection[str]) -> _Read:
    """The rows under the header at `start`. Where files were joined, each has its own header."""
    filled = [(number, cells) for number, cells in enumerate(grid, 1) if any(map(_is_filled, cells))]
    # One cell by itself is a title.
    data_above = any(sum(map(_is_filled, cells)) > 1 for cells in grid[:start])
    notices = [f"{source}: not using the rows above the header, row {start + 1}."] if data_above else []
    columns = _columns(f"{source}, row {start + 1}", grid[start])
    body = [(number, cells) for number, cells in filled if number > start + 1]
    habitual = _ends_rows_in_separators(grid[start], [cells for _, cells in body])
    rows, unnamed = [], set[int]()
    for number, cells in body:
        place = f"{source}, row {number}"
        if _is_header(cells, columns, required):
            columns = _columns(place, cells)
            continue
        loose = [i for i, cell in enumerate(cells) if not (i < len(columns) and columns[i]) and _is_filled(cell)]
        # A stray separator moves the later cells along. Only a last cell that must be filled would show that.
        padded = [*cells, *[""] * (len(columns) - len(cells))]
        would_show = columns[-1] in required and _is_filled(padded[len(columns) - 1])
        may_have_moved = len(cells) > len(columns) and not (habitual or would_show)
        if may_have_moved or (loose and not any(columns[loose[-1] :])):
            raise PragmaprobeError(
                f"{place}: it has more cells than the header; name the column, or quote a text with a separator."
            )
        # R and pandas number the rows in a first column with no header.
        unnamed.update(index for index in loose if index or not str(cells[0]).strip().isdecimal())
        rows.append(Row(place, {name: cell for name, cell in zip(columns, padded, strict=False) if name}))
    if unnamed:
        numbers = ", ".join(str(index + 1) for index in sorted(unnamed))
        notices.append(f"{source}: not using the filled columns that have no header: column {numbers}.")
    return rows, notices


def _is_header(cells: Sequence[Any], columns: Sequence[str], required: Collection[str]) -> bool:
    """Options may be words like 'question' and 'answer', so a header must also be much like the one before it."""
    named = [_name(cell) if isinstance(cell, str) and len(cell) < _LONGEST_NAME else "" for cell in cells]
    if not (names := set(named) - {""}) >= set(required):
        return False
    in_place = all(named.index(name) == columns.index(name) for name in required)
    return in_place or names <= set(columns) or names >= set(columns) - {""}


def _ends_rows_in_separators(header: Sequence[Any], rows: Sequence[Sequence[Any]]) -> bool:
    """Some programs do. A comma in a text is told from that by the space after it."""

    def is_spaced(cells: Sequence[Any]) -> bool:
        return any(str(cell).startswith(" ") for cell in cells)

    alike = len({len(cells) for cells in rows}) == 1 and (is_spaced(header) or not any(map(is_spaced, rows)))
    return len(rows) >= _ROWS_OF_A_HABIT and alike


def _is_filled(cell: Any) -> bool:
    return cell is not None and bool(str(cell).strip())


def _columns(place: str, cells: Collection[Any]) -> list[str]:
    limits.require_at_most(place, len(cells), limits.MOST_COLUMNS, "columns")
    columns = [column_name(cell) for cell in cells]
    for name, count in Counter(columns).items():
        if name and count > 1:
            raise PragmaprobeError(f"{place}: the column {name!r} occurs twice; rename or remove one.")
    return columns


def _names(cells: Iterable[Any]) -> set[str]:
    return set(map(column_name, cells)) - {""}


def _listed(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))
