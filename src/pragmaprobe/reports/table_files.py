"""Tables as CSV that a spreadsheet opens safely, and that read back as they were."""

import io
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.storage import defused, restored

_TRUTHS = {"True": True, "False": False, "": None}


def as_csv(table: pd.DataFrame) -> bytes:
    texts, has_return = {}, False
    for column in table.select_dtypes(["object", "string", "category"]):
        cells = table[column].unique()
        has_return = has_return or any("\r" in str(cell) for cell in cells)
        if any(defused(cell) is not cell for cell in cells):
            texts[column] = table[column].map(defused)
    # A carriage return in a cell is quoted only if the rows end in one too. Bare, it would start a new row.
    ending, content = "\r\n" if has_return else "\n", io.BytesIO()
    table.assign(**texts).rename(columns=defused).to_csv(content, index=False, lineterminator=ending)
    return content.getvalue()


def column_types(table: pd.DataFrame) -> dict[str, str]:
    """What CSV does not say. A column of Python objects is given the type of its values."""
    return {
        str(name): str(values.convert_dtypes().dtype if values.dtype == object else values.dtype)
        for name, values in table.items()
    }


def read_csv(path: Path, types: Mapping[str, str]) -> pd.DataFrame:
    """A text such as `NA` stays that text."""
    if not types:
        return pd.DataFrame()
    try:
        cells = pd.read_csv(path, dtype=str, keep_default_na=False, skip_blank_lines=False, encoding="utf-8-sig")
        return pd.DataFrame({name: _typed(cells[defused(name)], kind) for name, kind in types.items()})
    except (OSError, EOFError, ValueError, KeyError, TypeError) as error:
        raise PragmaprobeError(
            f"{path} is missing or was altered ({first_line(error)}); run the study's command again to restore it."
        ) from error


def _typed(cells: pd.Series, kind: str) -> pd.Series:
    if kind in ("str", "string", "object", "category"):
        return cells.map(restored).astype("category" if kind == "category" else "str")
    if kind.startswith("bool"):
        return cells.map(_TRUTHS.__getitem__).astype(kind)
    return cells.replace("", "nan").astype(float).astype(kind)
