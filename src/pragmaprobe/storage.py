"""Where the cache lives, and how files are written and named."""

import errno
import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import platformdirs

from pragmaprobe.errors import CannotWrite

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")
_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_BARRED = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST, errno.ENOENT, errno.ENAMETOOLONG)
_RELOCATED = ContextVar[dict[str, str] | None]("relocated", default=None)


def cache_folder() -> Path:
    return Path(os.environ.get("PRAGMAPROBE_CACHE") or platformdirs.user_cache_dir("pragmaprobe")).expanduser()


def digest(value: object) -> str:
    """Hash a JSON-like value by its content."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()


def located(name: str) -> str:
    """Where to read the file or folder that a resumed run knows by this name. Any other name comes back as it is."""
    return (_RELOCATED.get() or {}).get(name, name)


def relocate(name: str, source: str) -> None:
    """Holds until `relocating` ends."""
    if (sources := _RELOCATED.get()) is not None:
        sources[name] = source


@contextmanager
def relocating() -> Iterator[None]:
    token = _RELOCATED.set({})
    try:
        yield
    finally:
        _RELOCATED.reset(token)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Say which path could not be written, and what to do about it."""
    try:
        yield
    except OSError as error:
        if error.errno not in (*_FULL, *_BARRED):
            raise
        elsewhere = "set PRAGMAPROBE_CACHE to another folder"
        cached = path.is_relative_to(cache_folder())
        if error.errno in _FULL:
            mend = f"Make room, prune with `pragmaprobe cache`, or {elsewhere}" if cached else "Make room"
            mend += ". Finished work is kept, and the same command resumes"
        else:
            mend = f"Make the cache writable, or {elsewhere}" if cached else "Make it writable, or choose another place"
        raise CannotWrite(f"Cannot write {path} ({os.strerror(error.errno)}). {mend}.") from error


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a file to write in place of `path`, or a new folder. If the process dies, the old or all the new is left."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            for written in filter(Path.is_file, [partial, *partial.rglob("*")]):
                with written.open("r+b") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        finally:
            if partial.exists():
                remove(partial)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as partial:
        partial.write_bytes(content)


def defused(cell: Any) -> Any:
    """A spreadsheet would run text that starts like a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip("'").startswith(_FORMULA_STARTS) else cell


def restored(text: str) -> str:
    """Undo `defused`."""
    return text.removeprefix("'") if text.lstrip("'").startswith(_FORMULA_STARTS) else text
