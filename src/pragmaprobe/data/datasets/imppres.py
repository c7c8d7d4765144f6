"""IMPPRES: does a sentence imply another, by a scalar implicature or a presupposition?"""

from collections.abc import Iterator
from pathlib import Path

from pragmaprobe.data import grouping
from pragmaprobe.data.datasets.broken_rows import attempt
from pragmaprobe.data.datasets.downloads import Published, checksums, locate
from pragmaprobe.data.questions import Question, plain
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError, excerpt

CREDIT = (
    "IMPPRES (Jeretic et al. 2020), generated and labelled by its authors' templates; CC BY-NC 4.0. The gold is the "
    "pragmatic label, and the question is in our wording. The labels are uneven: False is right in 79% of the "
    "implicature rows, so a model can pass chance by always saying it."
)
REPOSITORY = "https://raw.githubusercontent.com/facebookresearch/Imppres/fd6e319aaff00df04bd410078239f2fee555fbfa"
SPLITS = ("test", "implicature", "presupposition")
QUESTION = "Going by the first sentence, is the second true or false, or can one not tell?"
OPTIONS = {"entailment": "True", "neutral": "Cannot tell", "contradiction": "False"}
_IN_A_PARADIGM = 12
"""Rows of an implicature file, which does not number its paradigms."""


def load(split: str, data_dir: Path | str | None) -> list[Question | PragmaprobeError]:
    found: list[Question | PragmaprobeError] = []
    for file, checksum in checksums("imppres").items():
        if split in ("test", file.partition("/")[0]):
            path = locate(Published(f"imppres/{file}", f"{REPOSITORY}/dataset/{file}", checksum), data_dir)
            found += _questions(Path(file).stem, read_table(path, ("sentence1", "sentence2")))
    return found


def _questions(name: str, rows: list[Row]) -> Iterator[Question | PragmaprobeError]:
    """A paradigm is a group, and so are paradigms that have a pair of sentences in common."""
    paradigms = [row.text("paradigmid") or str(number // _IN_A_PARADIGM) for number, row in enumerate(rows)]
    pairs = [(plain(row.text("sentence1")), plain(row.text("sentence2"))) for row in rows]
    for number, (row, first) in enumerate(zip(rows, grouping.joined(paradigms, pairs), strict=True), 1):
        yield attempt(_question, row, name, number, paradigms[first])


def _question(row: Row, name: str, number: int, paradigm: str) -> Question:
    gold = row.text("gold_label_prag") or row.text("gold_label")
    if gold not in OPTIONS:
        raise row.fault(f"its label is {excerpt(gold)}")
    is_control = row.text("item_type") == "control" or row.text("control_item") == "True"
    logical = row.text("gold_label_log") or gold
    kinds = {logical: "logical", gold: "pragmatic"} if logical != gold else {}
    return Question(
        item=f"{name}-{number}",
        question=QUESTION,
        options=tuple(OPTIONS.values()),
        gold=list(OPTIONS).index(gold),
        context=f"First sentence: {row.text('sentence1')}\nSecond sentence: {row.text('sentence2')}",
        phenomenon=f"{name}, control" if is_control else name,
        group=f"{name}-{paradigm}",
        option_types=tuple(kinds.get(label, label) for label in OPTIONS),
    )
