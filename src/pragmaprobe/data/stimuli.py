"""Sentences that cross the levels of some factors, and sets of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import pandas as pd
import regex

from pragmaprobe.data import grouping
from pragmaprobe.data.questions import plain
from pragmaprobe.data.sampling import in_turn
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.storage import digest

FACTORS: tuple[str, ...] = ("form", "intent")
UNITS = ("group", "task", "frame")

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

    @property
    def as_written(self) -> tuple[object, ...]:
        group = self.group if self.written_group is None else self.written_group
        return self.item, self.text, self.levels, self.context, group, self.task, self.frame

    def prompt(self, *, bare: bool = False) -> str:
        """What a model reads: the context on a line of its own, then the text, `bare` of its final punctuation."""
        return "\n".join(filter(None, (self.context, _bare(self.text) if bare else self.text)))


@dataclass(frozen=True)
class StimulusSet:
    name: str
    factors: tuple[str, ...]
    stimuli: tuple[Stimulus, ...]
    credit: str = ""
    """Who wrote and labelled the sentences, and which of a published set's rows are left out."""

    def __len__(self) -> int:
        return len(self.stimuli)

    @property
    def content_hash(self) -> str:
        return digest([self.factors, [stimulus.as_written for stimulus in self.stimuli]])

    @property
    def texts(self) -> list[str]:
        """The prompts, ready for `capture`."""
        return [stimulus.prompt() for stimulus in self.stimuli]

    @property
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
