"""Read free answers from a file, or from the run folder that wrote them."""

from collections.abc import Collection, Sequence
from pathlib import Path

from pragmaprobe.data.tables import Row, read_table, spell_alike
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.storage import restored

_IN_A_RUN = ("tables/free_answers.csv", "tables/answers.csv")
_NAMES = ("model", "prompt_format", "dataset", "item")
_ARM = {"objective": "{}", "lora": "LoRA {}", "layers": "{}", "train": "on {}"}


def read_answer_rows(source: Path, required: Collection[str]) -> list[Row]:
    path = source.expanduser()
    if path.is_dir():
        path = next((file for name in _IN_A_RUN if (file := path / name).is_file()), path)
    if not path.is_file():
        raise PragmaprobeError(f"{source} is neither a file of answers nor a finished run with free answers.")
    rows = read_table(path, required)
    spell_alike(rows, _NAMES)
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
    text = row.text(column).lower().removesuffix(".0")
    if not (text := {"": "0", "false": "0", "true": "1"}.get(text, text)).isdecimal():
        raise row.fault(f"{column!r} holds {excerpt(text)}; give a whole number")
    return int(text)
