"""Keep a model's scores of each token, and turn them into the tables of words and of regions."""

import io
from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.tables.people import Subject
from pragmaprobe.data.regions import MARKED, TEXT, Region
from pragmaprobe.data.row_columns import row_columns, with_row_columns
from pragmaprobe.data.scripts import ends_unspaced
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import LAST, WORD_MEASURES, Tables
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.data.word_scores import Scores, by_span, by_word


@dataclass(frozen=True)
class Scored:
    """Token by token, so that a run's regions can change without a model."""

    tokens: Tokens
    scores: Scores

    def packed(self) -> str:
        arrays: dict[str, Any] = {each.name: getattr(self.tokens, each.name) for each in fields(Tokens)} | {
            **self.scores
        }
        np.savez_compressed(buffer := io.BytesIO(), **arrays)
        return b64encode(buffer.getvalue()).decode()

    @classmethod
    def unpacked(cls, text: str) -> "Scored":
        arrays = dict(np.load(io.BytesIO(b64decode(text))))
        return cls(Tokens(*(arrays.pop(each.name) for each in fields(Tokens))), arrays)

    @classmethod
    def joined(cls, parts: Sequence["Scored"]) -> "Scored":
        scores = {name: np.concatenate([part.scores[name] for part in parts]) for name in parts[0].scores}
        return cls(Tokens.joined([part.tokens for part in parts]), scores)


def region_names(stimuli: StimulusSet, given: Sequence[str]) -> Sequence[str]:
    if given:
        return given
    if any(each.marks for each in stimuli.stimuli):
        return [MARKED]
    return [TEXT] if any(ends_unspaced(each.text) for each in stimuli.stimuli) else [TEXT, LAST]


def word_tables(stimuli: StimulusSet, regions: Sequence[Region], scored: Mapping[Subject, Scored]) -> Tables:
    """`words` repeats every column for each word, and so holds its texts as categories."""
    texts, columns, rows = stimuli.texts, row_columns(stimuli), np.arange(len(stimuli))
    names = pd.DataFrame({"id": [each.item for each in stimuli.stimuli], "group": stimuli.groups})
    by_region, by_words = [], []
    for (model, prompt_format), own in scored.items():
        own.tokens.require_whole(stimuli, regions, model)
        key = {"model": model, "prompt_format": prompt_format}
        for region in regions:
            words = [str(text[start:stop]) for text, (start, stop) in zip(texts, region.spans, strict=True)]
            sums = by_span(region.spans, own.tokens, own.scores)
            by_region.append(pd.DataFrame({**key, **names, "region": region.name, "words": words, **sums}))
        by_words.append(_words(by_word(texts, own.tokens, own.scores), key, regions))
    table = _stacked(by_words)
    of_word = table.pop("row").to_numpy()
    for place, (name, values) in enumerate(_as_categories(names).items(), 2):
        table.insert(place, str(name), values.array.take(of_word))
    return {
        "regions": with_row_columns(_stacked(by_region), columns, np.tile(rows, len(by_region))),
        "words": with_row_columns(table, _as_categories(columns), of_word),
    }


def _words(words: pd.DataFrame, key: Mapping[str, str], regions: Sequence[Region]) -> pd.DataFrame:
    """A word's region is the shortest one that overlaps it."""
    starts, rows = words.pop("start").to_numpy(), words["row"].to_numpy()
    stops = starts + words["word"].cat.categories.str.len().to_numpy(np.int32)[words["word"].cat.codes]
    codes, shortest = np.zeros(len(words), np.int16), np.full(len(words), np.iinfo(np.int32).max, np.int32)
    for code, region in enumerate(regions, 1):
        first, last = np.array(region.spans, dtype=np.int32)[rows].T
        closer = (starts < last) & (stops > first) & (last - first < shortest)
        codes[closer], shortest[closer] = code, (last - first)[closer]
    for place, (name, value) in enumerate(key.items()):
        words.insert(place, name, pd.Categorical.from_codes(np.zeros(len(words), np.int8), [value]))
    categories = ["", *(region.name for region in regions)]
    words.insert(words.columns.get_loc("position"), "region", pd.Categorical.from_codes(codes, categories))
    return words


def _stacked(pieces: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Categories stay categories, and masked and causal models' measures come in one order."""
    for name in pieces[0].select_dtypes("category"):
        every = pd.Index(np.concatenate([piece[name].cat.categories for piece in pieces]), dtype="str").unique()
        for piece in pieces:
            piece[name] = piece[name].cat.set_categories(every)
    table = pd.concat(pieces, ignore_index=True)
    measures = list(filter(table.__contains__, WORD_MEASURES))
    return table[[*table.columns.drop(measures), *measures]]


def _as_categories(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
