"""Finished work on disk, each entry named by the hash of all that produced it."""

import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
import safetensors.numpy
import xxhash
from safetensors import SafetensorError

from pragmaprobe import _IMPORTED
from pragmaprobe.storage import cache_folder, digest, write_atomically, writing

Arrays = dict[str, np.ndarray]
_COMPUTED = {"model passes": "batches-v*/*/*", "analyses and pages": "results-v*/*"}
_DOWNLOADED = ("data/**/*", "downloads/*")
_LIBRARIES = ("matplotlib", "numpy", "pandas", "scikit-learn", "scipy", "torch", "transformers")
_DAY = 24 * 3600


@dataclass(frozen=True)
class Store:
    folder: Path

    def get(self, key: object) -> Arrays | None:
        """A damaged or unreadable entry counts as missing."""
        path = self._path(key)
        try:
            arrays = safetensors.numpy.load(path.read_bytes())
        except (OSError, SafetensorError):
            return None
        # Pruning goes by the last use. A shared cache may not be ours to change.
        with suppress(OSError):
            os.utime(path)
        return arrays

    def put(self, key: object, arrays: Arrays) -> None:
        write_atomically(self._path(key), safetensors.numpy.save(arrays))

    def _path(self, key: object) -> Path:
        return self.folder / f"{digest(key)}.safetensors"


def remembered(key: object, compute: Callable[[], Mapping[str, bytes]]) -> Mapping[str, bytes]:
    """The key also holds this package's source and its libraries' versions, so no older code's result comes back."""
    code = _code()
    store, whole = Store(cache_folder() / "results-v1"), [key, code]
    if code and (held := store.get(whole)):
        return {name: content.tobytes() for name, content in held.items()}
    files = compute()
    if code and code == _code():
        # The run folder keeps the result, so a cache that is full or read-only must not cost it.
        with suppress(OSError):
            store.put(whole, {name: np.frombuffer(content, np.uint8) for name, content in files.items()})
    return files


def usage() -> dict[str, int]:
    """In bytes, for each kind of content."""
    kinds = {name: [pattern] for name, pattern in _COMPUTED.items()} | {"downloaded sets": list(_DOWNLOADED)}
    return {name: sum(stat.st_size for stat in _files(*patterns).values()) for name, patterns in kinds.items()}


def prune(most_bytes: float | None = None, most_days: float | None = None) -> int:
    """Remove computed entries, the longest unused first, and give the bytes freed. Downloads stay."""
    files, now, freed = _files(*_COMPUTED.values()), time.time(), 0
    total = sum(stat.st_size for stat in files.values())
    for path, stat in sorted(files.items(), key=lambda entry: entry[1].st_mtime):
        days = (now - stat.st_mtime) / _DAY
        unwanted = (most_bytes is not None and total - freed > most_bytes) or (
            most_days is not None and days > most_days
        )
        # Another run may be writing a partial file.
        if days > 1 if path.suffix == ".partial" else unwanted and path.suffix == ".safetensors":
            with writing(path):
                path.unlink(missing_ok=True)
            freed += stat.st_size
    return freed


def _files(*patterns: str) -> dict[Path, os.stat_result]:
    found = {}
    for path in (path for pattern in patterns for path in cache_folder().glob(pattern) if path.is_file()):
        with suppress(FileNotFoundError):
            found[path] = path.stat()
    return found


def _code() -> list[str] | None:
    """None if the source changed after the import, as the code that runs is then not the code on disk."""
    sources, versions = _sources_and_versions()
    with suppress(FileNotFoundError):
        if max(path.stat().st_ctime for path in sources) <= _IMPORTED:
            return versions
    return None


@cache
def _sources_and_versions() -> tuple[list[Path], list[str]]:
    sources = sorted(path for kind in ("py", "html") for path in Path(__file__).parent.rglob(f"*.{kind}"))
    source = b"".join(map(Path.read_bytes, sources))
    return sources, [xxhash.xxh3_128_hexdigest(source), *map(version, _LIBRARIES)]
