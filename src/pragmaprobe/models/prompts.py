"""Text to ids: the one place that capture, scoring and tuning get them from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal

from pragmaprobe.data.dialogues import Dialogue
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.models.chat import ChatFrame
from pragmaprobe.models.engine.tree import Ids, shared_length
from pragmaprobe.models.model import Model
from pragmaprobe.models.notices import notify
from pragmaprobe.models.texts import checked_text
from pragmaprobe.models.thoughts import closes_thought, open_mark
from pragmaprobe.models.unknown import require_distinct
from pragmaprobe.models.vision.image_inputs import ImageInput

PromptFormat = Literal["chat", "raw"]
_OUTSIDE = (-1, -1)


@dataclass(frozen=True)
class Prompt:
    ids: Ids
    offsets: tuple[tuple[int, int], ...]
    """Each token's characters, counted from the start of the user's text. The template's tokens lie outside it."""

    def tokens_in(self, start: int, stop: int) -> range:
        inside = [index for index, (low, high) in enumerate(self.offsets) if max(low, start) < min(high, stop)]
        return range(inside[0], inside[-1] + 1) if inside else range(0)


@dataclass(frozen=True)
class Branches:
    """A prompt and the options that may follow it."""

    prompt: Ids
    options: tuple[Ids, ...]
    image_input: ImageInput | None = None
    appended: int = 0
    """How many of the prompt's last tokens are an empty thought."""


class Prompter:
    """Turns text into one model's ids, in one format."""

    def __init__(
        self,
        model: Model,
        prompt_format: PromptFormat,
        system: str | None = None,
        template_options: Mapping[str, Any] | None = None,
    ) -> None:
        if prompt_format not in ("chat", "raw"):
            raise PragmaprobeError(f"Unknown prompt format {prompt_format!r}; use chat or raw.")
        if prompt_format == "raw" and (system is not None or template_options):
            raise PragmaprobeError("--system and --template-option need the chat format; raw text has no template.")
        if system is not None and not isinstance(system, str):
            checked_text(system, "system", blank=True)
        self.model, self.prompt_format = model, prompt_format
        self.frame = ChatFrame(model, system, template_options or {}) if prompt_format == "chat" else None
        self._tokenizer = model.tokenizer
        self.encoder_decoder = model.anatomy.encoder_decoder
        self._special = {i: token.content for i, token in model.tokenizer.added_tokens_decoder.items() if token.special}
        if self.frame:
            notify(model, self.frame.notice)

    @property
    def thought(self) -> str:
        """What leads a model that thinks from the generation prompt to its final reply."""
        return self.frame.thought if self.frame else ""

    def prompt(self, text: str) -> Prompt:
        prompt = self._encode(text)
        if not text.strip() or not prompt.ids:
            raise PragmaprobeError("A text is empty; remove it or fill it in.")
        return prompt

    def located(self, text: str) -> tuple[Ids, Tokens]:
        """The prompt's ids, and where its tokens lie in the text."""
        if not self._tokenizer.is_fast:
            raise PragmaprobeError(
                f"The tokenizer of {self.model.name} does not say which characters its tokens hold, so it can find no "
                "word or region; use a model with a tokenizer.json."
            )
        prompt = self.prompt(text)
        tokens = Tokens.of(text, prompt.offsets)
        if not len(tokens.places):
            raise PragmaprobeError(f"The tokenizer of {self.model.name} drops all of {excerpt(text)}; use another.")
        return prompt.ids, tokens

    def branches(self, text: str, options: Sequence[str], *, opening: str = "") -> Branches:
        """Tokenize each option as the continuation of the prompt, and of the template's `opening` of a reply.

        Where a token spans the boundary, the options start at the first token in which any of them departs from the
        prompt, so that all are scored against the same context. An option that brings a thought of its own keeps it.
        """
        if isinstance(options, str) or not options:
            raise PragmaprobeError(f"The prompt {excerpt(text)} needs a list of options.")
        self._require_users_turn(text)
        prompt, endings, opening = self.prompt(text).ids, options, self.thought or opening
        if self.thought and any(map(closes_thought, options)):
            endings, opening = [self._with_thought(option) for option in options], ""
        start, joined = 0, []
        if not self.encoder_decoder:
            prompt = self._continued(text, opening)
            if not any(self.has_special(part) for part in (text, *options)):
                joined = [self._continued(text, opening + ending) for ending in endings]
                start = min(shared_length(prompt, ids) for ids in joined)
        if start:
            prompt, continuations = prompt[:start], tuple(ids[start:] for ids in joined)
        else:
            continuations = tuple(map(self._alone if endings is options else self._with_marks, endings))
        require_distinct(self.model, options, continuations, "options")
        if not all(options) or not all(continuations):
            raise PragmaprobeError(f"An option of {excerpt(text)} is empty; remove it or fill it in.")
        appended = len(prompt) - len(self.before_reply(text)) if self.thought and opening else 0
        return Branches(prompt, continuations, appended=appended)

    def require_distinct(self, options: Sequence[str]) -> None:
        """For options that are listed in a prompt."""
        require_distinct(self.model, options, map(self._alone, options), "options")

    def first_step(self, text: str, symbols: Sequence[str]) -> Branches:
        """Leave the prompt as it is, even where it ends in a space, and give each symbol's own bare token."""
        tokens = [self._alone(symbol)[-1] for symbol in symbols]
        for symbol, token in zip(symbols, tokens, strict=True):
            if self._tokenizer.decode([token]).strip() != symbol:
                raise PragmaprobeError(f"The tokenizer has no token for {symbol!r}; use another method.")
        prompt = self.before_reply(text)
        closed = self._continued(text, self.thought) if self.thought else prompt
        return Branches(closed, tuple((token,) for token in tokens), appended=len(closed) - len(prompt))

    def before_reply(self, text: str) -> Ids:
        """The ids that a reply follows."""
        self._require_users_turn(text)
        prompt = self.prompt(text).ids
        return prompt if self.encoder_decoder else self._continued(text, "")

    def reply(self, text: str) -> Ids:
        """The ids of a final reply, which are the same after every prompt. They follow the `thought_ids`."""
        before, opening = (self.frame.after, self.frame.opening) if self.frame else ("", "")
        if self.thought:
            before, opening = before + opening, ""
        head, joined = self._alone(before), self._alone(before + opening + text)
        return joined[len(head) :] if joined[: len(head)] == head else self._alone(opening + text)

    @cached_property
    def appended(self) -> int:
        """How many tokens the tokenizer puts after raw text."""
        return len(self._encode("a").ids) - len(self._continued("a", ""))

    @cached_property
    def thought_ids(self) -> Ids:
        return self._with_marks(self.thought)

    @cached_property
    def stop_token(self) -> int:
        """Where generation stops: the end token, unless that also ends a thought."""
        if self.frame and self.thought and self.end_token in self._with_marks(self.frame.after_thought):
            return next((token for token in self._endings if token != self.end_token), self._tokenizer.eos_token_id)
        return self.end_token

    @cached_property
    def end_token(self) -> int:
        """The token that ends a reply: the template's end of turn, or else the tokenizer's EOS."""
        token = next(iter(self._endings), self._tokenizer.eos_token_id)
        if token is None:
            raise PragmaprobeError("The tokenizer has no end token to train on; set its eos_token.")
        return token

    @cached_property
    def _endings(self) -> list[int]:
        return (
            [token for token in self._with_marks(self.frame.ending()) if token in self._special] if self.frame else []
        )

    def _require_users_turn(self, text: str) -> None:
        if self.frame and isinstance(text, Dialogue) and text.turns[-1][0] != "user":
            raise PragmaprobeError(f"A reply follows the user's turn, and {excerpt(text)} ends in another's; add one.")

    def _with_thought(self, option: str) -> str:
        """The option as it goes on from the generation prompt, which may have opened a thought already."""
        if not closes_thought(option):
            return self.thought + option
        mark = open_mark(self.frame.after) if self.frame else ""
        return option.removeprefix(mark).lstrip("\n") if mark else option

    def _with_marks(self, text: str) -> Ids:
        return self._tokenize(text, 0).ids

    def _encode(self, text: str, option: str = "") -> Prompt:
        if self.frame is None:
            return self._tokenize(text + option, 0, add_special_tokens=True)
        if isinstance(text, Dialogue):
            return self._encode_turns(self.frame, text, option)
        before, body, after = self.frame.before, self.frame.body(text), self.frame.after + option
        start = max(text.find(body), 0) - len(before)
        if not self.has_special(body):
            return self._tokenize(before + body + after, start)
        # A user's "<|im_end|>" is text, and must not end the turn.
        parts = (
            self._tokenize(before, start),
            self._tokenize(body, start + len(before), split_special_tokens=True),
            self._tokenize(after, start + len(before + body)),
        )
        return Prompt(sum((part.ids for part in parts), ()), sum((part.offsets for part in parts), ()))

    def _encode_turns(self, frame: ChatFrame, dialogue: Dialogue, option: str) -> Prompt:
        frames, bodies = frame.around_turns(dialogue)
        frames[-1] += option
        pieces = [piece for pair in zip(frames, [*bodies, ""], strict=True) for piece in pair]
        places = list(accumulate(map(len, pieces), initial=0))
        if any(map(self.has_special, bodies)):
            parts = [
                self._tokenize(piece, places[index], split_special_tokens=bool(index % 2))
                for index, piece in enumerate(pieces)
            ]
        else:
            parts = [self._tokenize("".join(pieces), 0)]
        # Each turn's characters in the rendered chat, and how far they lie from their place in the raw text.
        turns = [
            (place, place + len(body), dialogue.index(body, start) - place)
            for place, body, start in zip(places[1::2], bodies, dialogue.starts, strict=False)
        ]

        def in_raw_text(low: int, high: int) -> tuple[int, int]:
            for start, stop, shift in turns:
                if low < stop and high > start:
                    return max(low, start) + shift, min(high, stop) + shift
            return _OUTSIDE

        offsets = tuple(in_raw_text(*span) for part in parts for span in part.offsets)
        return Prompt(sum((part.ids for part in parts), ()), offsets)

    def _continued(self, text: str, option: str) -> Ids:
        if self.frame is not None:
            return self._encode(text, option).ids
        # Some tokenizers append an end token, which is neither context nor answer.
        encoding = self._tokenizer(text + option, return_special_tokens_mask=True)
        added = encoding.special_tokens_mask
        stop = max((index + 1 for index, flag in enumerate(added) if not flag), default=0)
        return tuple(encoding.input_ids[:stop])

    def _alone(self, option: str) -> Ids:
        return self._tokenize(option, 0, split_special_tokens=self.frame is not None).ids

    def _tokenize(
        self, text: str, start: int, *, add_special_tokens: bool = False, split_special_tokens: bool = False
    ) -> Prompt:
        encoding = self._tokenizer(
            text,
            add_special_tokens=add_special_tokens,
            split_special_tokens=split_special_tokens,
            return_offsets_mapping=self._tokenizer.is_fast,
        )
        offsets = tuple((low + start, high + start) for low, high in encoding.get("offset_mapping", ()))
        return Prompt(tuple(encoding.input_ids), offsets)

    def has_special(self, text: str) -> bool:
        return self.frame is not None and any(token in text for token in self._special.values())
