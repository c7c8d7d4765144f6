"""Chat messages in a table's cell."""

import ast
import json
import re

from pragmaprobe.data.dialogues import Turn, as_turns, has_messages
from pragmaprobe.data.readers.tables import Row

_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content)["']\s*:""")


def turns_in(row: Row, column: str) -> tuple[Turn, ...]:
    """None are found in a cell of any other kind."""
    value = _parsed(row, column)
    if not (isinstance(value, list) and has_messages(value)):
        return ()
    return as_turns(value, f"{row.place}: {column!r}", lambda content: row.as_text(content, column))


def _parsed(row: Row, column: str) -> object:
    """A CSV file holds messages as JSON, or as Python writes them."""
    value = row.cells.get(column)
    if not (isinstance(value, str) and _MESSAGES.match(value.strip())):
        return value
    for parse in (json.loads, ast.literal_eval):
        try:
            return parse(value.strip())
        except (ValueError, SyntaxError, RecursionError, MemoryError):
            continue
    raise row.fault(f"{column!r} starts like a list of messages, and is not valid JSON; mend it")
