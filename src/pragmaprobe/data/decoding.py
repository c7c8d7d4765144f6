"""Turn a file's bytes into text."""

import codecs
import re
from pathlib import Path

from pragmaprobe.errors import PragmaprobeError, excerpt

_NOT_TEXT = re.compile(r"\A(?:\{\\rtf|%PDF|[^\n]{0,200}\x00)")
# What is left of UTF-8 in a file that mixes it with another encoding, and of bytes that the encoding lacks.
_GARBLED = re.compile(r"â€|Ã[\xa0-\xbf]|[\x80-\x9f\ufffd]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def decoded(path: Path) -> tuple[str, list[str]]:
    """The text, with `\\n` as its line end, and a notice if it was not UTF-8."""
    from bs4.dammit import UnicodeDammit

    if not (content := path.read_bytes()).removeprefix(codecs.BOM_UTF8):
        return "", []
    found = UnicodeDammit(content, user_encodings=["utf-8"])
    encoding = (found.original_encoding or "utf-8").upper()
    # Files that were joined have a byte-order mark where each began.
    text = (found.unicode_markup or "").replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    guessed = not encoding.startswith("UTF")
    if _NOT_TEXT.match(text) or found.contains_replacement_characters or (guessed and _GARBLED.search(text)):
        raise PragmaprobeError(
            f"{path} is not plain text in one encoding; save it as plain UTF-8 text (in Excel, 'CSV UTF-8')."
        )
    if encoding == "UTF-8":
        return text, []
    notice = f"{path}: read as {encoding}."
    if guessed and (first := _NOT_ASCII.search(text)):
        words = excerpt(text[max(first.start() - 15, 0) : first.end() + 25])
        notice += f" If {words} looks wrong, save the file as UTF-8."
    return text, [notice]
