"""Find the records in a JSON or JSON Lines text."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pragmaprobe.data.readers import limits
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line

_SPACE = re.compile(r"[\s\ufeff]*")


def as_written(number: str) -> str | float:
    """1.1 and 1.10 may be two names. 2.0 is how pandas writes 2 in a column with gaps."""
    return float(number) if number.endswith(".0") else number


def read_records(path: Path, text: str, wanted: Callable[[Iterable[str]], bool]) -> tuple[list[Any], list[str]]:
    """The records, and notices. `wanted` says whether some keys include a required column."""
    values, notices = _values(path, text), []
    if len(values) == 1 and isinstance(whole := values[0], dict):
        if wanted(whole):
            values = _from_columns(whole) or values
        elif keyed := _records_in(whole, wanted):
            values = keyed
        elif tables := {key: found for key, value in whole.items() if (found := _records_in(value, wanted))}:
            if len(tables) > 1:
                raise PragmaprobeError(f"{path}: {_listed(tables)} each hold records; keep one of them in a file.")
            [values] = tables.values()
            if unused := [key for key in whole if key not in tables and isinstance(whole[key], list)]:
                notices.append(f"{path}: not using {_listed(unused)}.")
        else:
            # The columns that a message then names are those of the records, and not their ids.
            lists = [value for value in whole.values() if isinstance(value, list)]
            listed = len(lists) == 1 and all(isinstance(each, dict) for each in lists[0])
            values = lists[0] if listed else _keyed(whole) or values
    elif all(isinstance(value, list) for value in values):
        values = [record for value in values for record in value]
    limits.require_at_most(path, len(values), limits.MOST_ROWS, "rows")
    return values, notices


def _values(path: Path, text: str) -> list[Any]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(record := dict(pairs)) < len(pairs):
            [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
            line = text.count("\n", 0, at) + 1
            raise PragmaprobeError(f"{path}, from line {line}: the key {excerpt(key)} occurs twice; rename one.")
        return record

    decoder = json.JSONDecoder(parse_float=as_written, object_pairs_hook=without_repeats)
    values: list[Any] = []
    at = 0
    try:
        while (at := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            value, at = decoder.raw_decode(text, at)
            values.append(value)
            limits.require_at_most(path, len(values), limits.MOST_ROWS, "rows")
    except PragmaprobeError:
        raise
    except ValueError as error:
        raise PragmaprobeError(f"{path} is not valid JSON ({first_line(error)}); mend it there.") from error
    return values


def _records_in(value: Any, wanted: Callable[[Iterable[str]], bool]) -> list[Any]:
    records = value if isinstance(value, list) else _keyed(value) if isinstance(value, dict) else []
    return records if any(isinstance(record, dict) and wanted(record) for record in records) else []


def _keyed(records: dict[str, Any]) -> list[Any]:
    """Records under their ids. One that has its own id keeps that."""
    if not all(isinstance(record, dict) for record in records.values()):
        return []
    return [
        record if any(name.strip().lower() == "id" for name in record) else {"id": key, **record}
        for key, record in records.items()
    ]


def _from_columns(columns: dict[str, Any]) -> list[Any]:
    """What pandas' `to_json` writes by default, and a list for each column."""
    values = list(columns.values())
    if all(isinstance(column, dict) and column.keys() == values[0].keys() for column in values):
        return [{name: column[row] for name, column in columns.items()} for row in values[0]]
    even = all(isinstance(column, list) and len(column) == len(values[0]) for column in values)
    # One preference is also a list in each column, of chat messages.
    if even and not all(isinstance(cell, dict) for column in values for cell in column):
        return [dict(zip(columns, cells, strict=True)) for cells in zip(*values, strict=True)]
    return []


def _listed(keys: Iterable[str]) -> str:
    return " and ".join(map(excerpt, keys))
