"""PRAGMEGA: seven phenomena in five option orders, its ablation without stories, and its human answers."""

import re
from collections import defaultdict
from collections.abc import Iterable
from importlib.resources import files
from itertools import product
from pathlib import Path
from statistics import fmean

import pandas as pd

from pragmaprobe.data.datasets.downloads import Published, locate
from pragmaprobe.data.questions import Listing, Question, QuestionSet
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError

CREDIT = "PRAGMEGA (Floyd et al.; Hu et al. 2023), written and labelled by its authors."
REPOSITORY = "https://raw.githubusercontent.com/jennhu/lm-pragmatics/9fd4be5c0e43162c9d6e09b6024cc000e40b3398"
ORDERS = 5
NON_LITERAL = ("Deceits", "IndirectSpeech", "Irony", "Maxims", "Metaphor")
SPLITS = {
    "test": tuple(sorted((*NON_LITERAL, "CoherenceInference", "Humour"))),
    "no_coherence": tuple(sorted((*NON_LITERAL, "Humour"))),
    "non_literal": NON_LITERAL,
}

# The other five phenomena end each story with their own question.
_QUESTIONS = {
    "CoherenceInference": "Taken together, are these two sentences coherent or incoherent?",
    "Humour": "What is the punch line of this joke?",
}
_COLUMNS = ("item_id", "content", "prompt", "randomized_true_answer", "randomized_labels_complex")


def load(split: str, data_dir: Path | str | None) -> tuple[Question, ...]:
    return tuple(q for name in SPLITS[split] for q in _questions(_prompts(name, 0, data_dir, story=True), name))


def load_without_stories(split: str, data_dir: Path | str | None) -> tuple[Question, ...]:
    return tuple(q for name in NON_LITERAL for q in _questions(_prompts(name, 0, data_dir, story=False), name))


def listings(questions: QuestionSet, orders: int, data_dir: Path | str | None, *, story: bool) -> list[Listing]:
    """The published orders, each with its published prompt."""
    by_item = {question.item: question for question in questions.questions}
    found = []
    for order, phenomenon in product(range(min(orders, ORDERS)), _phenomena(questions)):
        path = _prompts(phenomenon, order, data_dir, story=story)
        # Our own reader evens out line ends, and the prompts of Maxims hold a carriage return.
        for reordered, prompt in zip(_questions(path, phenomenon), pd.read_csv(path)["prompt"], strict=True):
            if question := by_item.get(reordered.item):
                if sorted(reordered.options) != sorted(question.options):
                    raise PragmaprobeError(f"{path}: {question.item} has other options than in order 0; get it again.")
                shown = tuple(map(question.options.index, reordered.options))
                found.append(Listing(question, order, shown, prompt))
    return found


def human_accuracy(questions: QuestionSet, data_dir: Path | str | None) -> dict[str, float]:
    """The share of people who answered each item rightly."""
    hits = defaultdict(list)
    for phenomenon in _phenomena(questions):
        for row in read_table(_locate(f"human_data/fj/Human_{phenomenon}.csv", data_dir), ("itemnum", "correct")):
            hits[f"{phenomenon}-{row.text('itemnum')}"].append(row.text("correct") == "1")
    return {question.item: fmean(hits[question.item]) for question in questions.questions if hits[question.item]}


def _phenomena(questions: QuestionSet) -> Iterable[str]:
    return dict.fromkeys(question.phenomenon for question in questions.questions)


def _prompts(phenomenon: str, order: int, data_dir: Path | str | None, *, story: bool) -> Path:
    return _locate(f"prompts/{phenomenon}{'' if story else '_no-story'}_prompts_seed{order}_examples0.csv", data_dir)


def _locate(file: str, data_dir: Path | str | None) -> Path:
    lines = files("pragmaprobe.data").joinpath("bundled/pragmega.sha256").read_text("utf-8").splitlines()
    checksums = {name: checksum for checksum, name in map(str.split, lines)}
    return locate(Published(f"pragmega/{file}", f"{REPOSITORY}/{file}", checksums[file]), data_dir)


def _questions(path: Path, phenomenon: str) -> list[Question]:
    return [_question(row, phenomenon) for row in read_table(path, _COLUMNS)]


def _question(row: Row, phenomenon: str) -> Question:
    listing = row.text("prompt").rpartition(row.text("content"))[2].rpartition("\nAnswer:")[0]
    options = tuple(option.strip() for option in re.split(r"\n\d\) ", listing)[1:])
    types = tuple(re.findall(r"'([^']*)'", row.text("randomized_labels_complex")))
    gold = row.text("randomized_true_answer")
    if len(options) != len(types) or not gold.isdecimal() or not 1 <= int(gold) <= len(options):
        raise row.fault("the prompt's options do not match its labels; get the published file again")
    return Question(
        item=f"{phenomenon}-{row.text('item_id')}",
        question=_QUESTIONS.get(phenomenon, ""),
        options=options,
        gold=int(gold) - 1,
        context=row.text("content"),
        phenomenon=phenomenon,
        option_types=types,
    )
