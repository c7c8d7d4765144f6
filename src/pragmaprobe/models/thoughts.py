"""How models mark their thinking, and what is left of a reply without it."""

import re

MARKS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "<seed:think>": "</seed:think>",
    "[THINK]": "[/THINK]",
    "<|START_THINKING|>": "<|END_THINKING|>",
    "<|channel>thought\n": "<channel|>",
    "<|channel|>": "<|channel|>final<|message|>",
    " to=self<|message|>": " to=user<|message|>",
    "<|content_thinking|>": "<|content_text|>",
}
"""What opens a thought, and what leads from it into the final reply."""

_OPENING = re.compile("|".join(re.escape(mark.strip()) for mark in MARKS))
_CLOSING = re.compile("|".join(re.escape(mark.strip()) for mark in MARKS.values()))
# A decoder that skips special tokens, as a server's may, runs the names of gpt-oss's channels into the text.
_BARE_CHANNELS = re.compile(r"\Aanalysis(?:.*assistantfinal|(?=[A-Z]).*)|\Afinal(?=[A-Z\d])|<\|return\|>\Z", re.DOTALL)


def after_thinking(reply: str) -> str:
    """A reply's final text. A reply that ends inside its thought has none."""
    return _BARE_CHANNELS.sub("", _OPENING.split(_CLOSING.split(reply)[-1])[0])


def closes_thought(text: str) -> bool:
    return bool(_CLOSING.search(text))


def open_mark(text: str) -> str:
    """The mark of a thought that is still open where the text ends, if there is one."""
    rest = _CLOSING.split(text)[-1]
    return next((mark for mark in MARKS if mark.strip() in rest), "")


def is_mark(token: str) -> bool:
    """Whether a special token is part of a mark, and so has to stay in a reply's text."""
    return any(token in mark for pair in MARKS.items() for mark in pair)
