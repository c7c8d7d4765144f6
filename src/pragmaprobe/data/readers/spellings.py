"""Names that are typed in several ways in one column."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import regex

from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.tables import Row
from pragmaprobe.errors import excerpt
from pragmaprobe.progress import say

# Before a digit, a point or a hyphen is part of a number, but 1.0 is how pandas writes 1.
_EASILY_MISSED = regex.compile(r"(?<=\d)\.0$|[\p{Format}\s]|\p{Punctuation}(?!\d)")
_WIDE = {ord("\N{FULLWIDTH DIGIT ZERO}") + digit: str(digit) for digit in range(10)}
"""A Japanese or Chinese keyboard types digits in either width."""


def spell_alike(path: Path, rows: Sequence[Row], columns: Collection[str]) -> None:
    """A name that is typed in several ways, such as Irony and irony, takes its first spelling in its column."""
    for column in columns:
        first: dict[str, str] = {}
        for row in rows:
            if column in row.cells:
                row.cells[column] = first.setdefault(plain(row.text(column)).translate(_WIDE), row.text(column))
        name_lookalikes(path, column, first.values())


def name_lookalikes(path: Path, column: str, names: Iterable[str]) -> None:
    """Say which names differ only in punctuation or in the form of a letter. That may be meant, so they stay."""
    alike = defaultdict(list)
    for name in dict.fromkeys(names):
        if letters := _EASILY_MISSED.sub("", plain(unicodedata.normalize("NFKC", name))):
            alike[letters].append(name)
    if found := [" and ".join(map(excerpt, own)) for own in alike.values() if len(own) > 1]:
        more = f", and so in {len(found) - 1} more cases" if len(found) > 1 else ""
        say(f"{path}: in {column!r}, {found[0]} count as different{more}. If they are one, spell them alike.")
