"""Check the texts that a caller passes, and name the one at fault."""

import reprlib
from collections.abc import Iterable, Mapping

import pandas as pd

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
    """`blank` allows white space alone, as an option may be."""
    if isinstance(value, str):
        if not (value if blank else value.strip()):
            raise PragmaprobeError(f"{name} is empty; remove it or fill it in.")
        if any("\ud800" <= character <= "\udfff" for character in value):
            raise PragmaprobeError(f"{name} holds half of a character, such as a cut emoji; mend or remove that.")
        return str(value)
    if pd.isna(value) is True:
        raise PragmaprobeError(f"{name} is missing ({value}), as an empty cell is; remove it or fill it in.")
    turns = value if isinstance(value, list | tuple) else [value]
    if any(isinstance(turn, Mapping) and "role" in turn for turn in turns):
        raise PragmaprobeError(
            f"{name} holds chat messages, and must be a text. Pass the user's message as a string, and a system "
            "message as system=. For several turns, apply the chat template yourself, and use prompt_format='raw'."
        )
    raise PragmaprobeError(f"{name} must be a text, and is the {type(value).__name__} {reprlib.repr(value)}.")
