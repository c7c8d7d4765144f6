"""Turn a DataFrame, a Dataset, a Parquet file or a saved dataset into the records that JSON Lines would hold."""

import datetime
import json
import math
import sys
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal
from enum import Enum
from pathlib import Path, PurePath
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from pragmaprobe.data.readers import limits
from pragmaprobe.data.readers.workbooks import Unreadable
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line

Records = list[dict[str, Any]]

_ROWS_AT_ONCE = 500
_PRINTED = (str, PurePath, Decimal, UUID, Enum, datetime.date, datetime.time, pd.Timedelta, pd.Interval, pd.Period)
"""What a CSV file holds as it is printed."""
_UNNAMED_INDEX = "__index_level_"
"""How `Dataset.from_pandas` starts the name of a column that it makes of a filtered index."""


def is_from_datasets(value: object, *kinds: str) -> bool:
    """Tell a class of `datasets`, which takes seconds to import. Whoever has such a value has imported it."""
    module = sys.modules.get("datasets")
    return module is not None and isinstance(value, tuple(getattr(module, kind) for kind in kinds))


def records_of(table: object, place: str) -> Records:
    """Copy the rows of a table in memory."""
    if isinstance(table, pd.DataFrame):
        return _frame_records(table, place, {})
    if is_from_datasets(table, "Dataset"):
        return _dataset_records(table, place)
    raise PragmaprobeError(
        f"{place} cannot be made from the type {type(table).__name__}; pass a pandas DataFrame, a datasets.Dataset, a "
        "loaded set, a set's name or a file."
    )


def read_parquet(path: Path) -> Records:
    limits.require_size(path)
    try:
        with path.open("rb") as stream, pyarrow.parquet.ParquetFile(stream) as file:
            schema = file.schema_arrow
            _require_shape(path, file.metadata.num_rows, len(schema))
            table = pa.Table.from_batches(_within_size(path, file.iter_batches(_ROWS_AT_ONCE)), schema)
        frame = table.to_pandas(integer_object_nulls=True, maps_as_pydicts="strict")
    except PragmaprobeError:
        raise
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise PragmaprobeError(f"Cannot read {path} as Parquet ({first_line(error)}); save it again.") from error
    if b"huggingface" not in (schema.metadata or {}):
        return _frame_records(frame, str(path), {})
    from datasets import Features

    return _frame_records(frame, str(path), Features.from_arrow_schema(schema))


def read_saved(folder: Path) -> Records:
    """Read what `Dataset.save_to_disk` wrote."""
    from datasets import Dataset

    try:
        dataset = Dataset.load_from_disk(str(folder.resolve()))
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise PragmaprobeError(f"Cannot read the dataset in {folder} ({first_line(error)}); save it again.") from error
    return _dataset_records(dataset, str(folder))


def _dataset_records(dataset: Any, place: str) -> Records:
    if dataset.format["type"] == "custom":
        raise PragmaprobeError(f"{place} has a transform, which its stored rows lack; apply that with `map` instead.")
    _require_shape(place, *dataset.shape)
    if not (pieces := _within_size(place, dataset.with_format("arrow").iter(_ROWS_AT_ONCE))):
        return []
    frame = pa.concat_tables(pieces).to_pandas(integer_object_nulls=True, ignore_metadata=True)
    return _frame_records(frame, place, dataset.features)


def _frame_records(frame: pd.DataFrame, place: str, features: Mapping[str, Any]) -> Records:
    _require_shape(place, *frame.shape)
    columns = [(_heading(name), column.array) for name, column in frame.items()]
    if repeated := [name for name, count in Counter(name for name, _ in columns).items() if name and count > 1]:
        raise PragmaprobeError(f"{place}: the column {excerpt(repeated[0])} occurs twice; rename or remove one.")
    # A named index is a column, as in `to_csv`, unless `set_index` has also kept the column itself.
    levels = [(_heading(name), frame.index.get_level_values(n).array) for n, name in enumerate(frame.index.names)]
    copier = _Copier(place)
    cells = {
        name: [_decoded(copier.plain(cell), features.get(name)) for cell in _cells(column)]
        for name, column in dict(levels + columns).items()
        if name and not name.startswith(_UNNAMED_INDEX)
    }
    return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]


def _heading(name: object) -> str:
    parts = name if isinstance(name, tuple) else [name]
    return " ".join(str(part) for part in parts if part is not None).strip()


def _cells(column: Any) -> Iterable[Any]:
    """Dates lose their midnight, as in `to_csv`. Narrow floats keep their type, which says how many digits count."""
    if column.dtype.kind == "M":
        return pd.Series(column).astype("str")
    return column.to_numpy(na_value=np.nan) if column.dtype.kind == "f" else column


class _Copier:
    """Makes cells into what JSON holds, and keeps the table within the limits of a file."""

    def __init__(self, place: str) -> None:
        self.place, self.values, self.characters = place, 0, 0

    def plain(self, cell: Any, depth: int = 0) -> Any:
        self.values += 1
        limits.require_at_most(self.place, self.values, limits.MOST_CELLS, "cells")
        limits.require_at_most(self.place, depth, limits.DEEPEST_JSON, "levels of nesting")
        if isinstance(cell, Mapping):
            return {str(key): self.plain(value, depth + 1) for key, value in cell.items()}
        if isinstance(cell, np.ndarray) and not cell.ndim:
            cell = cell[()]
        if isinstance(cell, list | tuple | np.ndarray):
            return [self.plain(value, depth + 1) for value in cell]
        if isinstance(value := _scalar(cell), str):
            self.characters += len(value)
            limits.require_bytes(self.place, self.characters)
        return value


def _scalar(cell: Any) -> Any:
    if pd.isna(cell) is True:
        return None
    if isinstance(cell, bool | np.bool_):
        return bool(cell)
    if isinstance(cell, int | np.integer):
        return int(cell)
    if isinstance(cell, float | np.floating):
        # Through its digits, or float32's 0.1 would become 0.10000000149.
        return int(cell) if math.isfinite(cell) and cell == int(cell) else float(str(cell))
    if isinstance(cell, _PRINTED):
        return str(cell)
    return Unreadable(f"a value of the type {type(cell).__name__}", "give a text or a number")


def _decoded(cell: Any, feature: Any) -> Any:
    """Read a stored cell as its Dataset's feature says: a class by its name, and an image by its file."""
    if cell is None or feature is None:
        return cell
    if is_from_datasets(feature, "ClassLabel"):
        return feature.names[cell] if 0 <= cell < len(feature.names) else None
    if is_from_datasets(feature, "Json"):
        return json.loads(cell, parse_float=lambda digits: _scalar(float(digits)))
    if is_from_datasets(feature, "Image"):
        held = Unreadable("the image itself", "save the images as files, and give their names")
        return cell["path"] if cell["bytes"] is None else held
    if isinstance(feature, dict):
        return {key: _decoded(value, feature.get(key)) for key, value in cell.items()}
    if is_from_datasets(feature, "List", "LargeList"):
        return [_decoded(value, feature.feature) for value in cell]
    return cell


def _require_shape(place: object, rows: int, columns: int) -> None:
    limits.require_at_most(place, rows, limits.MOST_ROWS, "rows")
    limits.require_at_most(place, columns, limits.MOST_COLUMNS, "columns")
    limits.require_at_most(place, rows * columns, limits.MOST_CELLS, "cells")


def _within_size(place: object, pieces: Iterable[Any]) -> Collection[Any]:
    """A small file can unpack into much, so it is measured as it is read."""
    kept, size = [], 0
    for piece in pieces:
        size += piece.nbytes
        limits.require_bytes(f"{place}, unpacked,", size)
        kept.append(piece)
    return kept
