"""Read free answers from a table, or from the run folder that wrote them."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path

from pragmaprobe.data import sources
from pragmaprobe.data.licences import HIDDEN, WITH_TEXTS
from pragmaprobe.data.readers.columns import Layout, read_own_table
from pragmaprobe.data.readers.spellings import spell_alike
from pragmaprobe.data.readers.tables import MissingColumns, Row, read_table
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say
from pragmaprobe.storage import restored

_IN_A_RUN = ("tables/free_answers.csv", "tables/answers.csv")
_NAMES = ("model", "prompt_format", "dataset", "item")
_OTHER_COLUMNS = ("seed", "sample", "cut_off", "question", "gold", "cluster", "phenomenon")
_ARM = {"objective": "{}", "lora": "LoRA {}", "layers": "{}", "train": "on {}"}
_LAYOUT = Layout("answers", ("answer", *_NAMES, *_OTHER_COLUMNS, *_ARM))


def read_answer_rows(source: Path, required: Collection[str]) -> list[Row]:
    path = sources.path_of(source)
    if path.is_dir():
        path = next((file for name in _IN_A_RUN if (file := path / name).is_file()), path)
    if not sources.is_table(path):
        raise PragmaprobeError(f"{source} is neither a file of answers nor a finished run with free answers.")
    of_a_run = path.parent.name == "tables"
    our_names = of_a_run and (path.parent.parent / "run.json").is_file()
    if of_a_run and (whole := path.parent.parent / WITH_TEXTS / path.name).is_file():
        path = whole
    rows = _with_texts(path, required, our_names)
    spell_alike(path, rows, _NAMES)
    for row in rows:
        if (answer := row.cells.get("answer")) is None or answer != answer:
            others = [name for name, cell in row.cells.items() if name not in _LAYOUT and cell not in (None, "")]
            hint = f"if it is in {' or '.join(map(excerpt, others))}, rename that; " if others else ""
            raise row.fault(f"'answer' is missing; {hint}remove the row if there is none, or give an empty text")
    if not of_a_run and (unused := dict.fromkeys(n for r in rows for n in r.cells if n not in _LAYOUT)):
        listed = ", ".join(map(excerpt, unused))
        if not any(row.text("answer") for row in rows):
            raise PragmaprobeError(
                f"{path}: 'answer' is empty in every row; if the answers are in {listed}, move them."
            )
        say(f"{path}: not using the columns {listed}. The answer that is judged is in 'answer'.")
    if empty := [row for row in rows if not row.text("answer")]:
        say(f"{empty[0].place}: the answer is empty, and is judged so. Empty answers: {len(empty)} of {len(rows)}.")
    return rows


def _with_texts(path: Path, required: Collection[str], our_names: bool) -> list[Row]:
    mend = "give the whole run folder that wrote it, or run that study again with --show-texts"
    try:
        rows = read_table(path, required) if our_names else read_own_table(path, required, _LAYOUT)
    except MissingColumns as error:
        if path.name == "free_answers.csv" and "answer" in error.missing:
            raise PragmaprobeError(f"{path} has its texts hidden; {mend}.") from error
        raise
    for row in rows:
        if row.cells.get("answer") == HIDDEN:
            raise row.fault(f"its texts are hidden; {mend}")
    return rows


def arm_of_each(rows: Sequence[Row]) -> list[str]:
    """Name the arm of a sweep that gave each answer, by what differs between the arms. Empty if there is no sweep."""
    tuned = [row for row in rows if row.text("layers") not in ("", "base")]
    shown = [name for name in _ARM if len({row.text(name) for row in tuned}) > 1] or ["layers"]

    def name(row: Row) -> str:
        return ", ".join(_ARM[column].format(row.text(column)) for column in shown)

    return [layers if (layers := row.text("layers")) in ("", "base") else name(row) for row in rows]


def text_of(row: Row, column: str) -> str:
    return restored(row.text(column))


def number_of(row: Row, column: str) -> int:
    """0 where the cell is empty or the column absent."""
    text = re.sub(r"\.0+$", "", row.text(column).lower())
    if not (text := {"": "0", "false": "0", "true": "1"}.get(text, text)).isdecimal():
        raise row.fault(f"{column!r} holds {excerpt(text)}; give a whole number")
    return int(text)
