"""The cells of an Excel workbook, as its author sees them."""

import datetime
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

from pragmaprobe.data.limits import require_at_most
from pragmaprobe.errors import PragmaprobeError

LARGEST_UNPACKED_MB = 100
MOST_CELLS = 3_000_000
"""openpyxl holds every cell up to the last that has a value or a format, as an object."""
_RANGE = re.compile(rb"""<(?:\w{1,20}:)?(?:mergeCell|hyperlink)\s[^<>]*?\bref=["']([$\w]{1,12}:[$\w]{1,12})""")
_CELLS = "cells, counting empty ones that are formatted or merged"


@dataclass(frozen=True)
class Unreadable:
    """A cell whose text is lost. It is a fault only in a column that is used."""

    reason: str


def read_sheets(path: Path) -> dict[str, list[list[Any]]]:
    import openpyxl

    try:
        _require_small(path)
        shown, typed = (openpyxl.load_workbook(path, data_only=flag) for flag in (True, False))
    except PragmaprobeError:
        raise
    except (zipfile.BadZipFile, KeyError, ParseError, ValueError) as error:
        raise PragmaprobeError(f"{path} is not an Excel workbook; save it again as .xlsx.") from error
    require_at_most(path, sum(sheet.max_row * sheet.max_column for sheet in shown.worksheets), MOST_CELLS, _CELLS)
    grids = {}
    for sheet, source in zip(shown.worksheets, typed.worksheets, strict=True):
        grid = [[_value(cell, source.cell(cell.row, cell.column)) for cell in row] for row in sheet.iter_rows()]
        # A cell merged down a column, such as one context for several questions, belongs to each of its rows.
        for merged in sheet.merged_cells.ranges:
            for row in grid[merged.min_row : merged.max_row]:
                row[merged.min_col - 1] = grid[merged.min_row - 1][merged.min_col - 1]
        grids[sheet.title] = grid
    return grids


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


def _value(cell: Any, source: Any) -> Any:
    if cell.data_type == "e" or (source.data_type == "f" and cell.value is None and cell.data_type == "n"):
        return Unreadable("a formula with no result")
    if isinstance(cell.value, datetime.date | datetime.time | datetime.timedelta):
        return Unreadable("a date or a time")
    if cell.data_type == "n" and cell.value is not None and "%" in cell.number_format:
        return f"{100 * cell.value:g}%"
    return cell.value
