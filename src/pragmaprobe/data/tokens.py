"""Where the tokens of some texts lie among their characters, and so in which word and region."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import regex
from jaxtyping import Bool, Int

from pragmaprobe.data.regions import Region, described
from pragmaprobe.data.scripts import is_inside_a_word, is_unspaced
from pragmaprobe.data.stimuli import Span, StimulusSet
from pragmaprobe.errors import PragmaprobeError

_PUNCTUATION = regex.compile(r"\p{Punctuation}")


@dataclass(frozen=True)
class Tokens:
    """Those that hold the texts' own characters, text after text. A template's tokens are not among them."""

    counts: Int[np.ndarray, "text"]
    places: Int[np.ndarray, "token"]
    """Among all the ids of the token's prompt."""
    starts: Int[np.ndarray, "token"]
    stops: Int[np.ndarray, "token"]
    """Without white space. A token of white space alone starts and stops where the next word begins."""
    begins_word: Bool[np.ndarray, "token"]

    @classmethod
    def of(cls, text: str, offsets: Sequence[Span]) -> "Tokens":
        """`offsets` are a tokenizer's. A word is what lies between spaces, or without them a token of whole letters."""
        found: list[tuple[int, int, int, bool]] = []
        end, last_start, reached = len(text.rstrip()), -1, 0
        for place, (low, high) in enumerate(offsets):
            if high <= 0 or low >= end:
                continue
            start = max(low, 0)
            while text[start].isspace():
                start += 1
            stop = start + len(text[start:high].rstrip())
            is_new = start > last_start and start >= reached
            found.append((place, start, stop, not found or (is_new and _may_begin_word(text, start))))
            last_start, reached = start, max(reached, stop)
        places, starts, stops, begins = np.array(found, dtype=np.int32).reshape(-1, 4).T
        return cls(np.array([len(found)], dtype=np.int32), places, starts, stops, begins.astype(bool))

    @classmethod
    def joined(cls, parts: Sequence["Tokens"]) -> "Tokens":
        return cls(*(np.concatenate([getattr(part, each.name) for part in parts]) for each in fields(cls)))

    @cached_property
    def rows(self) -> Int[np.ndarray, "token"]:
        """Each token's text."""
        return np.repeat(np.arange(len(self.counts), dtype=np.int32), self.counts)

    def inside(self, spans: Sequence[Span]) -> Bool[np.ndarray, "token"]:
        """Given a span in each text. The space before a word belongs to it."""
        start, stop = np.array(spans, dtype=np.int32)[self.rows].T
        return (self.starts >= start) & (self.starts < stop)

    def faults(self, spans: Sequence[Span], model: str) -> dict[int, str]:
        """The texts whose span is no run of whole tokens."""
        edges = np.array(spans, dtype=np.int32)[self.rows]
        split = ((self.starts[:, None] < edges) & (self.stops[:, None] > edges)).any(1)
        empty = np.bincount(self.rows[self.inside(spans)], minlength=len(spans)) == 0
        lost = f"has no token in {model}, whose tokenizer drops its characters; use another model"
        cut = f"splits a token of {model}; widen it by the characters next to it, such as a closing mark"
        return dict.fromkeys(np.flatnonzero(empty).tolist(), lost) | dict.fromkeys(self.rows[split].tolist(), cut)

    def require_whole(self, stimuli: StimulusSet, regions: Sequence[Region], model: str) -> None:
        found = [(region.name, self.faults(region.spans, model)) for region in regions]
        if faults := [described(stimuli, name, dict(sorted(own.items()))) for name, own in found if own]:
            raise PragmaprobeError(f"{stimuli.name}: {' '.join(faults)}")

    def ranges(self, spans: Sequence[Span]) -> list[range]:
        """In each prompt, the ids from a span's first token to its last."""
        inside = np.flatnonzero(self.inside(spans) & (self.stops > self.starts))
        rows, texts = self.rows[inside], np.arange(len(spans))
        firsts, lasts = np.searchsorted(rows, texts), np.searchsorted(rows, texts, side="right") - 1
        return list(map(range, self.places[inside[firsts]].tolist(), (self.places[inside[lasts]] + 1).tolist()))


def _may_begin_word(text: str, start: int) -> bool:
    if text[start - 1].isspace():
        return True
    if text[start - 1 : start + 1].isascii() or _PUNCTUATION.match(text[start]) or is_inside_a_word(text, start):
        return False
    return is_unspaced(text[start]) or is_unspaced(text[start - 1])
