"""Refuse questions that hold a chat template already, and would be wrapped in one twice.

A text that only mentions a special token stays text. It counts as templated where it opens or closes like a turn.
"""

import re
from collections.abc import Sequence

from pragmaprobe.data.questions import Question, QuestionSet
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.models.chat import ChatFrame

_BAR = "[|\N{FULLWIDTH VERTICAL LINE}]"
_TOKEN = rf"(?:<{_BAR}[^<>\s]+>|</?s>|<[be]os>|<(?:start|end)_of_turn>)"
_ROLE = "(?:system|user|assistant|model)"
_HEADER = rf"(?:{_TOKEN}{_ROLE}(?=[\n<]|$)|<{_BAR}{_ROLE}{_BAR}>)"
_OPENS = re.compile(rf"(?:{_TOKEN}\s*){{0,3}}(?:{_HEADER}|\[INST\])", re.IGNORECASE)
_CLOSES = re.compile(rf"(?:{_HEADER}(?:\s|{_TOKEN}|</?think>){{0,12}}|\[/INST\])\Z", re.IGNORECASE)
_END_OF_TURN = re.compile(rf"\S\s*{_TOKEN}\Z")
_MARKUP = re.compile(r"[<\[#]|^\w+:")


def require_untemplated(questions: QuestionSet, frame: ChatFrame | None = None) -> None:
    """The marks of the common templates are known, whatever the model. `frame` adds those of its own."""
    own = [part.strip() for part in (frame.before, frame.after)] if frame else ["", ""]
    before, after = (part if _MARKUP.search(part) else "" for part in own)
    for question in questions.questions:
        if found := _templated_prompt(question, before, after) or _templated_option(question.options):
            raise PragmaprobeError(
                f"{questions.name}: item {excerpt(question.item)} already holds a chat template ({excerpt(found)}), "
                "and would be wrapped in one twice. Give the plain texts, or in a preference file lists of messages; "
                "a system message goes in --system."
            )


def _templated_prompt(question: Question, before: str, after: str) -> str:
    for text in (question.context.strip(), question.question.strip()):
        if _OPENS.match(text) or _CLOSES.search(text):
            return text
        # One plain label, like "Answer:", can be the user's own.
        if (before and text.startswith(before) and text.endswith(after)) or ("<" in after and text.endswith(after)):
            return text
    return ""


def _templated_option(options: Sequence[str]) -> str:
    texts = [option.strip() for option in options]
    return texts[0] if all(map(_OPENS.match, texts)) or all(map(_END_OF_TURN.search, texts)) else ""
