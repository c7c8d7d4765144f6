"""Turn a user's table into questions."""

import ast
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from pragmaprobe.data.dialogues import Turn
from pragmaprobe.data.questions import Question, plain
from pragmaprobe.data.readers.columns import Layout, read_own_table
from pragmaprobe.data.readers.json_records import as_written
from pragmaprobe.data.readers.messages import turns_in
from pragmaprobe.data.readers.question_groups import grouped
from pragmaprobe.data.readers.spellings import name_lookalikes, spell_alike
from pragmaprobe.data.readers.tables import Row, group_column
from pragmaprobe.errors import excerpt
from pragmaprobe.progress import say

_OPTION = re.compile(r"((?:option|choice|answer)(?!s$)_?)([a-z]|\d+)")
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")
_LIST_COLUMNS = ("options", "choices")
_FIELDS = ("question", "answer", "context", "utterance", "phenomenon", "group", "id", "paraphrase", "option_types")
LAYOUT = Layout(
    "questions",
    (*_FIELDS, "item", "options", "option_a", "option_b", "type_a", "type_b", "prompt", "chosen", "rejected"),
    re.compile(rf"choices|type_([a-z]|\d+)|({_OPTION.pattern}|[a-z])(_type)?"),
)
"""Preferences have it too, as a file may hold either."""


@dataclass(frozen=True)
class _Option:
    label: str
    text: str
    kind: str


_Capturing = Callable[[str, Sequence[_Option]], int | None]


def read_questions(path: Path) -> tuple[Question, ...]:
    rows = read_own_table(path, ("question", "answer"), LAYOUT)
    grouping = group_column(rows)
    spell_alike(path, rows, ("phenomenon", grouping))
    options = [_options(row) for row in rows]
    name_lookalikes(path, "option_types", (option.kind for offered in options for option in offered))
    questions: dict[str, Question] = {}
    for number, (row, offered, gold) in enumerate(zip(rows, options, _golds(rows, options), strict=True), 1):
        filled = [option for option in offered if option.text]
        turns, context = _dialogue(row)
        question = Question(
            item=row.text("id") or str(number),
            question=row.text("question"),
            options=tuple(option.text for option in filled),
            gold=filled.index(offered[gold]),
            context=context,
            utterance=row.text("utterance"),
            phenomenon=row.text("phenomenon"),
            group=row.text("group"),
            option_types=tuple(option.kind for option in filled) if any(option.kind for option in filled) else (),
            paraphrase=row.text("paraphrase"),
            turns=turns,
        )
        if not question.question:
            raise row.fault("the question is empty; fill it in")
        if question.item in questions:
            raise row.fault(f"the id {excerpt(question.item)} occurs twice; related rows share a 'group' instead")
        questions[question.item] = question
    if unused := dict.fromkeys(name for row in rows for name in _unused_columns(row) if name != grouping):
        say(f"{path}: not using the columns {', '.join(map(excerpt, unused))}. A story belongs in 'context'.")
    return grouped(path, list(questions.values()), [row.text(grouping) for row in rows])


def _dialogue(row: Row) -> tuple[tuple[Turn, ...], str]:
    """The earlier turns, and the context. The question goes on in a last turn of the user's."""
    if not (turns := turns_in(row, "context")):
        return (), row.text("context")
    return (turns[:-1], turns[-1][1]) if turns[-1][0] == "user" else (turns, "")


def _unused_columns(row: Row) -> list[str]:
    used = {*_FIELDS, _list_column(row), *(name for name in _LIST_COLUMNS if not row.cells.get(name))}
    for label, name in ({} if _list_column(row) else _option_columns(row)).items():
        used |= {name, f"type_{label}", f"{name}_type"}
    return [name for name in row.cells if name not in used]


def _list_column(row: Row) -> str | None:
    return next((name for name in _LIST_COLUMNS if row.cells.get(name) not in (None, "")), None)


def _options(row: Row) -> list[_Option]:
    """Empty options keep their places, so that letters and numbers still point where the user meant."""
    if listed := _list_column(row):
        labelled = _list_cell(row, listed)
        types = _list_cell(row, "option_types") or dict.fromkeys(labelled, "")
        if set(types) != set(labelled):
            raise row.fault("its option_types do not match its options; give one for each, in the same form")
        kinds = [types[label] for label in labelled]
    else:
        columns = _option_columns(row)
        labelled = {label: row.text(name) for label, name in columns.items()}
        kinds = [row.text(f"type_{label}") or row.text(f"{name}_type") for label, name in columns.items()]
        if not any(kinds) and (kinds := list(_list_cell(row, "option_types").values()) or kinds):
            if len(kinds) > len(labelled) or any(list(labelled.values())[len(kinds) :]):
                raise row.fault("its option_types do not match its options; give one for each")
            kinds += [""] * (len(labelled) - len(kinds))
    if len(set(labelled.values()) - {""}) < 2:
        need = "it needs two different options, in columns option_a, option_b, ... or a list in 'options'"
        raise row.fault(need if labelled else f"{need}. --column option_a=NAME reads a column under its own name")
    return [_Option(label, text, plain(kind)) for (label, text), kind in zip(labelled.items(), kinds, strict=True)]


def _option_columns(row: Row) -> dict[str, str]:
    series: dict[tuple[str, bool], dict[str, str]] = {}
    for name in row.cells:
        if match := _OPTION.fullmatch(name):
            series.setdefault((match[1].rstrip("_"), match[2].isalpha()), {})[_symbol(match[2])] = name
    if len(letters := list(takewhile(row.cells.__contains__, ascii_lowercase))) > 1:
        series["", True] = {letter: letter for letter in letters}
    if len(series) > 1:
        examples = " or ".join(repr(next(iter(columns.values()))) for columns in series.values())
        raise row.fault(f"the options could be the columns like {examples}; rename those that are not options")
    columns = next(iter(series.values()), {})
    return {label: columns[label] for label in sorted(columns, key=lambda label: (len(label), label))}


def _list_cell(row: Row, column: str) -> dict[str, str]:
    value = row.cells.get(column)
    if isinstance(value, str) and value.strip():
        value = _parse_list(row, column, value.strip())
    if isinstance(value, dict):
        pairs = _labelled(value)
        labelled = {plain(str(label)): row.as_text(text, column) for label, text in pairs}
        if len(labelled) < len(pairs):
            raise row.fault(f"{column!r} has two labels that differ only in letter case; rename one")
        return labelled
    if value and not isinstance(value, list | str):
        raise row.fault(f'{column!r} is not a list; write it as ["one", "two"] or one|two')
    texts = value if isinstance(value, list) else []
    return {f"#{index}": row.as_text(text, column) for index, text in enumerate(texts)}


def _labelled(cell: dict[str, Any]) -> list[tuple[Any, Any]]:
    """The hub's sets, such as ARC, keep a list of labels beside a list of texts."""
    labels, texts = cell.get("label"), cell.get("text")
    if isinstance(labels, list) and isinstance(texts, list) and len(labels) == len(texts):
        return list(zip(labels, texts, strict=True))
    return list(cell.items())


def _parse_list(row: Row, column: str, text: str) -> object:
    if text[0] + text[-1] not in ("[]", "{}"):
        return text.split("|")
    # pandas writes a list as Python does, and Python would join two texts that have no comma between them.
    commas_missing = re.search(r"@\s*@", _QUOTED.sub("@", text))
    for parse in () if commas_missing else (partial(json.loads, parse_float=as_written), ast.literal_eval):
        try:
            return parse(text)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
    raise row.fault(f'{column!r} is not a list; write it as ["one", "two"] or one|two')


def _by_text(answer: str, options: Sequence[_Option]) -> int | None:
    texts = [option.text for option in options]
    if answer in texts:
        return texts.index(answer)
    alike = {text for text in texts if plain(text) == plain(answer)}
    return texts.index(alike.pop()) if len(alike) == 1 else None


def _by_label(answer: str, options: Sequence[_Option]) -> int | None:
    labels, symbol = [option.label for option in options], _symbol(answer)
    if symbol in labels:
        return labels.index(symbol)
    lettered = any(label.isalpha() for label in labels)
    return ord(symbol) - ord("a") if re.fullmatch("[a-z]", symbol) and not lettered else None


def _by_number(first: int) -> _Capturing:
    def read(answer: str, options: Sequence[_Option]) -> int | None:
        symbol = _symbol(answer)
        numbered = any(option.label.isdecimal() for option in options)
        return int(symbol) - first if re.fullmatch(r"\d{1,3}", symbol) and not numbered else None

    return read


def _symbol(answer: str) -> str:
    """'B', 'b)', '(B)', 'Option B' and '2.0' are labels too."""
    match = re.fullmatch(r"(?:option|choice|answer)?[ _]?\(?(?:0+(?=\d))?([a-z]|\d+)(?:\.0+|[.)])?", plain(answer))
    return match[1] if match else plain(answer)


_READINGS: dict[str, _Capturing] = {
    "the option's text": _by_text,
    "the option's label": _by_label,
    "a number counted from 1": _by_number(1),
    "a number counted from 0": _by_number(0),
}


def _why_no_option(answer: str, options: Sequence[_Option]) -> str:
    if not answer:
        return "the answer is empty; give an option's text or letter"
    numbers = [option.label for option in options if option.label.isdecimal()]
    if numbers and _symbol(answer).isdecimal() and _symbol(answer) not in numbers:
        mend = "count from 0, add 1 to each" if numbers[0] == "1" else "count from 1, take 1 from each"
        return (
            f"the answer is {answer}, and the option columns are numbered from {numbers[0]} to {numbers[-1]}; if the "
            f"answers {mend}, or give them as letters"
        )
    return f"the answer {excerpt(answer)} is not among the options; give an option's text or letter"


def _golds(rows: Sequence[Row], options: Sequence[Sequence[_Option]]) -> list[int]:
    """Read the answers in the way that fits the whole file, and never guess between two ways that disagree."""
    readings: list[dict[str, int]] = []
    for row, offered in zip(rows, options, strict=True):
        answer = row.text("answer")
        indices = {name: read(answer, offered) for name, read in _READINGS.items()}
        readings.append(
            {n: i for n, i in indices.items() if i is not None and 0 <= i < len(offered) and offered[i].text}
        )
        if not readings[-1]:
            raise row.fault(_why_no_option(answer, offered))
    fit_all = [name for name in _READINGS if all(name in reading for reading in readings)]
    counted = [name for name in _READINGS if "counted" in name and any(set(found) == {name} for found in readings)]
    golds = []
    for row, reading in zip(rows, readings, strict=True):
        chosen = {name: reading[name] for name in fit_all or reading}
        rivals = list(chosen) if len(set(chosen.values())) > 1 else counted if set(chosen) & set(counted) else []
        if len(rivals) > 1:
            raise row.fault(
                f"the answer {excerpt(row.text('answer'))} could be {' or '.join(rivals)}; "
                "give all answers as letters, or all as texts"
            )
        golds.append(next(iter(chosen.values())))
    return golds
