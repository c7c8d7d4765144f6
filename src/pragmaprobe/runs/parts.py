"""Build tables from a run's parts."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.data.tidy import FORMAT_ORDER, Tables, gathered, stacked, unpacked, without
from pragmaprobe.runs.folder import STAGE, RunFolder

Key = Mapping[str, Any]
Part = dict[str, Any]
_SECTIONS = {"judge": "judges", "model": "models", "dataset": "data", "method": "methods", "region": "regions"}


def plain_key(key: Key) -> Key:
    """With Python's numbers for numpy's."""
    return {name: value.item() if isinstance(value, np.generic) else value for name, value in key.items()}


def finished_tables(folder: RunFolder, keep: Callable[[Key], bool] = lambda key: True) -> Tables:
    """The parts' tables behind their keys, with models, sets and methods in the order in which they were given."""

    def place(part: Part) -> list[Any]:
        key, record = part["key"], folder.record
        given = [
            list(record[section]).index(key[column]) if key.get(column) in record.get(section, ()) else -1
            for column, section in _SECTIONS.items()
        ]
        numbers = [value for value in key.values() if isinstance(value, int | float)]
        if STAGE in part:
            return [part[STAGE], *given, numbers, json.dumps(key)]
        draws = [FORMAT_ORDER.get(key.get("prompt_format"), -1), key.get("seed") or 0, key.get("sample", 0)]
        return [*given, *draws, key.get("baseline", ""), numbers, json.dumps(key)]

    parts = sorted((part for part in folder.parts() if keep(part["key"])), key=place)
    if parts and STAGE in parts[0]:
        # In a user's keys, "kind" and "baseline" are columns like any other.
        own = [(part["key"], *each) for part in parts for each in unpacked(part["tables"]).items()]
        return stacked((name, pd.DataFrame({**key, **table}, table.index)) for key, name, table in own)
    return gathered((without(part["key"], "kind"), unpacked(part["tables"])) for part in parts)
