"""How large a user's file may be. Each limit is checked before the work that it guards."""

import re
from pathlib import Path

import numpy as np

from pragmaprobe.data.readers.decoding import decoded
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.progress import say

LARGEST_FILE_MB = 200
MOST_ROWS = 2_000_000
"""Empty ones count, and a spreadsheet can save a million of those."""
MOST_COLUMNS = 20_000
MOST_CELLS = 20_000_000
LONGEST_TEXT = 100_000
DEEPEST_JSON = 100

_NOT_A_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^][{}"]++', re.DOTALL)


def read_text(path: Path, largest_mb: float = LARGEST_FILE_MB) -> str:
    text, notices = text_and_notices(path, largest_mb)
    for notice in notices:
        say(notice)
    return text


def text_and_notices(path: Path, largest_mb: float = LARGEST_FILE_MB) -> tuple[str, list[str]]:
    """For a reader that may find that the file is of another kind, and should then say nothing."""
    require_size(path, largest_mb)
    text, notices = decoded(path)
    require_at_most(path, text.count("\n"), MOST_ROWS, "rows")
    require_at_most(path, sum(map(text.count, ",;\t|[{")), MOST_CELLS, "separators")
    return text, notices


def require_shallow_json(path: Path, text: str) -> None:
    marks = np.frombuffer(_NOT_A_BRACKET.sub("", text).encode(), np.uint8)
    steps = np.where((marks == ord("[")) | (marks == ord("{")), np.int8(1), np.int8(-1))
    if steps.cumsum(dtype=np.int32).max(initial=0) > DEEPEST_JSON:
        raise PragmaprobeError(f"{path} is nested deeper than the limit of {DEEPEST_JSON} levels; flatten it.")


def require_size(path: Path, largest_mb: float = LARGEST_FILE_MB) -> None:
    require_bytes(path, path.stat().st_size, largest_mb)


def require_bytes(place: object, size: int, largest_mb: float = LARGEST_FILE_MB) -> None:
    if size > largest_mb * 2**20:
        raise PragmaprobeError(f"{place} is larger than the limit of {largest_mb:g} MB; split or shorten it.")


def require_at_most(place: object, count: int, most: int, things: str) -> None:
    if count > most:
        raise PragmaprobeError(f"{place} has more than the limit of {most:,} {things}; remove some, or split it.")
