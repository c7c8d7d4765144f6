"""Tables as LaTeX, for the packages booktabs and longtable."""

import re
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables
from pragmaprobe.plots.drawing import TEX_ESCAPES
from pragmaprobe.progress import say
from pragmaprobe.reports.page import Page

MOST_ROWS = 5000
_ROWS_ON_A_PAGE = 40
_LETTERS_IN_A_COLUMN, _LETTERS_IN_A_PAGE = 40, 96
"""Of 7.7 cm in 11 points, and of 16 cm in the size of footnotes."""
_WRAPPED = 24
_CONTINUED = r"\caption{Further columns of the table before.}"


def latex_files(page: Page, tables: Tables) -> dict[str, bytes]:
    """The page's tables as they are shown there, numbered in order, and the tidy ones by name."""
    exhibits = [each for section in page.sections for each in section.exhibits]
    shown = [(each.content, each.caption) for each in exhibits if isinstance(each.content, pd.DataFrame)]
    named = {f"page-{number:02}": pair for number, pair in enumerate(shown, 1)}
    named |= {name: (table, name) for name, table in tables.items() if len(table.columns)}
    if long := [name for name, (table, _) in named.items() if len(table) > MOST_ROWS]:
        say(f"Left as CSV, with more than {MOST_ROWS:,} rows: {', '.join(long)}.")
    return {f"latex/{name}.tex": as_latex(*pair).encode() for name, pair in named.items() if name not in long}


def as_latex(table: pd.DataFrame, caption: str) -> str:
    """In an article of two columns, a table that is wider than one spans both."""
    title = rf"\caption{{{_cell(caption)}}}"
    if len(table) > _ROWS_ON_A_PAGE:
        columns, head, body = _parts(table)
        lines = [rf"\begin{{longtable}}{{{columns}}}", rf"{title} \\", *head, r"\endfirsthead", *head, r"\endhead"]
        return "\n".join([*lines, *body, r"\end{longtable}", ""])
    if _span(_lengths(table, wrapped=False)) <= _LETTERS_IN_A_COLUMN:
        return "\n".join([r"\begin{table}", r"\centering", title, *_tabular(table), r"\end{table}", ""])
    small = r"\footnotesize\setlength{\tabcolsep}{4pt}"
    floats = [
        [
            r"\begin{table*}",
            r"\centering",
            small,
            title if number == 0 else _CONTINUED,
            *_tabular(piece, _fitted(piece)),
        ]
        for number, piece in enumerate(_side_by_side(table))
    ]
    return "\n".join(line for lines in floats for line in (*lines, r"\end{table*}", ""))


def _tabular(table: pd.DataFrame, widths: list[int] | None = None) -> list[str]:
    columns, head, body = _parts(table, widths)
    return [rf"\begin{{tabular}}{{{columns}}}", *head, *body, r"\end{tabular}"]


def _parts(table: pd.DataFrame, widths: list[int] | None = None) -> tuple[str, list[str], list[str]]:
    """The columns' kinds, the head and the body. A cell with more letters than its column's width is wrapped."""
    sides = ["r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes]

    def row(cells: Any, anchor: str = "t") -> str:
        shown = list(map(_cell, cells))
        for place, width in enumerate(widths or ()):
            if len(_text(cells[place])) > width:
                ragged = r"\raggedleft" if sides[place] == "r" else r"\raggedright"
                size = rf"{width / _LETTERS_IN_A_PAGE:.3f}\linewidth"
                shown[place] = rf"\parbox[{anchor}]{{{size}}}{{{ragged}\strut {shown[place]}\strut}}"
        return " & ".join(shown) + r" \\"

    head = [r"\toprule", row(table.columns, "b"), r"\midrule"]
    return "".join(sides), head, [*map(row, table.itertuples(index=False)), r"\bottomrule"]


def _lengths(table: pd.DataFrame, *, wrapped: bool) -> list[int]:
    """Each column's width in letters. `wrapped` gives the least that still reads well, and breaks no interval."""
    found = []
    for name, values in table.items():
        cells = list(map(_text, values))
        longest = max(map(len, cells), default=0)
        longest_word = max((len(word) for text in (str(name), *cells) for word in text.split()), default=0)
        found.append(max(longest_word + 1, min(longest, _WRAPPED)) if wrapped else max(longest, len(str(name))))
    return found


def _fitted(table: pd.DataFrame) -> list[int]:
    """The columns share what is left of the line, as far as they need it."""
    widths, whole = _lengths(table, wrapped=True), _lengths(table, wrapped=False)
    while wanting := [place for place, width in enumerate(widths) if width < whole[place]]:
        if _span(widths) >= _LETTERS_IN_A_PAGE:
            break
        widths[max(wanting, key=lambda place: whole[place] / widths[place])] += 1
    return widths


def _side_by_side(table: pd.DataFrame) -> list[pd.DataFrame]:
    """Cut a table that is too wide into several. Each repeats the first columns, which name the rows."""
    widths = _lengths(table, wrapped=True)
    keys = 1
    while table.iloc[:, :keys].astype(str).duplicated().any() and keys < len(widths):
        if _span(widths[: keys + 1]) > _LETTERS_IN_A_PAGE * 2 // 3:
            break
        keys += 1
    groups = [list(range(keys))]
    for place in range(keys, len(widths)):
        if len(groups[-1]) > keys and _span([widths[each] for each in (*groups[-1], place)]) > _LETTERS_IN_A_PAGE:
            groups.append(list(range(keys)))
        groups[-1].append(place)
    return [table.iloc[:, group] for group in groups]


def _span(widths: list[int]) -> int:
    return sum(widths) + 2 * len(widths)


def _text(value: Any) -> str:
    return "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else str(value)


def _cell(value: Any) -> str:
    # A hyphen before a number is a minus sign, unless it joins a range.
    return re.sub(r"(?<![\w.-])-(?=\d)", "\N{MINUS SIGN}", _text(value)).translate(TEX_ESCAPES)
