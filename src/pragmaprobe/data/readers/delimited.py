"""Split CSV and TSV text into cells.

The csv module cannot do this: it does not say which cells were quoted, which is all that tells R's missing value from
the text "NA", and it cannot read a typed cell such as `"Great" service`.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from pragmaprobe.data.readers.limits import LONGEST_TEXT
from pragmaprobe.data.readers.workbooks import ERROR_VALUES, Unreadable
from pragmaprobe.errors import PragmaprobeError

SEPARATORS = ",;\t|"
_IN_PROSE = {",": "comma", ";": "semicolon"}
_HOW_TO_QUOTE = 'Put a cell that has a quotation mark in quotes, and double those inside it: "".'
_NEVER_NA = ("context", "group")
"""A bare NA in one of these shows that the file writes missing values so, as readr's `write_csv` does."""


class _Quoted(str):
    """A cell that stood in quotation marks."""


def header_cells(line: str, separator: str) -> list[str]:
    return _record(line, 0, separator)[0]


def read_grid(
    source: str, text: str, separator: str, first_row: int, *, may_end_early: bool = False
) -> tuple[list[list[Any]], list[str]]:
    """The header and the rows under it, and notices. A missing value is None.

    Where a row `may_end_early`, as the last column is optional, a stray separator need not make it too long.
    """
    records = _records(text, separator)
    header = next(records)[0]
    quotes_texts = all(isinstance(cell, _Quoted) for cell in header if cell)
    grid: list[list[Any]] = [header]
    typed_quotes, bare_na = False, 0
    for number, (cells, written) in enumerate(records, first_row + 1):
        place = f"{source}, row {number}"
        if len(written) > LONGEST_TEXT and max(map(len, cells)) > LONGEST_TEXT:
            raise PragmaprobeError(f"{place} has a cell longer than the limit of {LONGEST_TEXT:,} characters; cut it.")
        if '"' in written:
            typed = [cell.strip() for cell in cells if '"' in cell and not isinstance(cell, _Quoted)]
            if any(_is_broken(cell, separator, quotes_texts) for cell in typed):
                raise PragmaprobeError(f"{place}: a quotation mark is unbalanced. {_HOW_TO_QUOTE}")
            if not quotes_texts and _swallows_cells(cells, written, separator, len(header)):
                raise PragmaprobeError(
                    f"{place}: a quotation opens here, and takes in other cells before it closes. {_HOW_TO_QUOTE}"
                )
            typed_quotes = typed_quotes or bool(typed)
        if "NA" in written and not (bare_na or quotes_texts) and any(map(_is_bare_na, cells)):
            bare_na = number
        grid.append(cells)
    if quotes_texts and _names_its_rows(grid):
        header.insert(0, "")
    if separator in _IN_PROSE and (shifted := _shifted_row(grid) or (may_end_early and _cut_sentence(grid))):
        raise PragmaprobeError(
            f"{source}, row {first_row + shifted}: a {_IN_PROSE[separator]} in a text seems to have moved the later "
            "cells along; put that text in quotes, or remove the space that starts a cell."
        )
    # Whoever left one quotation mark of a TSV file as it was typed has left them all.
    keep_quotes = typed_quotes and separator == "\t" and not quotes_texts
    na_is_missing = quotes_texts or bool(bare_na and _writes_missing_as_na(grid))
    for cells in grid[1:]:
        cells[:] = [_value(cell, keep_quotes, na_is_missing) for cell in cells]
    read_as = "a missing value, here and below. If it is a text, put it in quotes"
    if not na_is_missing:
        read_as = "a text, here and below. If it means a missing value, delete it"
    return grid, [f"{source}, row {bare_na}: NA is read as {read_as}."] if bare_na else []


def _names_its_rows(grid: list[list[str]]) -> bool:
    """R's `write.table` starts each row with its name, and gives that column no place in the header."""
    rows = [cells for cells in grid[1:] if cells != [""]]
    one_more = all(len(cells) == len(grid[0]) + 1 and isinstance(cells[0], _Quoted) for cells in rows)
    numbered = all(cells[0].isdecimal() for cells in rows)
    return one_more and numbered and any(cells[-1] for cells in rows)


def _follows_a_space(cell: str) -> bool:
    return cell.startswith(" ") and not cell.endswith(" ") and not isinstance(cell, _Quoted)


def _cut_sentence(grid: list[list[str]]) -> int:
    """The first full row in which two cells read as one sentence, as `Well, is it?` does; otherwise 0."""
    header = grid[0]
    if any(map(_follows_a_space, header)):
        return 0

    @cache
    def sound_pairs(column: int) -> tuple[set[str], set[str], bool]:
        """What stands before and in this column where no space comes between, and whether the space is the rule."""
        pairs = [cells[column - 1 : column + 1] for cells in grid[1:] if column < len(cells)]
        sound = [[cell.strip().casefold() for cell in pair] for pair in pairs if not _follows_a_space(pair[1])]
        return {before for before, _ in sound}, {cell for _, cell in sound}, len(pairs) > 2 * len(sound) + 2

    def is_cut(cells: list[str], column: int) -> bool:
        before, cell = cells[column - 1 : column + 1]
        if isinstance(before, _Quoted) or not before[-1:].isalpha() or header[column - 1].lower() in ("id", "item"):
            return False
        # A label is no part of a sentence, and shows itself by coming up again in its column.
        labels_before, labels, is_the_rule = sound_pairs(column)
        return not (is_the_rule or before.casefold() in labels_before or cell.strip().casefold() in labels)

    for number, cells in enumerate(grid):
        spaced = [column for column in range(1, len(cells)) if _follows_a_space(cells[column])]
        # Some people type a space after every separator.
        habit = len(spaced) == sum(map(bool, cells[1:]))
        if len(cells) == len(header) and cells[-1] and not habit and any(is_cut(cells, column) for column in spaced):
            return number
    return 0


def _shifted_row(grid: list[list[str]]) -> int:
    """The first row with a space after a separator, if such rows alone reach the last column; otherwise 0."""

    def is_spaced(cells: list[str]) -> bool:
        return any(map(_follows_a_space, cells[1:]))

    width = len(grid[0])
    reaching = [index for index, cells in enumerate(grid) if index and len(cells) == width and cells[-1].strip()]
    if not reaching or is_spaced(grid[0]) or not all(is_spaced(grid[index]) for index in reaching):
        return 0
    return reaching[0] if any(any(cells[1:]) and not is_spaced(cells) for cells in grid[1:]) else 0


def _writes_missing_as_na(grid: list[list[str]]) -> bool:
    telling = [index for index, name in enumerate(grid[0]) if name.strip().lower() in _NEVER_NA]
    return any(_is_bare_na(cells[index]) for cells in grid[1:] for index in telling if index < len(cells))


def _records(text: str, separator: str) -> Iterator[tuple[list[str], str]]:
    start = 0
    while start < len(text):
        cells, end = _record(text, start, separator)
        yield cells, text[start:end]
        start = end + 1


def _record(text: str, start: int, separator: str) -> tuple[list[str], int]:
    """The cells of the record that begins at `start`, and where it ends."""
    end = len(text) if (found := text.find("\n", start)) < 0 else found
    if '"' not in (line := text[start:end]):
        return line.split(separator), end
    cells: list[str] = []
    for cell in _cell_pattern(separator).finditer(text, start):
        cells.append(cell["bare"] if cell["quoted"] is None else _Quoted(cell["quoted"].replace('""', '"')))
        if cell["after"] != separator:
            return cells, cell.start("after")
    raise AssertionError("The pattern matches at the end of any text.")


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    end = re.escape(separator) + r"\n"
    return re.compile(rf'(?: *+"(?P<quoted>(?:[^"]++|"")*+)" *+|(?P<bare>[^{end}]*+))(?P<after>[{end}]|\Z)')


def _is_broken(cell: str, separator: str, quotes_texts: bool) -> bool:
    """Whether a cell that begins with a quotation mark was meant to be quoted. No typed text holds a tab."""
    return cell.startswith('"') and (quotes_texts or '\\"' in cell or (separator != "\t" and cell.count('"') % 2 == 1))


def _swallows_cells(cells: list[str], written: str, separator: str, width: int) -> bool:
    """Whether each line of a record would be a row, if its quotation marks were only typed text."""
    inside = "".join(cell for cell in cells if isinstance(cell, _Quoted))
    if separator not in inside:
        return False
    lines = [line for line in written.split("\n") if line.strip()]
    full = all(line.count(separator) == width - 1 for line in lines)
    if separator == "\t":
        return full or (len(lines) > 1 and all("\t" in line for line in lines))
    # In prose, a space follows a comma.
    return full and len(lines) > 1 and inside.count(separator) - inside.count(f"{separator} ") >= width - 1


def _is_bare_na(cell: str) -> bool:
    return not isinstance(cell, _Quoted) and cell.strip() == "NA"


def _value(cell: str, keep_quotes: bool, na_is_missing: bool) -> Any:
    if isinstance(cell, _Quoted):
        return f'"{cell}"' if keep_quotes and cell and not set('"\n\t') & set(cell) else str(cell)
    if cell in ERROR_VALUES:
        return Unreadable(f"a spreadsheet's error, {cell}")
    return None if na_is_missing and _is_bare_na(cell) else cell
