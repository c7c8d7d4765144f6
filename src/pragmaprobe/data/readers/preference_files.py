"""Turn a table of prompt, chosen and rejected into questions."""

import ast
import json
import re
from pathlib import Path

from pragmaprobe.data.questions import Question, plain
from pragmaprobe.data.readers.columns import read_own_table
from pragmaprobe.data.readers.question_files import LAYOUT
from pragmaprobe.data.readers.tables import Row
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say
from pragmaprobe.storage import digest

_COLUMNS = ("prompt", "chosen", "rejected")
_CONTEXT_COLUMNS = ("system", "input", "history", "context")
_MESSAGE_PARTS = ("reasoning_content", "reasoning", "thinking", "tool_calls")
_MESSAGES = re.compile(r"""\[\s*\{\s*["'](role|content)["']\s*:""")


def read_preferences(path: Path) -> tuple[Question, ...]:
    """Rows with the same prompt and chosen answer are one question. Questions with the same prompt are one group."""
    rows, found = read_own_table(path, ("chosen", "rejected"), LAYOUT), dict[tuple[str, str], list[str]]()
    for row in rows:
        if filled := [name for name in _CONTEXT_COLUMNS if row.cells.get(name)]:
            raise row.fault(f"{filled[0]!r} would be left out; make it part of 'prompt', or use --system")
        prompts, (chosen, rejected) = set(), (_answer(row, column) for column in _COLUMNS[1:])
        for column in _COLUMNS:
            prompts |= {text for role, text in _turns(row, column) if role == "user"}
        if len(prompts) != 1:
            raise row.fault("it needs one prompt, in 'prompt' or as the user's turn in both 'chosen' and 'rejected'")
        if chosen != rejected:
            found.setdefault((prompts.pop(), chosen), []).append(rejected)
    if not found:
        raise PragmaprobeError(f"{path}: 'chosen' and 'rejected' are the same in every row; mend one of them.")
    if same := len(rows) - sum(map(len, found.values())):
        say(f"{path}: rows left out, as 'chosen' and 'rejected' are the same: {same}.")
    if unused := dict.fromkeys(name for row in rows for name in row.cells if name not in _COLUMNS):
        say(f"{path}: not using the columns {', '.join(map(excerpt, unused))}.")
    groups: dict[str, str] = {}
    return tuple(
        Question(
            str(number), prompt, (chosen, *others), gold=0, group=groups.setdefault(plain(prompt), digest(prompt)[:12])
        )
        for number, ((prompt, chosen), others) in enumerate(found.items(), 1)
    )


def _answer(row: Row, column: str) -> str:
    turns = _turns(row, column)
    if not turns or turns[-1][0] != "assistant":
        raise row.fault(f"{column!r} holds no answer; fill it in")
    return turns[-1][1]


def _turns(row: Row, column: str) -> list[tuple[str, str]]:
    """A cell holds a text, or chat messages as TRL's sets have them."""
    value = _parsed(row, column)
    if not isinstance(value, list):
        text = row.text(column)
        return [("user" if column == "prompt" else "assistant", text)] if text else []
    if not all(isinstance(message, dict) and {"role", "content"} <= message.keys() for message in value):
        raise row.fault(f"{column!r} is a list, and each entry needs a role and a content")
    if lost := [name for message in value for name in _MESSAGE_PARTS if message.get(name)]:
        raise row.fault(f"{lost[0]!r} in {column!r} would be left out; make it part of 'content', or remove it")
    turns = [(str(message["role"]).lower(), row.as_text(message["content"], column)) for message in value]
    allowed = (["user"],) if column == "prompt" else (["assistant"], ["user", "assistant"])
    if [role for role, _ in turns] not in allowed:
        raise row.fault(
            f"{column!r} holds more than one exchange; give one user turn, and a system message in --system"
        )
    return [turn for turn in turns if turn[1]]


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
