"""A conversation of several turns, which can stand wherever a text does."""

from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from typing import Any

from pragmaprobe.errors import PragmaprobeError

Turn = tuple[str, str]
"""A role, and what is said in it."""
ROLES = ("system", "user", "assistant")
_OTHER_PARTS = ("reasoning_content", "reasoning", "thinking", "tool_calls")


class Dialogue(str):
    """As a string it is the raw text, with a line for each turn. The chat format gives each turn its role."""

    turns: tuple[Turn, ...]
    separator: str
    """Before the last turn."""

    def __new__(cls, turns: Iterable[Turn], separator: str = "\n") -> "Dialogue":
        turns = tuple(turns)
        *earlier, last = (content for _, content in turns)
        dialogue = super().__new__(cls, "\n".join(earlier) + separator + last if earlier else last)
        dialogue.turns, dialogue.separator = turns, separator
        return dialogue

    def __getnewargs__(self) -> tuple[Any, ...]:
        return self.turns, self.separator

    def __add__(self, ending: str) -> str:
        return reworded(self, lambda last: last + ending)

    def __eq__(self, other: object) -> bool:
        return self.turns == other.turns if isinstance(other, Dialogue) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__

    @property
    def starts(self) -> list[int]:
        """Where each turn begins in the raw text."""
        starts = list(accumulate((len(content) + 1 for _, content in self.turns[:-1]), initial=0))
        starts[-1] = len(self) - len(self.turns[-1][1])
        return starts


def reworded(text: str, change: Callable[[str], str]) -> str:
    """Change a text, or the last turn of a dialogue."""
    if not isinstance(text, Dialogue):
        return change(text)
    *earlier, (role, last) = text.turns
    return Dialogue([*earlier, (role, change(last))], text.separator)


def with_system(text: str, system: str | None) -> list[Turn]:
    """All the turns that a model is sent."""
    turns = list(text.turns) if isinstance(text, Dialogue) else [("user", text)]
    if system is not None and turns[0][0] == "system":
        raise PragmaprobeError("A dialogue has a system message of its own; remove that, or leave out --system.")
    return turns if system is None else [("system", system), *turns]


def has_messages(value: object) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(each, Mapping) for each in value)


def as_turns(messages: Iterable[Any], name: str, text_of: Callable[[Any], str]) -> tuple[Turn, ...]:
    """Check chat messages. `name` says whose they are, and `text_of` reads a message's content."""
    turns: list[Turn] = []
    for message in messages:
        if not (isinstance(message, Mapping) and {"role", "content"} <= message.keys()):
            raise PragmaprobeError(f"{name} is a list, and each entry needs a role and a content.")
        if lost := [part for part in _OTHER_PARTS if message.get(part)]:
            raise PragmaprobeError(f"{name} has {lost[0]!r}, which would be left out; make it part of 'content'.")
        role = str(message["role"]).strip().lower()
        if role not in ROLES or (role == "system" and turns):
            raise PragmaprobeError(
                f"{name} has the role {role!r} in turn {len(turns) + 1}; use user and assistant, and system only first."
            )
        if content := text_of(message["content"]):
            turns.append((role, content))
        elif role != "system":
            raise PragmaprobeError(f"{name} has an empty turn; fill it in, or remove it.")
    return tuple(turns)
