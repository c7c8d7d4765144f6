"""Keep the texts of sets with no open licence, and the replies that may quote them, off the page and the tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pragmaprobe.data.licences import HIDDEN, is_closed
from pragmaprobe.reports.own_page import CODE

_TEXTS = {
    "audit_verdicts": ("reason",),
    "captions": ("caption",),
    "checks": ("detail",),
    "flips": ("question", "gold", "answer"),
    "free_answers": ("question", "gold", "answer"),
    "key": ("question", "answer"),
    "pairs": ("chosen", "rejected"),
    "regions": ("words",),
    "replies": ("reply",),
    "sample_answers": ("question", "answer"),
    "verdicts": ("reason",),
    "words": ("word",),
}
"""Every column that can hold a set's words, by table."""
_BY_STIMULUS = ("margins", "pairs", "points", "predictions", "regions", "stimuli", "words")
"""The tables that also carry a stimulus file's other columns."""
_IN_OWN_STUDIES = {"context", "option", "options", "prompt", "sentence", "text", "utterance"}
_IN_OWN_STUDIES |= {"answer", "caption", "chosen", "gold", "question", "reason", "rejected", "reply", "word", "words"}
"""In any table of a user's own study, unless the column holds numbers."""
_OWN_TEXTS = "audit_verdicts"
"""The audit is on the bundled scenarios."""
_NOTHING_BUT_TEXTS = "sample_answers"
EXAMPLE = "example"
_WITHOUT_TEXTS: dict[str, Any] = {"texts": None, "thumbnails": {}, EXAMPLE: None}
"""The pages' arguments that hold sentences or images."""


@dataclass(frozen=True)
class Hiding:
    """What a run keeps to itself: by the user's choice all or nothing, and else the sets with no open licence."""

    choice: bool | None
    closed: frozenset[str]
    is_own_study: bool
    carried: tuple[str, ...] = ()
    """The columns of a stimulus file that hold texts."""

    @classmethod
    def of(cls, record: Mapping[str, Any]) -> "Hiding":
        # Version 0.1.0 wrote `hide_texts: false` where nobody had chosen, so only its `true` counts.
        choices: dict[str | None, bool] = {"hidden": True, "shown": False}
        choice = choices.get(record.get("texts"), record.get("hide_texts") or None)
        sets = {section: record.get(section) for section in ("data", "tests")}
        closed = frozenset([*_closed_sets(sets), *record.get("closed_sets", ())])
        return cls(choice, closed, CODE in record, tuple(record.get("text_columns", ())))

    def table(self, name: str, table: pd.DataFrame) -> pd.DataFrame:
        """The table itself if it has nothing to hide. Beside an open set's rows, a closed one's are marked."""
        columns = self._text_columns(name, table)
        if not columns or self.choice is False:
            return table
        if self.choice or "dataset" not in table:
            hides = self.choice or (self.closed and name != _OWN_TEXTS)
            return table.drop(columns=columns) if hides else table
        closed = table["dataset"].map(lambda own: own in self.closed or is_closed(own)).astype(bool)
        if not (table.loc[closed, columns] != HIDDEN).any(axis=None):
            return table
        if closed.all():
            return table.drop(columns=columns)
        return table.assign(**{column: table[column].mask(closed, HIDDEN) for column in columns})

    def tables(self, tables: Mapping[str, pd.DataFrame]) -> dict[str, pd.DataFrame]:
        shown = {name: self.table(name, table) for name, table in tables.items()}
        if _NOTHING_BUT_TEXTS in shown and "answer" not in shown[_NOTHING_BUT_TEXTS]:
            del shown[_NOTHING_BUT_TEXTS]
        return shown

    def facts(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        hides = bool(self.closed) if self.choice is None else self.choice
        return {name: _WITHOUT_TEXTS.get(name, value) if hides else value for name, value in facts.items()}

    def _text_columns(self, name: str, table: pd.DataFrame) -> list[str]:
        if self.is_own_study:
            return [column for column in table.select_dtypes(exclude=["number", "bool"]) if column in _IN_OWN_STUDIES]
        columns = dict.fromkeys([*_TEXTS.get(name, ()), *(self.carried if name in _BY_STIMULUS else ())])
        return [column for column in columns if column in table]


def lacks_texts(facts: Mapping[str, Any]) -> bool:
    """Whether a page's stored arguments are those of a run that hid its texts."""
    return any(name in facts and facts[name] == empty for name, empty in _WITHOUT_TEXTS.items())


def _closed_sets(data: Any) -> Iterator[str]:
    """From run.json's `data`, however a study nests it. A reply can also quote the solved examples before it."""
    if not isinstance(data, dict):
        return
    names = [
        own["name"] for own in (data, data.get("examples")) if isinstance(own, dict) and "hash" in own and "name" in own
    ]
    if any(map(is_closed, names)):
        yield names[0]
    for inner in data.values():
        yield from _closed_sets(inner)
