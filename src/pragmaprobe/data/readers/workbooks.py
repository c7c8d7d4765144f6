"""The cells of an Excel workbook, as its author sees them."""

import datetime
import re
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from pragmaprobe.data.readers.limits import require_at_most
from pragmaprobe.data.readers.number_formats import shown
from pragmaprobe.errors import PragmaprobeError

LARGEST_UNPACKED_MB = 100
MOST_CELLS = 3_000_000
"""openpyxl holds every cell that has a value or a format as an object."""
ERROR_VALUES = frozenset(("#N/A", "#NAME?", "#REF!", "#VALUE!", "#DIV/0!", "#NUM!", "#NULL!"))
_RANGE = re.compile(rb"""<(?:\w{1,20}:)?(?:mergeCell|hyperlink)\s[^<>]*?\bref=["']([$\w]{1,12}:[$\w]{1,12})""")
_CELLS = "cells, counting empty ones that are formatted or merged"


@dataclass(frozen=True)
class Unreadable:
    """A cell whose text is lost. It is a fault only in a column that is used."""

    reason: str
    mend: str = "format the cell as text, and type it again"


class Shown(str):
    """A number as its cell shows it, which may be rounded."""

    number: float


@dataclass(frozen=True)
class Sheet:
    title: str
    grid: list[list[Any]]
    hidden: bool
    hidden_rows: list[int]
    """The numbers of the filled rows that are hidden, by hand or by a filter."""
    hidden_columns: list[int]


def read_sheets(path: Path) -> list[Sheet]:
    """The sheets that hold anything."""
    import openpyxl

    try:
        _require_small(path)
        results, typed = (openpyxl.load_workbook(path, data_only=flag) for flag in (True, False))
    except PragmaprobeError:
        raise
    except (zipfile.BadZipFile, zlib.error, OSError, KeyError, ParseError, ValueError, TypeError) as error:
        raise PragmaprobeError(f"{path} is not an Excel workbook; save it as .xlsx, with no password.") from error
    sheets, cells = [], 0
    for sheet, source in zip(results.worksheets, typed.worksheets, strict=True):
        # The public ways to walk a sheet make every cell up to the last that has so much as a colour.
        if not (filled := {place: cell for place, cell in source._cells.items() if cell.value is not None}):
            continue
        height, width = map(max, zip(*filled, strict=True))
        require_at_most(path, cells := cells + height * width, MOST_CELLS, "cells")
        grid: list[list[Any]] = [[""] * width for _ in range(height)]
        for (row, column), cell in filled.items():
            grid[row - 1][column - 1] = _value(sheet.cell(row, column), cell)
        # A cell merged down a column, such as one context for several questions, belongs to each of its rows.
        for merged in sheet.merged_cells.ranges:
            if (merged.min_row, merged.min_col) in filled:
                for below in grid[merged.min_row : merged.max_row]:
                    below[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
        hidden = {number for number, row in sheet.row_dimensions.items() if row.hidden} & {row for row, _ in filled}
        spans = [range(each.min, each.max + 1) for each in sheet.column_dimensions.values() if each.hidden]
        columns = [column for column in sorted({column for _, column in filled}) if any(column in own for own in spans)]
        sheets.append(Sheet(sheet.title, grid, sheet.sheet_state != "visible", sorted(hidden), columns))
    return sheets


def _require_small(path: Path) -> None:
    from openpyxl.worksheet.cell_range import CellRange

    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        require_at_most(path, size >> 20, LARGEST_UNPACKED_MB, "MB when unpacked")
        cells = 0
        for content in map(archive.read, archive.infolist()):
            sizes = (CellRange(found.decode()).size for found in _RANGE.findall(content))
            cells += content.count(b"<c ") + sum(size["rows"] * size["columns"] for size in sizes)
        require_at_most(path, cells, MOST_CELLS, _CELLS)


def _value(cell: Any, source: Any) -> str | Unreadable:
    from openpyxl.utils.escape import unescape

    if cell.data_type == "e" or (source.data_type == "f" and cell.value is None and cell.data_type == "n"):
        return Unreadable("a formula with no result")
    if isinstance(cell.value, datetime.date | datetime.time | datetime.timedelta):
        return Unreadable("a date or a time")
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    if isinstance(cell.value, int | float):
        if (text := shown(cell.value, cell.number_format)) is None:
            return Unreadable(f"a number in the format {cell.number_format}")
        digits = Shown(text)
        digits.number = cell.value
        return digits
    return str(unescape(cell.value or "")).replace("\r\n", "\n").replace("\r", "\n")
