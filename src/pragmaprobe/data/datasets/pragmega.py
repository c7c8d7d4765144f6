"""PRAGMEGA: seven phenomena in five option orders, its ablation without stories, and its human answers."""

import re
from collections.abc import Iterable
from itertools import product
from pathlib import Path

import pandas as pd

from pragmaprobe.data.datasets.downloads import Published, checksums, locate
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
_ORIGINAL_PLACES = {"Coherent": 0, "Incoherent": 1} | {f"Answer{place + 1}": place for place in range(5)}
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
    return human_answers(questions, data_dir).groupby("item")["correct"].mean().to_dict()


def human_answers(questions: QuestionSet, data_dir: Path | str | None) -> pd.DataFrame:
    """Each person's answer to each of these items, with the type of the option that they chose."""
    asked, answers = {question.item for question in questions.questions}, []
    for phenomenon in _phenomena(questions):
        prompts = read_table(_prompts(phenomenon, 0, data_dir, story=True), ("item_id", "original_labels_complex"))
        types = {row.text("item_id"): _types(row, "original_labels_complex") for row in prompts}
        path = _locate(f"human_data/fj/Human_{phenomenon}.csv", data_dir)
        for row in read_table(path, ("pkey", "itemnum", "correct", "optionchosen")):
            if (item := f"{phenomenon}-{row.text('itemnum')}") in asked:
                kind = types[row.text("itemnum")][_ORIGINAL_PLACES[row.text("optionchosen")]]
                answers.append((item, phenomenon, row.text("pkey"), int(row.text("correct") == "1"), kind))
    return pd.DataFrame(answers, columns=["item", "phenomenon", "participant", "correct", "choice_type"])


def _types(row: Row, column: str) -> tuple[str, ...]:
    return tuple(re.findall(r"'([^']*)'", row.text(column)))


def _phenomena(questions: QuestionSet) -> Iterable[str]:
    return dict.fromkeys(question.phenomenon for question in questions.questions)


def _prompts(phenomenon: str, order: int, data_dir: Path | str | None, *, story: bool) -> Path:
    return _locate(f"prompts/{phenomenon}{'' if story else '_no-story'}_prompts_seed{order}_examples0.csv", data_dir)


def _locate(file: str, data_dir: Path | str | None) -> Path:
    return locate(Published(f"pragmega/{file}", f"{REPOSITORY}/{file}", checksums("pragmega")[file]), data_dir)


def _questions(path: Path, phenomenon: str) -> list[Question]:
    return [_question(row, phenomenon) for row in read_table(path, _COLUMNS)]


def _question(row: Row, phenomenon: str) -> Question:
    listing = row.text("prompt").rpartition(row.text("content"))[2].rpartition("\nAnswer:")[0]
    options = tuple(option.strip() for option in re.split(r"\n\d\) ", listing)[1:])
    types = _types(row, "randomized_labels_complex")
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
