"""DIRECT: a direct and an indirect paraphrase of each turn of a dialogue."""

from pathlib import Path

from pragmaprobe.data.datasets.downloads import Published, locate
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError

CREDIT = (
    "DIRECT (Takayama et al. 2021), test split, written and rated by crowd workers. Only pairs are used in which both "
    "paraphrases were rated acceptable, and the direct one as the more direct."
)
FILE = Published(
    "direct/test.csv",
    "https://raw.githubusercontent.com/junya-takayama/DIRECT/0326be46e80aa2627e99aceb88a3e0b9e91dd915/test.csv",
    "68a9b870440dcd818db2c75ea97661ab1c689dd34633426ec579fd427b743722",
)

_LEVELS = ("direct", "indirect")
_RATINGS = {"isacceptable_direct": "true", "isacceptable_indirect": "true", "quality": "good"}


def rows(data_dir: Path | str | None) -> list[Row | PragmaprobeError]:
    columns = ("dialogue_id", "turn_index", *(f"{level}_utterance" for level in _LEVELS), *_RATINGS)
    found: list[Row | PragmaprobeError] = []
    for row in read_table(locate(FILE, data_dir), columns):
        if all(row.text(column).casefold() == wanted for column, wanted in _RATINGS.items()):
            if not all(row.text(f"{level}_utterance") for level in _LEVELS):
                found.append(row.fault("one of its paraphrases is empty"))
                continue
            turn = f"{row.text('dialogue_id').removesuffix('.json')}-{row.text('turn_index')}"
            for level in _LEVELS:
                text = row.text(f"{level}_utterance")
                found.append(
                    Row(row.place, {"id": f"{turn}-{level}", "text": text, "directness": level, "group": turn})
                )
    return found
