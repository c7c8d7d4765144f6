"""Read captions from COCO's JSON, the Karpathy split's JSON, or a user's table."""

import json
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from pragmaprobe.data.images import CaptionedImage
from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.columns import Layout, read_own_table
from pragmaprobe.data.readers.limits import require_shallow_json, text_and_notices
from pragmaprobe.data.readers.spellings import name_lookalikes
from pragmaprobe.data.readers.tables import SUFFIXES, require_whole_characters
from pragmaprobe.data.sources import is_table
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line
from pragmaprobe.progress import say

LONGEST_CAPTION = 2000
_LAYOUT = Layout("captions", ("image", "caption", "split"))


class _Entry(NamedTuple):
    place: str
    file: str
    captions: list[str]
    split: str


def captions_file(source: Path) -> Path:
    """A folder holds one table, or one that is named `captions`."""
    if is_table(source):
        return source
    if not source.is_dir():
        raise PragmaprobeError(f"{source} does not exist; give scenes, coco, a captions file, or its folder.")
    tables = sorted(file for file in source.glob("[!.~]*") if file.suffix.lower() in SUFFIXES)
    named = [file for file in tables if file.stem.lower() == "captions"]
    # A .txt file beside a table is a README or a licence.
    tables = [file for file in named or tables if file.suffix.lower() != ".txt"] or named or tables
    if len(tables) != 1:
        raise PragmaprobeError(f"{source} holds {len(tables)} tables; name the one with the columns image and caption.")
    return tables[0]


def read_captions(path: Path, folder: Path | None = None) -> list[CaptionedImage]:
    """Images are looked for in `folder`, or else beside the file. COCO keeps them beside its `annotations`."""
    entries = _published_entries(path) or list(_table_entries(path))
    own = path.stem.removeprefix("captions_")
    roots = [folder, folder / own] if folder else [path.parent, path.parent / "images", path.parent.parent / own]
    root = next((root for root in roots if any(_found(root, each.file).is_file() for each in entries[:20])), roots[0])
    _listing.cache_clear()
    images: dict[Path, CaptionedImage] = {}
    for entry in entries:
        file = _found(root, entry.file)
        held = images.get(file) or CaptionedImage(_name(file, root), (), file, entry.split)
        if held.split != entry.split:
            raise PragmaprobeError(f"{entry.place}: {entry.file} is in two splits; give all its rows the same one.")
        captions = [" ".join(caption.split()) for caption in entry.captions]
        require_whole_characters(
            f"{entry.place}: the entry for {excerpt(entry.file)}", " ".join((entry.file, *captions))
        )
        if any(len(caption) > LONGEST_CAPTION for caption in captions):
            raise PragmaprobeError(f"{entry.place}: a caption has over {LONGEST_CAPTION} characters; shorten it.")
        # Sorted, so that the order of the rows decides nothing.
        distinct = tuple(sorted(filter(None, {*held.captions, *captions})))
        images[file] = CaptionedImage(held.item, distinct, file, entry.split)
    _listing.cache_clear()
    if empty := [entry for entry in entries for caption in entry.captions if not caption]:
        say(f"{empty[0].place}: a caption of {excerpt(empty[0].file)} is empty. Empty captions left out: {len(empty)}.")
    return list(images.values())


def _published_entries(path: Path) -> list[_Entry]:
    """None, unless the file is in one of the two published layouts."""
    if path.suffix.lower() != ".json":
        return []
    text, notices = text_and_notices(path)
    require_shallow_json(path, text)
    try:
        content = json.loads(text)
    except ValueError:
        return []
    if not isinstance(content, dict) or not isinstance(images := content.get("images"), list):
        return []
    try:
        if "annotations" in content:
            entries = list(_coco(str(path), images, content["annotations"]))
        else:
            entries = list(_karpathy(str(path), images)) if images and "sentences" in images[0] else []
    except (KeyError, TypeError, AttributeError) as error:
        raise PragmaprobeError(
            f"{path} is laid out like COCO or the Karpathy split, but a record lacks or misstates {first_line(error)}; "
            "use the published captions file."
        ) from error
    if entries and notices:
        say(" ".join(notices))
    return entries


def _coco(place: str, images: Iterable[Any], annotations: Iterable[Any]) -> Iterator[_Entry]:
    files: dict[Any, str] = {}
    for image in images:
        if files.setdefault(image["id"], image["file_name"].strip()) != image["file_name"].strip():
            raise PragmaprobeError(f"{place}: two images have the id {image['id']!r}; give each its own.")
    yield from (_Entry(place, file, [], "") for file in files.values())
    for each in annotations:
        if each["image_id"] not in files:
            raise PragmaprobeError(f"{place}: a caption is for the image {each['image_id']!r}, which is not listed.")
        yield _Entry(place, files[each["image_id"]], [each["caption"].strip()], "")


def _karpathy(place: str, images: Iterable[Any]) -> Iterator[_Entry]:
    for image in images:
        file = str(PurePosixPath(image.get("filepath", ""), image["filename"]))
        yield _Entry(place, file, [sentence["raw"].strip() for sentence in image["sentences"]], plain(image["split"]))


def _table_entries(path: Path) -> Iterator[_Entry]:
    rows = read_own_table(path, ("image", "caption"), _LAYOUT)
    if unused := dict.fromkeys(name for row in rows for name in row.cells if name not in _LAYOUT):
        say(f"{path}: not using the columns {', '.join(map(excerpt, unused))}. Each caption takes a row of its own.")
    filled = ["image", "split"] if any(row.text("split") for row in rows) else ["image"]
    name_lookalikes(path, "split", (plain(row.text("split")) for row in rows))
    for row in rows:
        for column in filled:
            if not row.text(column):
                raise row.fault(f"{column!r} is empty; fill it in on every row")
        cell = row.cells.get("caption")
        captions = [row.as_text(each, "caption") for each in (cell if isinstance(cell, list) else [cell])]
        yield _Entry(row.place, row.text("image"), captions, plain(row.text("split")))


def _found(root: Path, name: str) -> Path:
    """A name may be typed with backslashes, in another letter case, or with its accents encoded in another way."""
    file = root
    for step in PurePosixPath(name.replace("\\", "/")).parts:
        alike = _listing(file).get(plain(step), [])
        file = alike[0] if len(alike) == 1 else file / step
    return file


@cache
def _listing(folder: Path) -> dict[str, list[Path]]:
    files: dict[str, list[Path]] = {}
    for file in folder.glob("*"):
        files.setdefault(plain(file.name), []).append(file)
    return files


def _name(file: Path, root: Path) -> str:
    return (file.relative_to(root) if file.is_relative_to(root) else file).as_posix()
