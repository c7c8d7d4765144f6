"""Tables as CSV that a spreadsheet opens safely, and that read back as they were."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import pandas as pd

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.storage import defused, restored

_TRUTHS = {"True": True, "False": False, "": None}


def as_csv(table: pd.DataFrame) -> bytes:
    texts = {}
    for column in table.select_dtypes(["object", "string"]):
        if any(defused(cell) is not cell for cell in table[column].unique()):
            texts[column] = table[column].map(defused)
    write = partial(table.assign(**texts).to_csv, index=False)
    # A carriage return in a cell is quoted only if the rows end in one too. Bare, it would start a new row.
    return (write(lineterminator="\r\n") if "\r" in (text := write(lineterminator="\n")) else text).encode()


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
        return pd.DataFrame({name: _typed(cells[name], kind) for name, kind in types.items()})
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PragmaprobeError(
            f"{path} is missing or was altered ({first_line(error)}); run the study's command again to restore it."
        ) from error


def _typed(cells: pd.Series, kind: str) -> pd.Series:
    if kind in ("str", "string", "object"):
        return cells.map(restored).astype("str")
    if kind.startswith("bool"):
        return cells.map(_TRUTHS.__getitem__).astype(kind)
    return cells.replace("", "nan").astype(float).astype(kind)
