"""The folder that a study writes, and resumes from."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.processes import on_first
from pragmaprobe.reports.table_files import as_csv
from pragmaprobe.storage import digest, remove, write_atomically

FORMAT_VERSION = 1


class RunFolder:
    """`record` is run.json. A part is one finished piece of work, from which the tables are built.

    Of several processes, only the first touches the files.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path = path
        self.record = record

    def claim(self, **facts: Any) -> None:
        """Record facts that the results depend on, or refuse if the folder holds results that had other ones."""
        facts = json.loads(json.dumps(facts))
        for name, value in facts.items():
            if name in self.record:
                self._require_same(name, self.record[name], value)
        self.note(**facts)

    def claim_entry(self, section: str, name: str, facts: Mapping[str, Any]) -> None:
        """Like `claim`, for one entry of a section that may grow, such as the models."""
        entries = self.record.get(section, {})
        self._require_same(name, entries.get(name, facts), facts)
        self.note(**{section: {**entries, name: facts}})

    def note(self, **facts: Any) -> None:
        self.record |= facts
        self.write("run.json", (json.dumps(self.record, indent=2, ensure_ascii=False) + "\n").encode())

    @on_first
    def has_part(self, key: Mapping[str, Any]) -> bool:
        return (self.path / _part_name(key)).exists()

    def save_part(self, key: Mapping[str, Any], content: Mapping[str, Any]) -> None:
        self.write(_part_name(key), json.dumps({"key": key, **content}).encode())

    @on_first
    def parts(self) -> list[dict[str, Any]]:
        return [_read_json(file, "delete it to redo that part") for file in sorted(self.path.glob("parts/*.json"))]

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(f"tables/{name}.csv", as_csv(table))

    def read(self, name: str, remedy: str) -> dict[str, Any]:
        return _read_json(self.path / name, remedy)

    @on_first
    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)

    def keep_only(self, outputs: Sequence[str]) -> None:
        """Remove the tables and figures that an earlier command wrote and this one did not: they would be stale."""
        self._remove(set(self.record.get("outputs", ())) - set(outputs))
        self.note(outputs=sorted(outputs))

    @on_first
    def _remove(self, outputs: set[str]) -> None:
        for file in (file for folder in ("tables", "figures", "latex") for file in self.path.glob(f"{folder}/*")):
            if file.relative_to(self.path).as_posix() in outputs:
                file.unlink()

    def _require_same(self, name: str, held: Any, wanted: Any) -> None:
        if isinstance(held, dict) and isinstance(wanted, dict):
            for key in {**held, **wanted}:
                self._require_same(f"{name}: {key}", held.get(key), wanted.get(key))
        elif held != wanted:
            there, here = ("given" if isinstance(value, dict) else json.dumps(value) for value in (held, wanted))
            raise PragmaprobeError(
                f"{self.path} holds a different run ({name} is {there} there, and {here} here). Choose another --out."
            )


@contextmanager
def open_run(path: Path) -> Iterator[RunFolder]:
    """Open a new or an earlier run, and keep other processes out of it."""
    with ExitStack() as lock:
        yield RunFolder(path, _take(path, lock))


@on_first
def _take(path: Path, lock: ExitStack) -> dict[str, Any]:
    if path.is_file() or (any(path.glob("[!.]*")) and not (path / "run.json").exists()):
        raise PragmaprobeError(f"{path} exists and is not a run folder. Choose another --out.")
    path.mkdir(parents=True, exist_ok=True)
    try:
        lock.enter_context(FileLock(path / ".lock").acquire(timeout=0))
    except Timeout as error:
        raise PragmaprobeError(f"Another process is writing {path}. Wait for it, or choose another --out.") from error
    record = {"format_version": FORMAT_VERSION}
    if (path / "run.json").exists():
        record = _read_json(path / "run.json", "choose another --out")
    if record.get("format_version") != FORMAT_VERSION:
        raise PragmaprobeError(
            f"{path} is in run format {record.get('format_version')}, and this pragmaprobe knows format "
            f"{FORMAT_VERSION}. Upgrade it, or choose another --out."
        )
    for leftover in list(path.rglob(".*.partial")):
        remove(leftover)
    return record


def _part_name(key: Mapping[str, Any]) -> str:
    return f"parts/{digest(key)[:16]}.json"


def _read_json(file: Path, remedy: str) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise PragmaprobeError(f"{file} is damaged; {remedy}.") from error
