"""The published sets whose texts and images may not be passed on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import PurePath

CLOSED = (
    *("coco", "direct", "imppres", "multiprageval", "pragmega", "pragmega_no_story", "pub", "scalar"),
    *("swda", "switchboard"),
)
"""No open licence is known to cover all their content. PUB adapts other sets, and IMPPRES bars commercial use."""
HIDDEN = "[hidden]"
"""Stands for a closed set's text in a table that also has an open set's."""
WITH_TEXTS = "parts/with-texts"
"""Where a run folder keeps the tables whose texts it hides, whole."""
_COCO_FILE = re.compile(r"captions_(train|val)20\d\d\.json|dataset_coco\.json")
_LOADED = re.compile(r"( \(loaded( .*)?\))+$")
_NOTED = ContextVar[set[str] | None]("noted", default=None)


def origin(source: str) -> str:
    """The set that a source was loaded from, whose licence and published prompts it keeps."""
    return _LOADED.sub("", source)


def is_closed(source: str) -> bool:
    """Takes a set as a study names it: `NAME`, `NAME:SPLIT` or a file. Other files are the user's own."""
    name = origin(source).lower()
    return name.partition(":")[0] in CLOSED or bool(_COCO_FILE.match(PurePath(name).name))


@contextmanager
def noting_closed() -> Iterator[set[str]]:
    """Collect the names of the closed sets that are loaded in this block."""
    noted: set[str] = set()
    token = _NOTED.set(noted)
    try:
        yield noted
    finally:
        _NOTED.reset(token)


def note_loaded(source: str) -> str:
    """Tell `noting_closed` of a set, and give its name back."""
    if (noted := _NOTED.get()) is not None and is_closed(source):
        noted.add(source)
    return source
