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
    columns = "".join("r" if pd.api.types.is_numeric_dtype(kind) else "l" for kind in table.dtypes)
    head = [r"\toprule", _row(table.columns), r"\midrule"]
    body = [*map(_row, table.itertuples(index=False)), r"\bottomrule"]
    title = rf"\caption{{{_cell(caption)}}}"
    if len(table) > _ROWS_ON_A_PAGE:
        lines = [rf"\begin{{longtable}}{{{columns}}}", rf"{title} \\", *head, r"\endfirsthead", *head, r"\endhead"]
        return "\n".join([*lines, *body, r"\end{longtable}", ""])
    lines = [r"\begin{table}", r"\centering", title, rf"\begin{{tabular}}{{{columns}}}", *head, *body]
    return "\n".join([*lines, r"\end{tabular}", r"\end{table}", ""])


def _row(cells: Any) -> str:
    return " & ".join(map(_cell, cells)) + r" \\"


def _cell(value: Any) -> str:
    text = "" if pd.isna(value) else f"{value:.4g}" if isinstance(value, float) and abs(value) < 1e4 else str(value)
    # A hyphen before a number is a minus sign, unless it joins a range.
    return re.sub(r"(?<![\w.-])-(?=\d)", "\N{MINUS SIGN}", text).translate(TEX_ESCAPES)
