"""Find a region's words in each row, by their characters. Which tokens those are is up to each model."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.tables import column_name
from pragmaprobe.data.scripts import is_inside_a_word
from pragmaprobe.data.stimuli import Span, Stimulus, StimulusSet
from pragmaprobe.data.tidy import LAST, before
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.sentences import listed

MARKED, CONTEXT, TEXT = "marked", "context", "text"
BUILT_IN = (CONTEXT, TEXT, LAST, MARKED)
_ROWS_NAMED = 8
_CURLY = "\N{LEFT SINGLE QUOTATION MARK}\N{RIGHT SINGLE QUOTATION MARK}"
_CURLY += "\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}"
_STRAIGHT = str.maketrans(_CURLY, "''\"\"")


@dataclass(frozen=True)
class Region:
    name: str
    spans: Sequence[Span]
    """In each row's prompt. For `last`, that of the last word."""

    def bare(self, stimuli: StimulusSet) -> "Region":
        """In the prompts without their final punctuation."""
        return Region(self.name, [row.in_bare_prompt(at) for row, at in zip(stimuli.stimuli, self.spans, strict=True)])


class _Lacking(Exception):
    """Its message says what is wrong with a row, and what to do."""


def find_regions(stimuli: StimulusSet, names: Sequence[str]) -> list[Region]:
    """Refuse a region that some row lacks or has twice."""
    found = [search(stimuli, name) for name in {column_name(name): name for name in names}.values()]
    if faults := [described(stimuli, region.name, faults) for region, faults in found if faults]:
        raise PragmaprobeError(f"{stimuli.name}: {' '.join(faults)}")
    return [region for region, _ in found]


def search(stimuli: StimulusSet, name: str) -> tuple[Region, dict[int, str]]:
    """The region, and what is wrong in each row that has no one place for it."""
    column, known = column_name(name), dict.fromkeys(own for each in stimuli.stimuli for own in each.columns)
    if column in BUILT_IN and column in known:
        raise PragmaprobeError(f"{stimuli.name}: every row has a region {column!r}; give your column another name.")
    if column not in (*BUILT_IN, *known):
        raise PragmaprobeError(
            f"{stimuli.name} has no column {name!r} for --region; choose from {', '.join([*known, *BUILT_IN])}."
        )
    spans, faults = [], {}
    for row, stimulus in enumerate(stimuli.stimuli):
        try:
            spans.append(_span(stimulus, column))
        except _Lacking as fault:
            spans.append((0, 0))
            faults[row] = str(fault)
    return Region(plain(name), spans), faults


def preceding(stimuli: StimulusSet, region: Region) -> Region | None:
    """All the words before a region. None if it opens some row."""
    stops = [len(text[:start].rstrip()) for text, (start, _) in zip(stimuli.texts, region.spans, strict=True)]
    return Region(before(region.name), [(0, stop) for stop in stops]) if all(stops) else None


def described(stimuli: StimulusSet, region: str, faults: Mapping[int, str]) -> str:
    """Name the rows that have each fault."""
    rows = defaultdict(list)
    for row, fault in faults.items():
        rows[fault].append(row)
    return " ".join(f"In {named_rows(stimuli, own)}, the region {region!r} {fault}." for fault, own in rows.items())


def named_rows(stimuli: StimulusSet, rows: Sequence[int]) -> str:
    shown = [stimuli.stimuli[row] for row in rows[:_ROWS_NAMED]]
    names = [each.place or f"the row with the id {excerpt(each.item)}" for each in shown]
    return listed(names + [f"{len(rows) - len(shown):,} more"] * (len(rows) > len(shown)))


def _span(stimulus: Stimulus, column: str) -> Span:
    prompt = stimulus.prompt()
    if column == TEXT:
        return stimulus.text_start, len(prompt)
    if column == LAST:
        return len(prompt) - len(stimulus.text.split()[-1]), len(prompt)
    if column == CONTEXT:
        if not stimulus.context:
            raise _Lacking("is empty; fill it in")
        return 0, len(stimulus.context)
    if column in stimulus.spans:
        return _in_prompt(stimulus, stimulus.spans[column])
    marks = [_in_prompt(stimulus, mark) for mark in stimulus.marks]
    if column == MARKED:
        if len(marks) != 1:
            raise _Lacking(f"{'occurs more than once' if marks else 'is missing'}; mark one run of words [[like this]]")
        return marks[0]
    if not (words := stimulus.columns.get(column, "").strip()):
        raise _Lacking("is empty; fill it in")
    found = _occurrences(words, stimulus.context, 0) + _occurrences(words, stimulus.text, stimulus.text_start)
    picked = [span for span in marks if _occurrences(words, prompt[slice(*span)], span[0]) == [span]]
    if len(found) != 1 and len(picked) == 1:
        return picked[0]
    if not found:
        raise _Lacking("is missing; write it as whole words of the text or the context")
    if len(found) > 1:
        raise _Lacking("occurs more than once; mark the one that you mean [[like this]]")
    return found[0]


def _in_prompt(stimulus: Stimulus, span: Span) -> Span:
    shift = stimulus.text_start - len(stimulus.context) if span[0] >= len(stimulus.context) else 0
    return span[0] + shift, span[1] + shift


def _occurrences(words: str, text: str, shift: int) -> list[Span]:
    """Letter case, spacing and the curl of a quotation mark make no difference."""
    pattern = r"\s+".join(map(re.escape, words.translate(_STRAIGHT).split()))
    spans = (found.span(1) for found in re.finditer(f"(?=({pattern}))", text.translate(_STRAIGHT), re.IGNORECASE))
    whole = (span for span in spans if not any(is_inside_a_word(text, place) for place in span))
    return [(start + shift, stop + shift) for start, stop in whole]
