"""Render a user's turn, or a dialogue, through a chat template."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cached_property
from typing import Any

import jinja2

from pragmaprobe.data.dialogues import Dialogue, Turn, with_system
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line
from pragmaprobe.models.model import Model
from pragmaprobe.models.thoughts import MARKS, closes_thought, open_mark

TEMPLATE_DATE = datetime(2025, 1, 1)
"""What templates that print today's date are told, so that a run gives the same ids on any day."""

_MARK, _THOUGHT = "PRAGMAPROBEMARK", "PRAGMAPROBETHOUGHT"
_SWITCHES = ("enable_thinking", "thinking")
# transformers lets no function into a template, so a macro shadows its `strftime_now`.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{{ format | replace('%-d', '"
    + str(TEMPLATE_DATE.day)
    + "')"
    + "".join(f" | replace('%{code}', '{TEMPLATE_DATE.strftime(f'%{code}')}')" for code in "aAbBdHIjmMpSyY")
    + " }}{% endmacro %}"
)


class ChatFrame:
    """The text that a template puts around a user's message."""

    def __init__(self, model: Model, system: str | None, options: Mapping[str, Any]) -> None:
        if model.chat_template is None:
            raise PragmaprobeError(
                f"{model.name} has no chat template. Use the raw prompt format, or borrow another model's template "
                "with --chat-template NAME (chat_template= in load_model)."
            )
        for key in options:
            if not re.search(rf"\b{re.escape(key)}\b", model.chat_template):
                raise PragmaprobeError(f"The chat template of {model.name} has no option {key!r}; check its spelling.")
        self._model, self._system, self._options = model, system, options
        self.template = (_FIXED_CLOCK if "strftime_now" in model.chat_template else "") + model.chat_template
        # The templates of vision models loop over typed parts, and print nothing for a plain string.
        self._typed_parts = False
        self._typed_parts = _MARK not in self._render(_MARK)
        self.before, mark, self.after = self._render(_MARK).partition(_MARK)
        if not mark or (system is not None and system.strip() not in self.before + self.after):
            lost = "system" if mark else "user's"
            raise PragmaprobeError(f"The chat template of {model.name} leaves out the {lost} message; use another.")

    def body(self, text: str) -> str:
        """The text as the template prints it, which may be without its outer white space."""
        rendered = self._render(text)
        if not (rendered.startswith(self.before) and rendered.endswith(self.after)):
            raise PragmaprobeError(f"The chat template rewrites the turn around {excerpt(text)}; use the raw format.")
        return rendered[len(self.before) : len(rendered) - len(self.after)]

    def around_turns(self, dialogue: Dialogue) -> tuple[list[str], list[str]]:
        """What the template prints before, between and after the turns, and each turn as it is printed.

        After a user's turn comes the generation prompt. A last turn of the assistant's is left open.
        """
        *earlier, (last_role, last) = turns = list(dialogue.turns)
        is_reply = last_role == "assistant"
        closed = earlier if is_reply else turns
        if not closed or closed[-1][0] != "user":
            raise PragmaprobeError(
                f"The dialogue {excerpt(dialogue)} must end in a turn of the user's, or in a reply to one."
            )

        def rendered(turns: Sequence[Turn]) -> str:
            return self._applied(self._messages(with_system(Dialogue(turns), self._system)), prompts=True)

        frames = rendered([(role, _MARK) for role, _ in closed]).split(_MARK)
        rest, bodies = rendered(closed).removeprefix(frames[0]), []
        for (_, content), frame in zip(closed, frames[1:], strict=False):
            forms = (content, content.strip(), content.lstrip(), content.rstrip())
            if (body := next((form for form in forms if rest.startswith(form + frame)), None)) is None:
                break
            bodies.append(body)
            rest = rest[len(body + frame) :]
        if rest or len(bodies) != len(closed):
            raise PragmaprobeError(
                f"The chat template rewrites or leaves out a turn of {excerpt(dialogue)}; use the raw format."
            )
        return ([*frames[:-1], frames[-1] + self.opening, ""], [*bodies, last]) if is_reply else (frames, bodies)

    @cached_property
    def opening(self) -> str:
        """What stands between the generation prompt and a final reply: a space, or an empty, closed thought."""
        asked, answered = self._render("Hello"), self._render("Hello", reply=_MARK)
        follows = answered.startswith(asked) and _MARK in answered
        written = answered.partition(_MARK)[0].removeprefix(asked) if follows else ""
        if closes_thought(self.after + written):
            return written
        if mark := open_mark(self.after + written):
            return written + (self.after_thought or f"\n{MARKS[mark]}\n\n")
        return self._empty_thought() or written

    @cached_property
    def thought(self) -> str:
        """The opening, for a model that thinks. Any other model's reply begins where the generation prompt ends."""
        return self.opening if closes_thought(self.after + self.opening) else ""

    @property
    def thinks_next(self) -> bool:
        """Whether a thought may follow the generation prompt."""
        return closes_thought(self.opening)

    @cached_property
    def after_thought(self) -> str:
        """What the template writes between a thought and its reply. Empty if it leaves thoughts out."""
        thought = dict.fromkeys(("reasoning_content", "thinking"), _THOUGHT)
        return self._render("Hello", reply=_MARK, fields=thought).partition(_THOUGHT)[2].partition(_MARK)[0]

    @cached_property
    def notice(self) -> str:
        """Empty unless the template has a thinking mode, which is on though the user did not ask for it."""
        if self._switch is None or self._switch in self._options:
            return ""
        return (
            f"{self._model.name} is in thinking mode, its template's default. Options are scored after an empty "
            f"thought, and only a final reply is read. --template-option {self._switch}=false turns thinking off."
        )

    @cached_property
    def _switch(self) -> str | None:
        """The option that would turn thinking off, if it is on."""
        asked = self._render(_MARK)
        known = (name for name in _SWITCHES if re.search(rf"\b{name}\b", self.template))
        return next((name for name in known if self._render(_MARK, options={name: False}) != asked), None)

    def _empty_thought(self) -> str:
        """For a model that opens its thought by itself, though its template writes none before a reply."""
        if self._switch:
            unthinking = self._render(_MARK, options={self._switch: False}).partition(_MARK)[2]
            if unthinking.startswith(self.after) and closes_thought(unthinking):
                return unthinking.removeprefix(self.after)
        instructed = closes_thought(self.before.replace(self._system or _MARK, ""))
        # DeepSeek-R1's first template differs from V3's only in that it cuts the thoughts out of earlier turns.
        is_r1 = self.after.endswith("Assistant\N{FULLWIDTH VERTICAL LINE}>")
        if self._switch or instructed or is_r1 or self._options.get("reasoning_effort") not in (None, "none"):
            for start, end in MARKS.items():
                if end in self.template:
                    return f"{start}\n\n{end}\n\n" if start == "<think>" else start + end
        return ""

    def ending(self) -> str:
        """What follows the assistant's reply."""
        return self._render("Hello", reply=_MARK).partition(_MARK)[2]

    def _render(
        self,
        text: str,
        reply: str | None = None,
        *,
        fields: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> str:
        """`fields` join the last message."""
        replies = [] if reply is None else [("assistant", reply)]
        messages = self._messages([*with_system(text, self._system), *replies])
        messages[-1] |= fields or {}
        return self._applied(messages, prompts=reply is None, options=options)

    def _messages(self, turns: Sequence[Turn]) -> list[dict[str, Any]]:
        return [
            {"role": role, "content": [{"type": "text", "text": content}] if self._typed_parts else content}
            for role, content in turns
        ]

    def _applied(
        self, messages: list[dict[str, Any]], *, prompts: bool, options: Mapping[str, Any] | None = None
    ) -> str:
        try:
            return self._model.tokenizer.apply_chat_template(
                messages,
                chat_template=self.template,
                add_generation_prompt=prompts,
                tokenize=False,
                **{**self._options, **(options or {})},
            )
        except (jinja2.TemplateError, TypeError) as error:
            raise PragmaprobeError(
                f"The chat template of {self._model.name} refused the prompt ({first_line(error)}). "
                "Check --system and --template-option."
            ) from error
