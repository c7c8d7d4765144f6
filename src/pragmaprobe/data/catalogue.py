"""Resolve a data option: a bundled name, a published set's name, a file, or data in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import pandas as pd

from pragmaprobe.data import sources
from pragmaprobe.data.datasets import imppres, ludwig, multiprageval, pragmega, pub, scenarios, social_iqa
from pragmaprobe.data.datasets.broken_rows import sound
from pragmaprobe.data.licences import note_loaded, origin
from pragmaprobe.data.questions import Listing, Question, QuestionSet
from pragmaprobe.data.readers.columns import Columns, renaming
from pragmaprobe.data.readers.preference_files import read_preferences
from pragmaprobe.data.readers.question_files import read_questions
from pragmaprobe.data.readers.tables import MissingColumns
from pragmaprobe.errors import PragmaprobeError

_Load = Callable[[str, Path | str | None], Sequence[Question | PragmaprobeError]]
_SETS: dict[str, tuple[_Load, tuple[str, ...] | None, str]] = {
    "scenarios": (scenarios.load, tuple(scenarios.SPLITS), scenarios.CREDIT),
    "social_iqa": (social_iqa.load, tuple(social_iqa.SPLITS), social_iqa.CREDIT),
    "pragmega": (pragmega.load, tuple(pragmega.SPLITS), pragmega.CREDIT),
    "pragmega_no_story": (pragmega.load_without_stories, ("test",), pragmega.CREDIT),
    "ludwig": (ludwig.load, tuple(ludwig.CHECKSUMS), ludwig.CREDIT),
    "pub": (pub.load, None, pub.CREDIT),
    "imppres": (imppres.load, imppres.SPLITS, imppres.CREDIT),
    "multiprageval": (multiprageval.load, multiprageval.SPLITS, multiprageval.CREDIT),
}
_EXAMPLES = {"scenarios": "scenarios:train", "social_iqa": "social_iqa:train", "ludwig": "ludwig:dev"}


def load_questions(
    source: sources.Source,
    *,
    split: Literal["train", "dev", "test"] = "test",
    column: Columns = None,
    data_dir: Path | str | None = None,
) -> QuestionSet:
    """Load multiple-choice questions from `NAME`, `NAME:SPLIT`, a file, a DataFrame or a Dataset.

    `split` is the one to take where the source has several and names none. `column` gives a table's own names for our
    columns, as in `{"question": "Stem"}`.
    """
    with sources.holding(), renaming(column):
        return _load(note_loaded(sources.source_name(split, source)), split, data_dir)


def _load(source: str, split: str, data_dir: Path | str | None) -> QuestionSet:
    if isinstance(loaded := sources.held(source), QuestionSet):
        return replace(loaded, name=source)
    name, chosen = set_and_split(source, split)
    if loaded is None and name in _SETS:
        sources.note_namesake(source)
        load, splits, credit = _SETS[name]
        if splits and chosen not in splits:
            known = ", ".join(f"{name}:{known}" for known in splits)
            raise PragmaprobeError(f"{name} has no {chosen!r} split; use {known}.")
        questions, left_out = sound(load(chosen, data_dir))
        missing = pub.missing_tasks(chosen, questions) if name == "pub" else ""
        return QuestionSet(source, tuple(questions), credit + missing + left_out)
    if not sources.is_table(path := sources.path_of(source)):
        raise PragmaprobeError(f"{source!r} is neither a file nor a known set; the sets are {', '.join(_SETS)}.")
    return QuestionSet(source, _read_file(path))


def _read_file(path: Path) -> tuple[Question, ...]:
    """A file that has neither kind's columns is told what it lacks of the nearer kind."""
    faults = []
    for read in (read_questions, read_preferences):
        try:
            return read(path)
        except MissingColumns as fault:
            faults.append(fault)
    raise max(faults, key=lambda fault: fault.found)


def set_and_split(source: str, default: str = "test") -> tuple[str, str]:
    name, _, split = origin(source).lower().partition(":")
    return name, split or default


def example_source(source: str) -> str | None:
    """The split that a set's few-shot examples come from, if it has one."""
    return _EXAMPLES.get(set_and_split(source)[0])


def dev_source(source: str) -> str | None:
    """The dev split beside a set's training split, if it has one."""
    name, split = set_and_split(source, "train")
    return f"{name}:dev" if split == "train" and name in _SETS and "dev" in (_SETS[name][1] or ()) else None


def load_listings(
    questions: QuestionSet, orders: int | None, *, default: int | None, data_dir: Path | str | None = None
) -> list[Listing]:
    """PRAGMEGA has its five published orders. Other options rotate, in at most as many orders as there are options."""
    name, _ = set_and_split(questions.name)
    if name in ("pragmega", "pragmega_no_story"):
        return pragmega.listings(questions, orders or pragmega.ORDERS, data_dir, story=name == "pragmega")
    return [
        Listing.rotated(question, order)
        for question in questions.questions
        for order in range(len(question.candidates))[: orders or default]
    ]


def load_human_accuracy(questions: QuestionSet, data_dir: Path | str | None = None) -> dict[str, float]:
    """Each item's human level, where the set has one. LUDWIG has one figure for all its test items."""
    name, _ = set_and_split(questions.name)
    if name == "pragmega":
        return pragmega.human_accuracy(questions, data_dir)
    if name == "ludwig":
        return {each.item: ludwig.HUMAN_ACCURACY for each in questions.questions if each.item.startswith("test-")}
    return {}


def load_human_answers(questions: QuestionSet, data_dir: Path | str | None = None) -> pd.DataFrame | None:
    """People's single answers, where the set has them."""
    return pragmega.human_answers(questions, data_dir) if set_and_split(questions.name)[0] == "pragmega" else None
