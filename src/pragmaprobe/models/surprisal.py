"""How unexpected each word of a text is to a model."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool

from pragmaprobe.data.scripts import ends_unspaced, is_between_letters
from pragmaprobe.data.tidy import CORRECTED, ENTROPY, PSEUDO, SURPRISAL
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.data.word_scores import Scores, by_word
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.notices import notify
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.models.texts import checked_texts
from pragmaprobe.models.unknown import unknown_note
from pragmaprobe.progress import Advance, Progress, ignore, portion

TEXTS_AT_ONCE = 4000
MASKED_AT_ONCE = 200
"""A masked model reads a text once for each of its tokens."""
_SPACE_MARKS = ("\N{LATIN CAPITAL LETTER G WITH DOT ABOVE}", "\N{LOWER ONE EIGHTH BLOCK}")
"""How byte-level BPE and SentencePiece write a space."""


def surprisal(
    model: ModelSource,
    texts: Iterable[str],
    *,
    bos: bool = False,
    prompt_format: PromptFormat = "raw",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    cache: bool = True,
) -> pd.DataFrame:
    """Give each word's surprisal in bits, plain and corrected for the word's end, and the entropy before it.

    The column `text` holds the text's index. A word with nothing before it has no values, unless `bos` puts the start
    token there. A masked model gives `pseudo_log_likelihood` in place of the two surprisals.
    """
    texts, loaded = checked_texts(texts, "texts"), load_model(model)
    if not texts:
        raise PragmaprobeError("There is no text to score; pass at least one.")
    passages = list(tokenized(Prompter(loaded, prompt_format, system, template_options), texts, bos=bos))
    notify(loaded, unknown_note(loaded, [ids for each in passages for ids in each.ids], "texts"))
    tables = []
    with Progress() as progress:
        advance = progress.stage("scoring")
        for number, each in enumerate(passages):
            scores = each.scores(loaded, cache=cache, advance=portion(advance, number, len(passages)))
            words = by_word(texts[each.first :], each.tokens, scores).astype({"word": "str"})
            tables.append(words.assign(row=words["row"] + each.first))
    return pd.concat(tables, ignore_index=True).drop(columns="start").rename(columns={"row": "text"})


@dataclass(frozen=True, eq=False)
class Passages:
    """A run of texts that are scored together."""

    first: int
    """The index of its first text."""
    ids: Sequence[Any]
    """An array for each text, which takes a tenth of a tuple's memory."""
    tokens: Tokens
    is_spaced: Bool[np.ndarray, "text"]
    """Whether a space would follow the text's last word."""
    mask: int | None
    """A masked model's token."""
    masked_apart: Sequence[Bool[np.ndarray, "token"]] = ()
    """For a masked model, and for each text: the tokens that are not hidden with the one before them."""

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def cost(self) -> int:
        """The tokens that really run."""
        if self.mask is not None:
            return int(np.dot(self.tokens.counts, list(map(len, self.ids))))
        return count_nodes([item.ids for item in self._continuations()])

    def scores(self, model: Model, *, cache: bool = True, advance: Advance = ignore) -> Scores:
        """For each of `tokens`."""
        begins = np.zeros(1, bool) if self.mask is not None else _word_starts(model)
        items = self._continuations() if self.mask is None else list(self._masked(self.mask))
        spec = CaptureSpec(word_starts=np.packbits(begins).tobytes())
        bits = engine.run(model, items, spec, cache=cache, advance=advance).tokens / math.log(2)
        if self.mask is not None:
            return {PSEUDO: bits[:, 0], ENTROPY: bits[:, 1]}
        # Each text's rows of `bits` run from its first token that has one before it, to one past its last token.
        tokens, rows = self.tokens, self.tokens.rows
        answers = np.cumsum([0, *(len(item.answer) for item in items)])
        after = (answers[:-1] - [len(item.prompt) for item in items])[rows] + tokens.places + 1
        own = np.where(tokens.places[:, None] > 0, bits[after - 1], np.nan)
        is_last = after + 1 == answers[1:][rows]
        following = np.concatenate([item.answer for item in items])[after]
        ends_word = np.where(is_last, self.is_spaced[rows], begins[following])
        # A space that follows is evidence that the word has ended, so its cost moves from the next word to this one.
        moved = np.where(ends_word, -bits[after, 2], 0)
        returned = np.where(np.roll(is_last, 1) | (np.diff(tokens.places, prepend=-1) != 1), 0, np.roll(moved, 1))
        corrected = moved - returned - own[:, 0] if begins.any() else np.full(len(own), np.nan)
        return {SURPRISAL: -own[:, 0], CORRECTED: corrected, ENTROPY: own[:, 1]}

    @cached_property
    def _by_text(self) -> list[int]:
        return np.cumsum(self.tokens.counts)[:-1].tolist()

    def _continuations(self) -> list[Item]:
        """Each answer has a token too many, so that what would follow the text is predicted as well."""
        items = []
        for ids, places in zip(self.ids, np.split(self.tokens.places, self._by_text), strict=True):
            own, start = tuple(ids[: places[-1] + 1].tolist()), max(places[0], 1)
            items.append(Item(own[:start], own[start:] + own[-1:]))
        return items

    def _masked(self, mask: int) -> Iterator[Item]:
        """A token is hidden with the rest of its word, which would give it away (Kauf and Ivanova 2023)."""
        by_text = np.split(self.tokens.places, self._by_text)
        for ids, places, apart in zip(self.ids, by_text, self.masked_apart, strict=True):
            for word in np.split(places, np.flatnonzero(apart)[1:]):
                for index, place in enumerate(word.tolist()):
                    hidden = ids.copy()
                    hidden[word[index:]] = mask
                    yield Item(tuple(hidden.tolist()), (int(ids[place]),), mask_at=place)


def start_token(model: Model) -> int:
    tokenizer = model.tokenizer
    if (start := tokenizer.eos_token_id if tokenizer.bos_token_id is None else tokenizer.bos_token_id) is None:
        raise PragmaprobeError(f"The tokenizer of {model.name} has no start token; leave out --bos.")
    return start


def tokenized(prompter: Prompter, texts: Sequence[str], *, bos: bool) -> Iterator[Passages]:
    """Needs no weights, and refuses what could not be scored."""
    model, tokenizer = prompter.model, prompter.model.tokenizer
    if model.anatomy.encoder_decoder or model.tracer:
        kind = "runs through nnsight" if model.tracer else "is an encoder-decoder"
        raise PragmaprobeError(f"{model.name} {kind}; surprisal needs a causal or a masked model of transformers.")
    mask = tokenizer.mask_token_id if model.anatomy.masked else None
    if model.anatomy.masked and mask is None:
        raise PragmaprobeError(f"The tokenizer of {model.name} has no mask token; set its mask_token.")
    size = TEXTS_AT_ONCE if mask is None else MASKED_AT_ONCE
    for first in range(0, len(texts), size):
        rows, located = [], []
        for text in texts[first : first + size]:
            ids, tokens = prompter.located(text)
            if bos and mask is None and not tokens.places[0]:
                ids, tokens = (start_token(model), *ids), replace(tokens, places=tokens.places + 1)
            refuse_long_items(model, [Item(ids)])
            rows.append(np.array(ids, dtype=np.int32))
            located.append(tokens)
        is_spaced = np.array([not ends_unspaced(text) for text in texts[first : first + size]])
        apart = [] if mask is None else list(map(_runs_of_letters, texts[first : first + size], located))
        yield Passages(first, rows, Tokens.joined(located), is_spaced, mask, apart)


def _runs_of_letters(text: str, tokens: Tokens) -> Bool[np.ndarray, "token"]:
    """The tokens that begin a word or a punctuation mark."""
    is_apart = [not is_between_letters(text, start) for start in tokens.starts.tolist()]
    return (np.diff(tokens.starts, prepend=-1) > 0) & is_apart


def _word_starts(model: Model) -> Bool[np.ndarray, "vocabulary"]:
    vocabulary = model.tokenizer.get_vocab()
    mark = max(_SPACE_MARKS, key=Counter(token[:1] for token in vocabulary).__getitem__)
    begins = np.zeros(max(vocabulary.values()) + 1, dtype=bool)
    begins[[index for token, index in vocabulary.items() if token.startswith(mark)]] = True
    return begins
