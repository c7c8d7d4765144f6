"""Turn a file's bytes into text."""

import re
from pathlib import Path

from pragmaprobe.errors import PragmaprobeError, excerpt

_NOT_TEXT = re.compile(r"\A(?:\{\\rtf|%PDF|[^\n]{0,200}\x00)")
# What is left of UTF-8 in a file that mixes it with another encoding, and of bytes that the encoding lacks.
_GARBLED = re.compile(r"â€|Ã[\xa0-\xbf]|[\x80-\x9f\ufffd]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def decoded(path: Path) -> tuple[str, list[str]]:
    """The text, with `\\n` as its line end, and a notice if it was not UTF-8."""
    content = path.read_bytes()
    encoding = _other_encoding(content)
    text = content.decode(encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    # Files that were joined have a byte-order mark where each began.
    text = text.replace("\r\n", "\n").replace("\r", "\n").replace("\n\ufeff", "\n")
    if _NOT_TEXT.match(text) or (encoding and _GARBLED.search(text)):
        raise PragmaprobeError(
            f"{path} is not plain text in one encoding; save it as plain UTF-8 text (in Excel, 'CSV UTF-8')."
        )
    if not encoding:
        return text, []
    notice = f"{path}: read as {encoding}."
    if not encoding.startswith("UTF") and (first := _NOT_ASCII.search(text)):
        words = excerpt(text[max(first.start() - 15, 0) : first.end() + 25])
        notice += f" If {words} looks wrong, save the file as UTF-8."
    return text, [notice]


def _other_encoding(content: bytes) -> str | None:
    """None for UTF-8, which chardet can take for Windows-1252."""
    try:
        content.decode()
    except UnicodeDecodeError as error:
        import chardet

        # It reads only the start of what it is given.
        return (chardet.detect(content[max(error.start - 1000, 0) :])["encoding"] or "windows-1252").upper()
    return None
