"""Find the training questions of a model in format 1, which has a card that names its set, and no hashes."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pragmaprobe.data.catalogue import load_questions
from pragmaprobe.data.questions import Question, QuestionSet, plain
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.trained_on import FILE
from pragmaprobe.runs.folder import earlier_record

_FACTS = re.compile(r"Made with pragmaprobe\..*?```json\n(.*)\n```", re.DOTALL)


def cards_without_hashes(names: Sequence[str]) -> dict[Path, dict[str, Any]]:
    """The cards of these folders, and of the folders that they were tuned from."""
    cards, left = {}, list(names)
    while left:
        folder = Path(left.pop()).expanduser().resolve()
        if folder in cards or (folder / FILE).is_file() or not (folder / "README.md").is_file():
            continue
        facts = _FACTS.search((folder / "README.md").read_text(encoding="utf-8", errors="replace"))
        # A card is the user's to rewrite, and that of a speaker counts images, not questions.
        with suppress(ValueError, KeyError):
            if facts and "questions" in (card := json.loads(facts[1]))["data"]:
                cards[folder] = card
                left.append(card["base"]["name"])
    return cards


def training_questions(
    folder: Path, card: dict[str, Any], tests: Sequence[str], data_dir: Path | None
) -> Sequence[Question] | None:
    """The very sample, where drawing it again gives the card's hash. Or else all that it can have been drawn from.

    `tests` are tried too, as one may be the training file under another name. None means that the set is not here.
    """
    name, settings = card["data"]["name"], card["settings"]
    named = list(_readable([name], "train", data_dir))
    for whole in (*named, *_readable(tests, "test", data_dir)):
        with suppress(PragmaprobeError):
            sample = whole.sample(settings["train_limit"] or settings["limit"], settings["sample_seed"])
            if sample.content_hash == card["data"]["hash"]:
                return sample.questions
    if not named:
        return None
    # A sweep, which keeps its arms in weights/, never trained on the texts of its own tests.
    own_tests = (
        earlier_record(folder.parent.parent).get("data", {}).get("test", ()) if folder.parent.name == "weights" else ()
    )
    tested = {plain(question.text) for test in _readable(own_tests, "test", data_dir) for question in test.questions}
    return [question for question in named[0].questions if plain(question.text) not in tested]


def _readable(sources: Sequence[str], split: Any, data_dir: Path | None) -> Iterator[QuestionSet]:
    for source in sources:
        with suppress(PragmaprobeError):
            yield load_questions(source, split=split, data_dir=data_dir)
