"""Sentences that cross the levels of some factors, and sets of them."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import pandas as pd
import regex

from pragmaprobe.data import grouping
from pragmaprobe.data.dialogues import Dialogue, Turn
from pragmaprobe.data.questions import plain
from pragmaprobe.data.sampling import in_turn
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.storage import digest

FACTORS: tuple[str, ...] = ("form", "intent")
UNITS = ("group", "task", "frame")
Span = tuple[int, int]
"""The first character, and the one after the last."""
Response = tuple[str, float]
"""A participant, who may have no name, and their number."""

# The marks that end a sentence in any script, also before closing quotation marks and brackets.
_ENDING = regex.compile(
    r"""(?r)[\s\p{Terminal_Punctuation}…]+(?=[\p{Quotation_Mark}\p{Close_Punctuation}\s\p{Terminal_Punctuation}]*\Z)"""
)


@dataclass(frozen=True)
class Stimulus:
    item: str
    text: str
    levels: tuple[str, ...]
    """One for each of the set's factors."""
    context: str = ""
    group: str = ""
    task: str = ""
    frame: str = ""
    written_group: str | None = None
    """The file's cell `group`, where the group was found in another way."""
    turns: tuple[Turn, ...] = ()
    """The context with its roles, if it came as chat messages."""
    separator: str = "\n"
    """Between the context and the text."""
    marks: tuple[Span, ...] = ()
    """Of the [[marked]] words, counted through the context and straight on through the text."""
    spans: Mapping[str, Span] = field(default_factory=dict, hash=False)
    """Of the regions that the text was put together from, counted likewise."""
    columns: Mapping[str, str] = field(default_factory=dict, hash=False)
    """The file's other cells."""
    responses: Mapping[str, tuple[Response, ...]] = field(default_factory=dict, hash=False)
    """By rating."""
    place: str = field(default="", compare=False)
    """As in "row 7"."""

    @property
    def as_written(self) -> tuple[object, ...]:
        group = self.group if self.written_group is None else self.written_group
        written = self.item, self.text, self.levels, self.context, group, self.task, self.frame
        return (*written, self.turns, self.separator) if self.turns or self.separator != "\n" else written

    @property
    def text_start(self) -> int:
        """In the prompt."""
        return len(self.context) + len(self.separator) if self.context else 0

    def prompt(self, *, bare: bool = False) -> str:
        """What a model reads: the context, and then the text, `bare` of its final punctuation.

        In a dialogue the text is the next turn: the assistant's after the user's, and otherwise the user's.
        """
        text = _bare(self.text) if bare else self.text
        if self.turns:
            role = "assistant" if self.turns[-1][0] == "user" else "user"
            return Dialogue([*self.turns, (role, text)], self.separator)
        return self.separator.join(filter(None, (self.context, text)))

    def in_bare_prompt(self, span: Span) -> Span:
        """Where these characters of the prompt lie once the final punctuation is gone."""
        removed = [found.span() for found in _ENDING.finditer(self.text)] if _bare(self.text) != self.text else []
        start, stop = (
            place - sum(min(max(place - self.text_start - low, 0), high - low) for low, high in removed)
            for place in span
        )
        return start, stop


@dataclass(frozen=True)
class StimulusSet:
    name: str
    factors: tuple[str, ...]
    stimuli: tuple[Stimulus, ...]
    credit: str = ""
    """Who wrote and labelled the sentences, and which of a published set's rows are left out."""
    ratings: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.stimuli)

    @property
    def content_hash(self) -> str:
        return digest([self.factors, [stimulus.as_written for stimulus in self.stimuli]])

    @property
    def texts(self) -> list[str]:
        """The prompts, ready for `capture`."""
        return [stimulus.prompt() for stimulus in self.stimuli]

    @cached_property
    def groups(self) -> list[str]:
        """Each row's group. Groups that have a row's words in common are one, so that no probe is tested on them."""
        names = group_names(self.stimuli)
        return [names[first] for first in grouping.joined(names, _wordings(self.stimuli))]

    @property
    def labels(self) -> pd.DataFrame:
        """A row for each sentence: its levels, its group, and its task and frame where the set has them."""
        units = {unit: [getattr(s, unit) for s in self.stimuli] for unit in UNITS} | {"group": self.groups}
        levels = dict(zip(self.factors, zip(*(s.levels for s in self.stimuli), strict=True), strict=True))
        return pd.DataFrame(
            levels | {unit: names for unit, names in units.items() if any(names) and unit not in levels}
        )

    def sample(self, limit: int | None = None, per_cell: int | None = None, seed: int = 0) -> "StimulusSet":
        """Take whole groups from each task and cell in turn, up to `limit` sentences and `per_cell` in a cell."""
        groups = group_names(self.stimuli)
        members: dict[str, list[Stimulus]] = defaultdict(list)
        for group, stimulus in zip(groups, self.stimuli, strict=True):
            members[group].append(stimulus)
        # A group that is rare in its mix of cells must not come up as often as a whole cell does.
        strata = {group: (rows[0].task, min(s.levels for s in rows)) for group, rows in members.items()}
        chosen: set[str] = set()
        taken: Counter[tuple[str, ...]] = Counter()
        for group in in_turn(strata, seed):
            grown = taken + Counter(stimulus.levels for stimulus in members[group])
            if grown.total() <= (limit or len(self)) and max(grown.values()) <= (per_cell or len(self)):
                chosen.add(group)
                taken = grown
        if lost := {stimulus.levels for stimulus in self.stimuli} - set(taken):
            raise PragmaprobeError(
                f"The sample of {self.name} takes whole groups, and has no room for one with the cell "
                f"{', '.join(min(lost))}; raise --limit or --per-cell."
            )
        return replace(self, stimuli=tuple(s for group, s in zip(groups, self.stimuli, strict=True) if group in chosen))


def group_names(stimuli: Sequence[Stimulus]) -> list[str]:
    """Rows that name no group form groups by the texts and contexts that they share, named after their first row."""
    named = [stimulus.group for stimulus in stimuli]
    if all(named):
        return named
    free = [stimulus for stimulus in stimuli if not stimulus.group]
    firsts = grouping.items([plain(_bare(s.text)) for s in free], [plain(s.context) for s in free], _wordings(free))
    taken = set(named)
    found = (f"of row {free[first].item}" if free[first].item in taken else free[first].item for first in firsts)
    return [name or next(found) for name in named]


def _wordings(stimuli: Sequence[Stimulus]) -> list[str]:
    return [plain(stimulus.prompt(bare=True)) for stimulus in stimuli]


def _bare(text: str) -> str:
    return _ENDING.sub("", text) or text
