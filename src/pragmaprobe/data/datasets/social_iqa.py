"""Social IQa, version 1.4."""

from pathlib import Path

from pragmaprobe.data.datasets.broken_rows import attempt
from pragmaprobe.data.datasets.downloads import Published, locate
from pragmaprobe.data.questions import Question, plain
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.storage import digest

CREDIT = "Social IQa (Sap et al. 2019), written and labelled by crowd workers; CC BY 4.0."
ARCHIVE = "https://maartensap.com/social-iqa/data/socialIQa_v1.4.tgz"
CHECKSUM = "99a399d50f1a996388e94ab435ba0ceadc6b8ad9d90e6420358c962a4850d217"
"""Second-hand: other users of the archive recorded it."""
SPLITS = {"train": "trn", "dev": "dev", "test": "tst"}

_OPTIONS = ("answera", "answerb", "answerc")
_GOLD = {"A": 0, "B": 1, "C": 2, "1": 0, "2": 1, "3": 2}


def load(split: str, data_dir: Path | str | None) -> list[Question | PragmaprobeError]:
    file = Published(f"social_iqa/socialIQa_v1.4_{SPLITS[split]}.jsonl", ARCHIVE, CHECKSUM, in_archive=True)
    rows = read_table(locate(file, data_dir), required=("context", "question", *_OPTIONS))
    return [attempt(_question, f"{split}-{number}", row) for number, row in enumerate(rows, 1)]


def _question(item: str, row: Row) -> Question:
    # The hub's copy has `label` in place of `correct`.
    answer = row.text("correct") or row.text("label")
    if answer not in _GOLD:
        raise row.fault(f"the answer {excerpt(answer)} is not A, B or C (or a label 1, 2 or 3)")
    if empty := [column for column in ("question", *_OPTIONS) if not row.text(column)]:
        raise row.fault(f"{empty[0]!r} is empty")
    return Question(
        item=item,
        question=row.text("question"),
        options=tuple(map(row.text, _OPTIONS)),
        gold=_GOLD[answer],
        context=row.text("context"),
        group=digest(plain(row.text("context")))[:12],
    )
