"""Build tables from a run's parts."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pragmaprobe.data.tidy import FORMAT_ORDER, Tables, gathered, unpacked, without
from pragmaprobe.runs.folder import RunFolder

Key = Mapping[str, Any]
Part = dict[str, Any]
_SECTIONS = {"judge": "judges", "model": "models", "dataset": "data", "method": "methods"}


def finished_tables(folder: RunFolder, keep: Callable[[Key], bool] = lambda key: True) -> Tables:
    """The parts' tables behind their keys, with models, sets and methods in the order in which they were given."""

    def place(part: Part) -> list[Any]:
        key, record = part["key"], folder.record
        given = [
            list(record[section]).index(key[column]) if key.get(column) in record.get(section, ()) else -1
            for column, section in _SECTIONS.items()
        ]
        draws = [FORMAT_ORDER.get(key.get("prompt_format"), -1), key.get("seed") or 0, key.get("sample", 0)]
        numbers = [value for value in key.values() if isinstance(value, int | float)]
        return [*given, *draws, key.get("baseline", ""), numbers, json.dumps(key)]

    parts = sorted((part for part in folder.parts() if keep(part["key"])), key=place)
    return gathered((without(part["key"], "kind"), unpacked(part["tables"])) for part in parts)
