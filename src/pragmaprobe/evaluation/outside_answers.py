"""Match answers that were made elsewhere to the test questions."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.questions import Question, QuestionSet, plain
from pragmaprobe.data.readers.answer_files import arm_of_each, number_of, read_answer_rows, text_of
from pragmaprobe.data.readers.tables import Row
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.evaluation.free_answers import FREE_ANSWERS, answer_table
from pragmaprobe.models.generation.replies import Reply
from pragmaprobe.progress import say

_KEY = ("model", "prompt_format", "dataset", "seed", "sample")


def outside_answers(
    sources: Sequence[Path], sets: Sequence[tuple[QuestionSet, QuestionSet]]
) -> list[tuple[dict[str, Any], pd.DataFrame]]:
    """One table for each model and set. A file with no `model` column is one model, named after the file.

    `sets` has each test set, whole and as sampled.
    """
    questions = {whole.name: {plain(each.item): each for each in whole.questions} for whole, _ in sets}
    found: dict[tuple[Any, ...], dict[Question, Reply]] = defaultdict(dict)
    for source in sources:
        rows = read_answer_rows(source, ("item", "answer"))
        for row, arm in zip(rows, arm_of_each(rows), strict=True):
            dataset, question = _question(row, questions)
            if "model" in row.cells and not row.text("model"):
                raise row.fault("it names no model; fill that in")
            model = ", ".join(filter(None, [text_of(row, "model") or source.stem, arm]))
            own = found[
                model, row.text("prompt_format") or "file", dataset, number_of(row, "seed"), number_of(row, "sample")
            ]
            if question in own:
                raise row.fault(
                    f"{model} has already answered {question.item}; number its answers in a column 'sample'"
                )
            own[question] = Reply(text_of(row, "answer"), cut_off=bool(number_of(row, "cut_off")))
    used = {whole.name: sample.questions for whole, sample in sets}
    tables = []
    for values, replies in found.items():
        key = dict(zip(_KEY, values, strict=True))
        asked = used[key["dataset"]]
        if not (answered := [question for question in asked if question in replies]):
            raise PragmaprobeError(
                f"{key['model']} answers none of --limit's sample of {key['dataset']}; drop --limit."
            )
        if len(answered) < max(len(asked), len(replies)):
            say(
                f"{key['model']} answers {len(answered)} of the {len(asked)} questions in use from {key['dataset']}, "
                f"and {len(replies) - len(answered)} outside them. Models are compared on those that all answer."
            )
        tables.append(
            (key | {"kind": FREE_ANSWERS}, answer_table(answered, [replies[each] for each in answered])[FREE_ANSWERS])
        )
    return tables


def _question(row: Row, questions: dict[str, dict[str, Question]]) -> tuple[str, Question]:
    item, named = text_of(row, "item"), text_of(row, "dataset")
    sets = [name for name in questions if plain(name) == plain(named)] if named else list(questions)
    if not sets:
        raise row.fault(f"its dataset {excerpt(named)} is not among the tests; add it with --test")
    if len(holders := [name for name in sets if plain(item) in questions[name]]) > 1:
        raise row.fault(f"several sets have an item {excerpt(item)}; add a column 'dataset'")
    if not holders:
        example = next(iter(questions[sets[0]].values())).item
        raise row.fault(f"no test has an item {excerpt(item)}; check --test, whose items are named like {example!r}")
    question = questions[holders[0]][plain(item)]
    if (asked := plain(text_of(row, "question"))) and not plain(question.text).endswith(asked):
        raise row.fault(
            f"its question is not that of {question.item} in {holders[0]}; check --test, or drop that column"
        )
    return holders[0], question
