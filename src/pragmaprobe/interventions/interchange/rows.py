"""Crossed items in one model's tokens."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from jaxtyping import Float, Int

from pragmaprobe.data.crossed import CrossedItems, Question
from pragmaprobe.data.dialogues import Dialogue
from pragmaprobe.data.regions import Region, named_rows
from pragmaprobe.data.tidy import LAST
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.edits import require_editable
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.tree import shared_length
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.surprisal import start_token
from pragmaprobe.models.unknown import require_distinct

ARBITRARY_WORDS = ("tree", "sing")


@dataclass(frozen=True)
class Rows:
    """Each row with one question."""

    answers: Sequence[tuple[Item, Item]]
    """Its prompt with its own answer, and with its source's."""
    tokens: Mapping[str, Int[np.ndarray, "row"]]
    """The place of each region's last token in the prompt."""

    @property
    def items(self) -> list[Item]:
        return [item for pair in self.answers for item in pair]

    def from_end(self, region: str, row: int) -> int:
        return int(self.tokens[region][row]) - len(self.answers[row][0].prompt)


def tokenized_rows(
    prompter: Prompter, crossed: CrossedItems, question: Question, regions: Sequence[Region], *, bos: bool = False
) -> Rows:
    """Needs no weights, and refuses what could not be traced."""
    model, stimuli = prompter.model, crossed.stimuli
    require_editable(model)
    if model.anatomy.masked:
        raise PragmaprobeError(f"{model.name} is a masked model; trace needs one that continues a text.")
    texts = [_with_ask(text, ask, prompter) for text, ask in zip(stimuli.texts, question.asks, strict=True)]
    located = [prompter.located(text)[1] for text in texts]
    answers, added = [], []
    for row, text in enumerate(texts):
        branches = prompter.branches(text, [question.answers[row], question.answers[crossed.sources[row]]])
        start = (start_token(model),) if bos and not located[row].places[0] else ()
        # Tokens that open both answers decide nothing, so `last` is the token after which the answers part.
        shared = min(shared_length(*branches.options), min(map(len, branches.options)) - 1)
        own, other = (Item(start + branches.prompt + option[:shared], option[shared:]) for option in branches.options)
        answers.append((own, other))
        added.append(len(start))
    require_distinct(model, texts, (own.ids + own.answer for own, _ in answers), "texts")
    tokens, lengths = Tokens.joined(located), np.array([len(own.prompt) for own, _ in answers])
    places = {}
    for region in regions:
        if region.name == LAST:
            places[LAST] = lengths - 1
            continue
        tokens.require_whole(stimuli, [region], model.name)
        places[region.name] = np.array([own[-1] for own in tokens.ranges(region.spans)]) + added
        if merged := np.flatnonzero(places[region.name] >= lengths).tolist():
            raise PragmaprobeError(
                f"{stimuli.name}: in {named_rows(stimuli, merged)}, the answer forms one token with the end of "
                f"{region.name!r}; begin the answers with a space."
            )
    rows = Rows(answers, places)
    refuse_long_items(model, rows.items)
    return rows


def _with_ask(text: str, ask: str, prompter: Prompter) -> str:
    """In a chat, an ask after the assistant's turn is the user's next."""
    if prompter.frame and ask.strip() and isinstance(text, Dialogue) and text.turns[-1][0] == "assistant":
        if len(text.separator) != 1:
            raise PragmaprobeError("In a chat, a dialogue's turns need no --context-separator; leave it out.")
        return Dialogue([*text.turns, ("user", ask.strip())])
    return text + ask


def with_arbitrary_answers(rows: Rows, prompter: Prompter, crossed: CrossedItems) -> Rows:
    """The same prompts, where each meaning is answered by a word that has nothing to do with it."""
    space = " " if crossed.question.answers[0][0].isspace() else ""
    words = [tuple(prompter.model.tokenizer.encode(space + word, add_special_tokens=False)) for word in ARBITRARY_WORDS]
    answers = [
        (replace(own, answer=words[label]), replace(own, answer=words[1 - label]))
        for (own, _), label in zip(rows.answers, crossed.labels, strict=True)
    ]
    return Rows(answers, rows.tokens)


def captured(model: Model, rows: Rows, sites: Sequence[tuple[str, int]]) -> list[Float[np.ndarray, "row width"]]:
    """The rows' states at each region and layer, in one pass that records nothing else."""
    if not sites:
        return []
    items = [
        Item(own.prompt, read=range(token, token + 1))
        for region, _ in sites
        for (own, _), token in zip(rows.answers, rows.tokens[region].tolist(), strict=True)
    ]
    layers = tuple(sorted({layer for _, layer in sites}))
    states = np.split(engine.run(model, items, CaptureSpec(layers)).states, len(sites))
    return [own[:, layers.index(layer)] for own, (_, layer) in zip(states, sites, strict=True)]
