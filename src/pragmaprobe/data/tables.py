"""Read a user's table from CSV, TSV, XLSX, JSON or JSON Lines."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pragmaprobe.data import limits
from pragmaprobe.data.questions import plain
from pragmaprobe.data.workbooks import Unreadable, read_sheets
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line

SUFFIXES = (".csv", ".tsv", ".xlsx", ".json", ".jsonl", ".ndjson")

_SEPARATORS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_TOO_LONG = f"a cell longer than the limit of {limits.LONGEST_TEXT:,} characters"


@dataclass(frozen=True)
class Row:
    """One record. Column names are in lower case, with `_` between words."""

    place: str
    cells: dict[str, Any]

    def text(self, column: str) -> str:
        return self.as_text(self.cells.get(column), column)

    def as_text(self, value: Any, column: str) -> str:
        if isinstance(value, list | dict):
            raise self.fault(f"{column!r} holds nested data; give plain text")
        if isinstance(value, Unreadable):
            raise self.fault(f"{column!r} holds {value.reason}; format the cell as text, and type it again")
        if value is None or value != value:
            return ""
        if isinstance(value, float) and value.is_integer():
            return str(int(value))
        limits.require_at_most(f"{self.place}: {column!r}", len(str(value)), limits.LONGEST_TEXT, "characters")
        return str(value).replace("\r\n", "\n").replace("\N{NO-BREAK SPACE}", " ").strip()

    def fault(self, what: str) -> PragmaprobeError:
        return PragmaprobeError(f"{self.place}: {what}.")


class MissingColumns(PragmaprobeError):
    """Of the required columns, the nearest header has `found`, and lacks `missing`."""

    found = 0
    missing: Collection[str] = ()


def read_table(path: Path, required: Collection[str]) -> list[Row]:
    """Read every row that is not empty. The header is the first row that names the required columns."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise PragmaprobeError(f"{path}: cannot read this kind of file; save it as one of {', '.join(SUFFIXES)}.")
    limits.require_size(path)
    delimited = suffix in (".csv", ".tsv")
    if suffix == ".xlsx" and path.stat().st_size:
        rows = _read_workbook(path, required)
    elif not (text := (limits.read_text if delimited else limits.read_json_text)(path)).strip():
        raise PragmaprobeError(f"{path} is empty; it needs the columns {_listed(required)}, and at least one row.")
    elif delimited:
        rows = _read_delimited(path, text, required)
    else:
        rows = _read_json(path, text, required)
    if not rows:
        raise PragmaprobeError(f"{path} has no rows; add at least one.")
    return rows


def spell_alike(rows: Iterable[Row], columns: Collection[str]) -> None:
    """A name that is typed in several ways, such as Irony and irony, takes its first spelling in its column."""
    first: dict[tuple[str, str], str] = {}
    for row in rows:
        for column in row.cells.keys() & columns:
            row.cells[column] = first.setdefault((column, plain(row.text(column))), row.text(column))


def group_column(rows: Sequence[Row]) -> str:
    """`item` stands for `group` where there is none, unless it only numbers the rows."""
    if any(row.text("group") for row in rows):
        return "group"
    items = [plain(item) for row in rows if (item := row.text("item"))]
    return "item" if len(set(items)) < len(items) else "group"


def _read_delimited(path: Path, text: str, required: Collection[str]) -> list[Row]:
    top = text.split("\n", _HEADER_WITHIN_LINES)[:_HEADER_WITHIN_LINES]
    for line in top:
        limits.require_at_most(path, max(map(line.count, _SEPARATORS)), limits.MOST_COLUMNS, "columns")
    try:
        splits = [
            (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
            for number, line in enumerate(top)
            for separator in _SEPARATORS
        ]
        skipped, separator, _ = splits[_find_header(str(path), [cells for _, _, cells in splits], required)]
    except csv.Error as error:
        raise PragmaprobeError(f"{path}: one of its first lines has {_TOO_LONG}; shorten it.") from error
    body = text.split("\n", skipped)[-1]
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    grid: list[list[str]] = []
    try:
        grid.extend(reader)
    except csv.Error as error:
        raise PragmaprobeError(
            f"{path}, row {skipped + len(grid) + 1}: a quotation mark is unbalanced, or it has {_TOO_LONG}. "
            'Put the whole cell in quotes, and double those inside it: "".'
        ) from error
    return list(_rows_under_header(str(path), grid, skipped + 1))


def _read_workbook(path: Path, required: Collection[str]) -> list[Row]:
    grids = read_sheets(path)
    headed = [title for title, grid in grids.items() if any(_names(row) >= set(required) for row in grid)]
    if len(headed) > 1:
        raise PragmaprobeError(f"{path}: the sheets {_listed(headed)} each hold a table; keep one in a file.")
    grid = grids[headed[0]] if headed else [row for grid in grids.values() for row in grid]
    start = _find_header(str(path), grid, required)
    return list(_rows_under_header(str(path), grid[start:], start + 1))


def _read_json(path: Path, text: str, required: Collection[str]) -> list[Row]:
    decoder, space = json.JSONDecoder(), re.compile(r"\s*")
    values: list[Any] = []
    text, at = text.rstrip(), 0
    try:
        while at < len(text):
            value, at = decoder.raw_decode(text, space.match(text, at).end())  # type: ignore[union-attr]
            values.append(value)
            limits.require_at_most(path, len(values), limits.MOST_ROWS, "rows")
    except PragmaprobeError:
        raise
    except ValueError as error:
        raise PragmaprobeError(f"{path} is not valid JSON ({first_line(error)}); mend it there.") from error
    if len(values) == 1 and isinstance(values[0], dict) and not _names(values[0]) & set(required):
        lists = [value for value in values[0].values() if isinstance(value, list)]
        if len(lists) == 1 and (not lists[0] or isinstance(lists[0][0], dict)):
            values = lists
    if len(values) == 1 and isinstance(values[0], list):
        values = values[0]
    limits.require_at_most(path, len(values), limits.MOST_ROWS, "rows")
    rows = []
    for number, record in enumerate(values, 1):
        place = f"{path}, record {number}"
        if record and not isinstance(record, dict):
            raise PragmaprobeError(f"{place} is not an object; give each record the keys {_listed(required)}.")
        if record and any(value not in (None, "") for value in record.values()):
            rows.append(Row(place, dict(zip(_columns(place, record), record.values(), strict=True))))
    if rows:
        _find_header(str(path), [list(dict.fromkeys(name for row in rows for name in row.cells))], required)
    return rows


def _find_header(place: str, candidates: Sequence[Sequence[Any]], required: Collection[str]) -> int:
    found = [_names(cells) for cells in candidates]
    for index, names in enumerate(found):
        if names >= set(required):
            return index
    if not any(found):
        raise PragmaprobeError(f"{place} is empty; it needs the columns {_listed(required)}, and at least one row.")
    nearest = max(found, key=lambda names: (len(names & set(required)), len(names)))
    missing = [name for name in required if name not in nearest]
    present = excerpt(", ".join(sorted(nearest)), 120)
    fault = MissingColumns(f"{place} has no column {_listed(missing)}; add it, or rename one of {present}.")
    fault.found, fault.missing = len(required) - len(missing), missing
    raise fault


def _rows_under_header(source: str, grid: Sequence[Sequence[Any]], header_row: int) -> Iterator[Row]:
    columns = _columns(f"{source}, row {header_row}", grid[0])
    last_named = max(index for index, name in enumerate(columns) if name)
    for number, cells in enumerate(grid[1:], header_row + 1):
        filled = [index for index, cell in enumerate(cells) if cell is not None and str(cell).strip()]
        row = Row(f"{source}, row {number}", {name: cell for name, cell in zip(columns, cells, strict=False) if name})
        if filled and filled[-1] > last_named:
            raise row.fault("it has more cells than the header; name the column, or quote a text with a separator")
        if filled and [column_name(cell) for cell in cells[: last_named + 1]] != columns[: last_named + 1]:
            yield row


def _columns(place: str, cells: Collection[Any]) -> list[str]:
    limits.require_at_most(place, len(cells), limits.MOST_COLUMNS, "columns")
    columns = [column_name(cell) for cell in cells]
    for name, count in Counter(columns).items():
        if name and count > 1:
            raise PragmaprobeError(f"{place}: the column {name!r} occurs twice; rename or remove one.")
    return columns


def column_name(cell: Any) -> str:
    return "" if cell is None else re.sub(r"[\s_-]+", "_", plain(str(cell)))


def _names(cells: Iterable[Any]) -> set[str]:
    return set(map(column_name, cells)) - {""}


def _listed(names: Iterable[str]) -> str:
    return " and ".join(map(repr, names))
