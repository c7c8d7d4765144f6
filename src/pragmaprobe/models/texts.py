"""Check the texts that a caller passes, and name the one at fault."""

import reprlib
from collections.abc import Iterable, Mapping

import pandas as pd

from pragmaprobe.data.dialogues import Dialogue, as_turns, has_messages
from pragmaprobe.errors import PragmaprobeError


def listed(values: object, name: str, kind: str = "texts") -> list[object]:
    """A table or a mapping would give its keys, and a text its letters."""
    if isinstance(values, str):
        raise PragmaprobeError(f"{name} must be a list of {kind}; put the one text in a list.")
    if isinstance(values, pd.DataFrame | Mapping):
        raise PragmaprobeError(f"{name} must be a list of {kind}, not a {type(values).__name__}; pass one column.")
    if isinstance(values, bytes) or not isinstance(values, Iterable):
        raise PragmaprobeError(f"{name} must be a list of {kind}, and is {reprlib.repr(values)}.")
    return list(values)


def checked_texts(values: object, name: str, *, blank: bool = False) -> list[str]:
    return [checked_text(value, f"{name}[{index}]", blank=blank) for index, value in enumerate(listed(values, name))]


def checked_text(value: object, name: str, *, blank: bool = False) -> str:
    """A list of chat messages is a dialogue. `blank` is for an option, which may be white space, and is no dialogue."""
    if isinstance(value, list | tuple) and has_messages(value) and not blank:
        value = Dialogue(as_turns(value, name, lambda content: checked_text(content, f"A turn of {name}")))
    if isinstance(value, str):
        if not (value if blank else value.strip()):
            raise PragmaprobeError(f"{name} is empty; remove it or fill it in.")
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise PragmaprobeError(f"{name} holds half of a character, such as a cut emoji; mend or remove that.")
        return value if isinstance(value, Dialogue) else str(value)
    if pd.isna(value) is True:
        raise PragmaprobeError(f"{name} is missing ({value}), as an empty cell is; remove it or fill it in.")
    if has_messages(value) or (isinstance(value, Mapping) and "role" in value):
        mend = "give its plain text" if blank else "put each dialogue in a list of its own"
        raise PragmaprobeError(f"{name} holds chat messages where none can stand; {mend}.")
    raise PragmaprobeError(f"{name} must be a text, and is the {type(value).__name__} {reprlib.repr(value)}.")
