"""Find a published set's file in the user's data folder, or fetch it from its publisher."""

import logging
import os
import tarfile
import tempfile
import zipfile
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from pragmaprobe.errors import CannotWrite, PragmaprobeError
from pragmaprobe.storage import cache_folder, write_atomically, writing

TIMEOUT_SECONDS = 30

_BAD_FILE = (ValueError, EOFError, tarfile.TarError, zipfile.BadZipFile)


@dataclass(frozen=True)
class Published:
    path: str
    """Where the file lies in a data folder."""
    url: str
    sha256: str | None = None
    in_archive: bool = False


def checksums(name: str) -> dict[str, str]:
    """By file, for a set that has many."""
    lines = files("pragmaprobe.data").joinpath(f"bundled/{name}.sha256").read_text("utf-8").splitlines()
    return {file: checksum for checksum, file in map(str.split, lines)}


def data_folder(data_dir: Path | str | None) -> Path | None:
    named = data_dir or os.environ.get("PRAGMAPROBE_DATA")
    folder = Path(named).expanduser() if named else None
    if folder and not folder.is_dir():
        raise PragmaprobeError(f"The data folder {folder} does not exist; check --data-dir and PRAGMAPROBE_DATA.")
    return folder


def locate(file: Published, data_dir: Path | str | None) -> Path:
    folder = data_folder(data_dir)
    if folder and (folder / file.path).is_file():
        return folder / file.path
    target = cache_folder() / "data" / file.path
    try:
        if not target.is_file():
            write_atomically(target, _fetch(file))
    except CannotWrite:
        raise
    except (OSError, *_BAD_FILE) as error:
        cause = "it differs from the published file" if isinstance(error, ValueError) else type(error).__name__
        place = folder / file.path if folder else f"FOLDER/{file.path}, and pass --data-dir FOLDER"
        raise PragmaprobeError(
            f"Could not download {file.url} ({cause}). "
            f"{'Unpack' if file.in_archive else 'Get'} {target.name} from there and put it at {place}."
        ) from error
    return target


def _fetch(file: Published) -> bytes:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    folder = cache_folder() / "downloads"
    # pooch would report a folder that cannot be written as a download that failed.
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    download = Path(
        pooch.retrieve(
            file.url,
            known_hash=file.sha256,
            path=folder,
            downloader=pooch.HTTPDownloader(timeout=TIMEOUT_SECONDS, hooks={"response": _close_if_refused}),
        )
    )
    if not file.in_archive:
        return download.read_bytes()
    try:
        return _unpack(download, PurePosixPath(file.path).name)
    except _BAD_FILE:
        # With no checksum to fail, a bad download would otherwise be reused for ever.
        download.unlink()
        raise


def _close_if_refused(response: Any, **unused: Any) -> None:
    """pooch raises on such a response, and leaves its connection open."""
    if not response.ok:
        response.close()


def _unpack(download: Path, name: str) -> bytes:
    if download.suffix == ".zip":
        with zipfile.ZipFile(download) as zipped:
            for path in zipped.namelist():
                if PurePosixPath(path).name == name:
                    return zipped.read(path)
    else:
        with tarfile.open(download) as archive:
            for member in archive:
                if PurePosixPath(member.name).name == name and (content := archive.extractfile(member)):
                    return content.read()
    raise ValueError(f"{name} is not in the archive")
