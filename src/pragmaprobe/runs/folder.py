"""The folder that a study writes, and resumes from."""

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.processes import on_first
from pragmaprobe.progress import say
from pragmaprobe.reports.table_files import as_csv
from pragmaprobe.reports.texts import Hiding
from pragmaprobe.runs.facts import Conflict, agreed, as_recorded
from pragmaprobe.storage import digest, remove, write_atomically, writing

FORMAT_VERSION = 1
STAGE = "own_stage"
"""In each part of a user's own study."""
_PART = re.compile(r"[0-9a-f]{16}\.json")
"""Sync tools and file managers leave copies and notes beside the parts, under other names."""
_WEIGHTS = ("model", "checkpoints/[!.]*.safetensors", "weights/[!.]*")
_RESULTS = (*_WEIGHTS, "page.json", "sheets/[!.]*")
"""Beside parts. A reply is none: it is filed under all that shaped it, so it can stay under any settings."""
_LEFTOVERS = ("**/.*.partial", "checkpoints/.tmp??????")
"""What a kill leaves of a write. The second is safetensors' own."""
_FILE_MANAGERS = ("desktop.ini", "Thumbs.db")


class RunFolder:
    """`record` is run.json. A part is one finished piece of work, from which the tables are built.

    Of several processes, only the first touches the files.
    """

    def __init__(self, path: Path, record: dict[str, Any]) -> None:
        self.path = path
        self.record = record
        self._opening = uuid.uuid4().hex

    def pin(self, **facts: Any) -> None:
        """Record facts that the results depend on, or refuse if the folder holds results that had other ones.

        A value, at any depth, may be a `Fact`, which brings its own comparison.
        """
        self.note(**{name: self._agreed(self.record, name, value) for name, value in facts.items()})

    def pin_entry(self, section: str, name: str, facts: Mapping[str, Any]) -> None:
        """Like `pin`, for one entry of a section that may grow, such as the models."""
        entries = self.record.get(section, {})
        self.note(**{section: {**entries, name: self._agreed(entries, name, facts)}})

    def release(self, name: str) -> None:
        """Unpin a fact on which no result rests, so that its settings can still be mended."""
        self.record.pop(name, None)

    def note(self, **facts: Any) -> None:
        self.record |= facts
        self.write("run.json", (json.dumps(self.record, indent=2, ensure_ascii=False) + "\n").encode())

    @on_first
    def has_part(self, key: Mapping[str, Any]) -> bool:
        return (self.path / _part_name(key)).exists()

    def save_part(self, key: Mapping[str, Any], content: Mapping[str, Any]) -> None:
        self.write(_part_name(key), json.dumps({"key": key, **content}).encode())

    @on_first
    def remove_part(self, key: Mapping[str, Any]) -> None:
        remove(self.path / _part_name(key))

    @on_first
    def parts(self) -> list[dict[str, Any]]:
        return list(map(_read_part, _part_files(self.path)))

    @on_first
    def holds_weights(self) -> bool:
        return any(any(self.path.glob(pattern)) for pattern in _WEIGHTS)

    def write_table(self, name: str, table: pd.DataFrame) -> None:
        self.write(f"tables/{name}.csv", as_csv(Hiding.of(self.record).table(name, table)))

    def read(self, name: str, remedy: str) -> dict[str, Any]:
        return _read_json(self.path / name, remedy)

    @on_first
    def write(self, name: str, content: bytes) -> None:
        write_atomically(self.path / name, content)

    def keep_only(self, outputs: Sequence[str]) -> None:
        """Remove the tables and figures that an earlier command wrote and this one did not: they would be stale."""
        stale = set(self.record.get("outputs", ())) - set(outputs)
        self._set_aside_edited(dict.fromkeys(name for name in stale if name.startswith("latex/")))
        self._remove(stale)
        self.note(outputs=sorted(outputs))

    def export(self, files: Mapping[str, bytes]) -> None:
        """Write files that a user may go on to edit, and that are then neither replaced nor removed."""
        hashes = {name: digest(content.hex()) for name, content in files.items()}
        self._set_aside_edited(hashes)
        for name, content in files.items():
            self.write(name, content)
        self.note(exported=self.record.get("exported", {}) | hashes)

    @on_first
    def _set_aside_edited(self, coming: Mapping[str, str | None]) -> None:
        """`coming` has the hashes of what will take their places. Version 0.1.0 kept none for its outputs."""
        exported, outputs = self.record.get("exported", {}), self.record.get("outputs", ())
        for name in sorted(coming):
            # The names may come from somebody else's run.json.
            file = self.path / name
            if not file.is_file() or not file.resolve().is_relative_to(self.path.resolve()):
                continue
            own = digest(file.read_bytes().hex())
            if own not in (coming[name], exported.get(name, own if name in outputs else None)):
                kept = file.replace(file.with_stem(f"{file.stem}-edited-{own[:6]}"))
                say(f"{file} was edited, and is kept as {kept.name}.")

    @on_first
    def _remove(self, outputs: set[str]) -> None:
        for file in (file for folder in ("tables", "figures", "latex") for file in self.path.glob(f"{folder}/*")):
            if file.relative_to(self.path).as_posix() in outputs:
                file.unlink()

    def _agreed(self, held: Mapping[str, Any], name: str, wanted: Any) -> Any:
        if name not in held:
            return as_recorded(wanted, self._opening)
        try:
            return agreed(name, held[name], wanted, self._opening)
        except Conflict as conflict:
            raise PragmaprobeError(f"{self.path} holds a different run ({conflict}). Choose another --out.") from None


@contextmanager
def open_run(path: Path) -> Iterator[RunFolder]:
    """Open a new or an earlier run, and keep other processes out of it."""
    with ExitStack() as lock:
        yield RunFolder(path, _take(path, lock))


@on_first
def earlier_record(path: Path) -> dict[str, Any]:
    """The run.json that binds a command, without opening the run. Empty where there is no result to resume."""
    return _read_record(path) if (path / "run.json").is_file() and _holds_results(path) else {}


@on_first
def _take(path: Path, lock: ExitStack) -> dict[str, Any]:
    visible = [file for file in path.glob("[!.]*") if file.name not in _FILE_MANAGERS]
    if path.is_file() or (visible and not (path / "run.json").exists()):
        raise PragmaprobeError(f"{path} exists and is not a run folder. Choose another --out.")
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock.enter_context(FileLock(path / ".lock").acquire(timeout=0))
        except Timeout as error:
            raise PragmaprobeError(
                f"Another process is writing {path}. Wait for it, or choose another --out."
            ) from error
        record = _read_record(path) if (path / "run.json").exists() else {"format_version": FORMAT_VERSION}
        for leftover in [file for pattern in _LEFTOVERS for file in path.glob(pattern)]:
            remove(leftover)
        if _holds_results(path):
            return record
        # Nothing rests on the earlier settings, so a command that failed at its start can be mended in place.
        for description in _part_files(path):
            description.unlink()
    return {name: record[name] for name in ("format_version", "texts") if name in record}


def _read_record(path: Path) -> dict[str, Any]:
    record = _read_json(path / "run.json", "restore it from a copy, or choose another --out")
    if "format_version" not in record:
        raise PragmaprobeError(f"{path} has a run.json that is not pragmaprobe's. Choose another --out.")
    if record["format_version"] != FORMAT_VERSION:
        raise PragmaprobeError(
            f"{path} is in run format {record['format_version']}, and this pragmaprobe knows format "
            f"{FORMAT_VERSION}. Upgrade it, or choose another --out."
        )
    return record


def _holds_results(path: Path) -> bool:
    """A part whose key is a set alone describes that set, and no model's work."""
    if any(any(path.glob(pattern)) for pattern in _RESULTS):
        return True
    return any(set(part["key"]) != {"dataset"} or STAGE in part for part in map(_read_part, _part_files(path)))


def _part_files(path: Path) -> list[Path]:
    return sorted(file for file in path.glob("parts/*") if _PART.fullmatch(file.name))


def _read_part(file: Path) -> dict[str, Any]:
    remedy = "delete it, and the command that made it will make it again"
    part = _read_json(file, remedy)
    if _part_name(part.get("key", {})) != f"parts/{file.name}":
        raise PragmaprobeError(f"{file} is damaged or was renamed; {remedy}.")
    return part


def _part_name(key: Mapping[str, Any]) -> str:
    return f"parts/{digest(key)[:16]}.json"


def _read_json(file: Path, remedy: str) -> dict[str, Any]:
    try:
        return dict(json.loads(file.read_bytes()))
    except (ValueError, TypeError, RecursionError) as error:
        raise PragmaprobeError(f"{file} is damaged; {remedy}.") from error
