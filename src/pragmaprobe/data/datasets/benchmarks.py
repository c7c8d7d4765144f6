"""General benchmarks from a data folder, in their publishers' layouts, as the rows that the hub's copies have.

MMLU's and ARC's texts keep their own spacing, so that the prompts are those of other users of lm-eval.
"""

import csv
import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pragmaprobe.data.datasets.broken_rows import attempt, sound
from pragmaprobe.data.datasets.downloads import data_folder
from pragmaprobe.data.readers.limits import read_text
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError

Rows = list[dict[str, Any]]
Splits = dict[str, Rows]
"""`test`, and `shots`, which is empty where the folder has no other split."""


def local_benchmark(task: str, data_dir: Path | str | None) -> dict[str, Splits]:
    """By lm-eval's name for each part of the task. Empty if the folder does not hold the task."""
    if (folder := data_folder(data_dir)) is None or task == "agieval":
        return {}
    if task == "mmlu":
        subjects = sorted(path.name.removesuffix("_test.csv") for path in folder.glob("mmlu/test/*_test.csv"))
        return {
            f"mmlu_{name}": _splits(folder / "mmlu", f"test/{name}_test.csv", [f"dev/{name}_dev.csv"], _mmlu)
            for name in subjects
        }
    if task.startswith("arc_"):
        stem = f"ARC-{task.removeprefix('arc_').title()}"
        splits = _splits(folder / "arc", f"{stem}-[Tt]est*l", [f"{stem}-[Tt]rain*l", f"{stem}-[Dd]ev*l"], _arc)
    else:
        splits = _splits(folder / task, "test.jsonl", ["train.jsonl", "dev.jsonl"], _gsm8k if task == "gsm8k" else _arc)
    return {task: splits} if splits["test"] else {}


def _splits(folder: Path, test: str, shots: list[str], read: Callable[[Path], Rows]) -> Splits:
    def first(patterns: list[str]) -> Rows:
        return next((read(path) for pattern in patterns for path in sorted(folder.glob(pattern))), [])

    return {"test": first([test]), "shots": first(shots)}


def _mmlu(path: Path) -> Rows:
    records = enumerate(csv.reader(io.StringIO(read_text(path))), 1)
    filled = ((f"{path}, row {number}", cells) for number, cells in records if any(map(str.strip, cells)))
    return sound(attempt(_mmlu_row, place, cells) for place, cells in filled)[0]


def _mmlu_row(place: str, cells: list[str]) -> dict[str, Any]:
    key = "".join(cells[5:]).strip().upper()
    if key not in tuple("ABCD") or not cells[0].strip():
        raise PragmaprobeError(
            f"{place}: MMLU has a question, four options and a letter in each row, with commas between them and no "
            "header."
        )
    return {"question": cells[0], "choices": cells[1:5], "answer": "ABCD".index(key)}


def _arc(path: Path) -> Rows:
    """OpenBookQA has the same layout."""
    return sound(attempt(_arc_row, row) for row in read_table(path, ("question", "answerkey")))[0]


def _arc_row(row: Row) -> dict[str, Any]:
    try:
        stem, choices = row.cells["question"]["stem"], row.cells["question"]["choices"]
        listed = {name: [choice[name] for choice in choices] for name in ("text", "label")}
        # Some copies number the options and letter the key.
        key = row.text("answerkey")
        gold = listed["label"][listed["label"].index(key) if key in listed["label"] else list("ABCDE").index(key)]
    except (LookupError, TypeError, ValueError) as error:
        raise row.fault("it needs question.stem, question.choices and an answerKey among them") from error
    if not all(isinstance(text, str) and text.strip() for text in (stem, *listed["text"])):
        raise row.fault("its stem or one of its choices has no text")
    return {"question": stem, "question_stem": stem, "choices": listed, "answerKey": gold}


def _gsm8k(path: Path) -> Rows:
    return sound(attempt(_gsm8k_row, row) for row in read_table(path, ("question", "answer")))[0]


def _gsm8k_row(row: Row) -> dict[str, Any]:
    texts = {name: row.text(name) for name in ("question", "answer")}
    if not all(texts.values()):
        raise row.fault("it needs a question and an answer")
    return texts
