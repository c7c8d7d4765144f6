"""LUDWIG: indirect replies that mean yes or no."""

from pathlib import Path

from pragmaprobe.data.datasets.broken_rows import attempt
from pragmaprobe.data.datasets.downloads import Published, locate
from pragmaprobe.data.questions import Question
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError, excerpt

CREDIT = "LUDWIG (George and Mamidi; Ruis et al. 2023), collected and labelled by its authors; MIT licence."
REPOSITORY = "https://raw.githubusercontent.com/ucl-dark/ludwig/db7fb3827205ff0fac04ab8f7fefa8b7b95e0cd8"
CHECKSUMS = {
    "test": "c4498f0ee55892e503de25066243f2fb8bef021a9eac0f817d87d59677211f3b",
    "dev": "3851c4ba6ad607245b8f3d67fd225b9348d3f5716a5758f00aad2aa0eca365f3",
}
HUMAN_ACCURACY = 0.862
"""The mean of the five annotators of Ruis et al., on the whole test split."""


def load(split: str, data_dir: Path | str | None) -> list[Question | PragmaprobeError]:
    file = f"{split}_conversational_implicatures.csv"
    path = locate(Published(f"ludwig/{file}", f"{REPOSITORY}/{file}", CHECKSUMS[split]), data_dir)
    rows = read_table(path, required=("implicature",))
    return [attempt(_question, f"{split}-{number}", row) for number, row in enumerate(rows, 1)]


def _question(item: str, row: Row) -> Question:
    return Question(
        item=item,
        question="Does the reply mean yes or no?",
        options=("Yes", "No"),
        gold=_gold(row),
        context=f'One person asks: "{_line(row, "context_utterance", "utterance")}" The other replies:',
        utterance=_line(row, "response_utterance", "response"),
    )


def _line(row: Row, column: str, on_the_hub: str) -> str:
    if not (text := row.text(column) or row.text(on_the_hub)):
        raise row.fault(f"it has no {column!r}")
    return " ".join(text.split())


def _gold(row: Row) -> int:
    """The label is free text. This is its authors' rule."""
    label = row.text("implicature").lower()
    if "yes" in label[:5]:
        return 0
    if "no" in label[:4]:
        return 1
    raise row.fault(f"the implicature {excerpt(label)} starts with neither yes nor no")
