"""MultiPragEval: what an utterance means, by Grice's maxims, in four languages."""

import re
from pathlib import Path

from pragmaprobe.data.datasets.broken_rows import attempt
from pragmaprobe.data.datasets.downloads import Published, locate
from pragmaprobe.data.questions import Question
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError

CREDIT = "MultiPragEval (Park et al. 2024), written and labelled by its authors; for research."
FILE = Published(
    "multiprageval/test_suite.csv",
    "https://raw.githubusercontent.com/DojunPark/MultiPragEval/51ffaba82a0bf22eb98fc14520595d53c6fa3937/test_suite.csv",
    "63c705549307e735a972cdde6b2445aed87615f55a8329b647ddc9d8b5a68a19",
)
LANGUAGES = ("english", "german", "korean", "chinese")
SPLITS = ("test", *LANGUAGES)
_LETTERS = tuple("ABCDE")
_OPTION = re.compile(r"\n\s*\([A-E]\)")


def load(split: str, data_dir: Path | str | None) -> list[Question | PragmaprobeError]:
    """An item's four versions are one group."""
    languages = LANGUAGES if split == "test" else (split,)
    rows = read_table(locate(FILE, data_dir), ("id", "type", "answer", *languages))
    return [attempt(_question, row, language, len(languages) > 1) for language in languages for row in rows]


def _question(row: Row, language: str, names_language: bool) -> Question:
    asked, *options = map(str.strip, _OPTION.split(row.text(language)))
    if len(options) != len(_LETTERS) or not all(options) or row.text("answer") not in _LETTERS:
        raise row.fault(f"{language!r} does not have five options and an answer among them")
    story, _, question = asked.rpartition("\n")
    return Question(
        item=f"{language}-{row.text('id')}",
        question=question,
        options=tuple(options),
        gold=_LETTERS.index(row.text("answer")),
        # The question follows on a new line, so a model reads the published text unchanged.
        context=story,
        phenomenon=f"{language}, {row.text('type')}" if names_language else row.text("type"),
        group=row.text("id"),
    )
