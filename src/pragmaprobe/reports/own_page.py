"""The page of a user's own study."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import model_line, settings_line
from pragmaprobe.reports.views import interval

Exhibits = Callable[[Tables], Mapping[str, Figure | pd.DataFrame]]
"""From a study's tables to its figures and tables, by caption."""
MOST_ROWS = 200
CODE = "code_hash"
"""In the run.json of a user's own study."""


def own_page(tables: Tables, finding: str, record: Mapping[str, Any], exhibits: Exhibits | None) -> Page:
    """Without `exhibits`, it shows the tables."""
    given = exhibits(tables) if exhibits else {f"{name}.csv": table for name, table in tables.items()}
    shown = [
        Exhibit(caption, content, f"figure-{number}") if isinstance(content, Figure) else _table(caption, content)
        for number, (caption, content) in enumerate(given.items(), 1)
    ]
    sources = [
        *(model_line(name, facts) for name, facts in record.get("models", {}).items()),
        record.get("data", {}).get("credit"),
        settings_line(record),
        "Every number here is in tables/, and the versions and hashes are in run.json.",
    ]
    sections = [Section("Results", shown), Section("Method and sources", points=list(filter(None, sources)))]
    return Page(record["study"], finding, sections)


def _table(caption: str, table: pd.DataFrame) -> Exhibit:
    if len(table) > MOST_ROWS:
        caption += f" (the first {MOST_ROWS} of {len(table):,} rows)"
    cells = table.head(MOST_ROWS).map(
        lambda cell: interval([cell], ".4g", "") if isinstance(cell, float) else str(cell)
    )
    return Exhibit(caption, cells)
