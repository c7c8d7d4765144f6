"""Check what a user's own study hands over, and keep its later stages true to its earlier ones."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, packed
from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.progress import say
from pragmaprobe.reports.own_page import with_index
from pragmaprobe.runs.folder import STAGE, RunFolder
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.parts import Key, Part, plain_key
from pragmaprobe.storage import digest


@dataclass(kw_only=True)
class OwnContext(Context):
    stage: int
    earlier: Sequence[Part]
    """The outputs of the stages before it."""

    def save(self, key: Key, tables: Tables | None = None, **content: Any) -> None:
        checked, key = plain_tables({} if tables is None else tables, "context.save takes"), plain_key(key)
        try:
            json.dumps([packed(checked), content])
        except TypeError as error:
            raise PragmaprobeError(
                f"The output {key} can hold only texts, numbers and lists of them ({first_line(error)})."
            ) from error
        super().save(key, checked, **content, **{STAGE: self.stage}, basis=_basis(key, self.stage, self.earlier))


def plain_tables(tables: Any, demand: str) -> Tables:
    if not isinstance(tables, Mapping) or not all(isinstance(each, pd.DataFrame) for each in tables.values()):
        raise PragmaprobeError(f'{demand} a dict of DataFrames, as in {{"scores": table}}.')
    if odd := [name for name in tables if not isinstance(name, str) or set(name) & set("/\\:")]:
        raise PragmaprobeError(f"{odd[0]!r} cannot name a table's file; choose a plain word.")
    return {name: with_index(table) for name, table in tables.items()}


def require_distinct(jobs: Sequence[Job], earlier: Sequence[Part]) -> None:
    """Of two outputs with one key, only one would reach the tables."""
    seen = {digest(part["key"]) for part in earlier}
    for key in (key for job in jobs for key in job.outputs):
        if not all(isinstance(value, str | int | float | None) for value in key.values()):
            raise PragmaprobeError(f"The key {key} can hold only texts and numbers.")
        if digest(key) in seen:
            raise PragmaprobeError(f"Two outputs have the key {key}; add what tells them apart, such as a seed.")
        seen.add(digest(key))


def outdated(parts: Sequence[Part]) -> list[Key]:
    """The outputs that were made before an earlier stage gained one that they may rest on."""
    return [part["key"] for part in parts if part["basis"] != _basis(part["key"], part[STAGE], parts)]


def drop_outdated(folder: RunFolder) -> None:
    while keys := outdated(folder.parts()):
        say(f"An earlier stage has new results, so {len(keys)} later outputs are dropped, such as {keys[0]}.")
        for key in keys:
            folder.remove_part(key)


def _basis(key: Key, stage: int, parts: Sequence[Part]) -> str:
    """An output for one model or seed does not rest on the outputs for another."""
    keys = [part["key"] for part in parts if part[STAGE] < stage]
    return digest(sorted(digest(each) for each in keys if all(each[name] == key[name] for name in each.keys() & key)))
