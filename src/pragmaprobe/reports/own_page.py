"""The page of a user's own study."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import model_line, settings_line
from pragmaprobe.reports.views import interval

Shown: TypeAlias = Figure | Axes | pd.DataFrame
Exhibits = Callable[[Tables], Mapping[str, Shown]]
"""From a study's tables to its figures and tables, by caption."""
MOST_ROWS = 200
CODE = "code_hash"
"""In the run.json of a user's own study."""


def own_page(tables: Tables, finding: str, record: Mapping[str, Any], exhibits: Exhibits | None) -> Page:
    """Without `exhibits`, it shows the tables."""
    given = exhibits(tables) if exhibits else {f"{name}.csv": table for name, table in tables.items()}
    if not isinstance(given, Mapping) or not all(isinstance(each, Shown) for each in given.values()):
        raise PragmaprobeError("`page` must give a dict of figures, Axes and DataFrames, by their captions.")
    shown = [_exhibit(caption, content, number) for number, (caption, content) in enumerate(given.items(), 1)]
    sources = [
        *(model_line(name, facts) for name, facts in record.get("models", {}).items()),
        record.get("data", {}).get("credit"),
        settings_line(record),
        "Every number here is in tables/, and the versions and hashes are in run.json.",
    ]
    sections = [Section("Results", shown), Section("Method and sources", points=list(filter(None, sources)))]
    return Page(record["study"], finding, sections)


def _exhibit(caption: str, content: Shown, number: int) -> Exhibit:
    if isinstance(content, pd.DataFrame):
        return _table(caption, with_index(content))
    return Exhibit(caption, cast(Figure, content.figure), f"figure-{number}")


def with_index(table: pd.DataFrame) -> pd.DataFrame:
    """A named index, as `groupby` leaves one, becomes columns."""
    labels = [label for label in table.index.names if label is not None and label not in table.columns]
    return table.reset_index(labels).reset_index(drop=True)


def _table(caption: str, table: pd.DataFrame) -> Exhibit:
    if len(table) > MOST_ROWS:
        caption += f" (the first {MOST_ROWS} of {len(table):,} rows)"
    cells = table.head(MOST_ROWS).map(
        lambda cell: interval([cell], ".4g", "") if isinstance(cell, float) else str(cell)
    )
    return Exhibit(caption, cells)
