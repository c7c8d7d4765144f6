"""The test sets of a multiple-choice study, and the tables that its answers give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import pandas as pd

from pragmaprobe.analysis.intervals import ALPHA, holm
from pragmaprobe.data.catalogue import load_human_accuracy, load_listings, load_questions
from pragmaprobe.data.questions import Listing, QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.accuracy import accuracy, order_sensitivity, reference_levels
from pragmaprobe.experiments.behaviour.jobs import finished_tables
from pragmaprobe.experiments.behaviour.participants import Local, Remote
from pragmaprobe.experiments.behaviour.settings import BehaviourSettings
from pragmaprobe.experiments.provenance import describe_data
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.parts import packed
from pragmaprobe.experiments.training_questions import TrainingQuestions, without_left_out
from pragmaprobe.models.templated import require_untemplated
from pragmaprobe.progress import say
from pragmaprobe.reports.run_folder import RunFolder

CONDITION = ["model", "prompt_format", "dataset", "method", "seed"]


@dataclass(frozen=True)
class Exam:
    whole: QuestionSet
    questions: QuestionSet
    """Those that are asked."""
    listings: list[Listing]
    sample: QuestionSet
    """As the run folder knows it: with any training questions of a model that joined the run later."""
    trained_on: int

    @property
    def counts(self) -> dict[str, Any]:
        sizes = {"available": len(self.whole), "trained_on": self.trained_on, "used": len(self.questions)}
        return {"dataset": self.whole.name, **sizes, "listings": len(self.listings)}


def training_of(asked: Sequence[Local | Remote], settings: BehaviourSettings) -> TrainingQuestions:
    outlines = {each.name: each.outline if isinstance(each, Local) else each.name for each in asked}
    return TrainingQuestions.of(outlines, settings.test, settings.data_dir, settings.out)


def load_exam(
    source: str,
    settings: BehaviourSettings,
    orders: int | None,
    default_orders: int | None,
    trained: TrainingQuestions | None = None,
    *,
    name: str | None = None,
) -> Exam:
    """`name` is the set's name in the run, where that is not `source`."""
    loaded = load_questions(source, data_dir=settings.data_dir)
    whole = replace(loaded, name=name or loaded.name)
    unseen = (trained or TrainingQuestions()).unseen(whole, settings.limit, settings.sample_seed, by_item=True)
    sample, questions = (replace(each, name=loaded.name) for each in (unseen.sample, unseen.questions))
    require_untemplated(questions)
    listings = load_listings(questions, orders, default=default_orders, data_dir=settings.data_dir)
    return Exam(whole, questions, listings, sample, unseen.left_out)


def require_plain_for(asked: Sequence[Local | Remote], exams: Sequence[Exam]) -> None:
    """`load_exam` knows the common chat templates, and this each model's own."""
    prompters = [prompter for each in asked if isinstance(each, Local) for prompter in each.prompters.values()]
    for prompter, exam in product(prompters, exams):
        require_untemplated(exam.questions, prompter.frame)


def claim_exam(run: RunFolder, exam: Exam, settings: BehaviourSettings, **facts: Any) -> None:
    """The reference levels are a part, so that a later command need not name this set again."""
    run.claim_entry("data", exam.whole.name, describe_data(exam.sample) | facts)
    key, human = {"dataset": exam.whole.name}, {}
    try:
        human = load_human_accuracy(exam.questions, settings.data_dir)
    except PragmaprobeError as error:
        say(f"The human level is left out. {error}")
    if human or exam.trained_on or not run.has_part(key):
        tables = reference_levels(exam.questions, human) | {"data": pd.DataFrame([exam.counts])}
        run.save_part(key, {"tables": packed(tables)})


def tested_tables(run: RunFolder) -> Tables:
    """The finished tables, on the questions that no model of the run was tuned on."""
    tables = without_left_out(finished_tables(run), run.record)
    if "trained_on" in tables["data"]:
        tables["data"] = tables["data"].fillna({"trained_on": 0}).astype({"trained_on": int})
    return tables


def answer_tables(answers: pd.DataFrame) -> Tables:
    named = answers[answers["phenomenon"] != ""]
    listed = answers[answers.groupby(CONDITION)["order"].transform("max") > 0]
    tables = {
        "accuracy": by(answers, CONDITION, lambda rows: accuracy(rows) | _means(rows)),
        "phenomena": by(named, [*CONDITION, "phenomenon"], accuracy),
        "orders": by(listed, [*CONDITION, "order"], accuracy),
        "order_sensitivity": by(listed, CONDITION, order_sensitivity),
        "errors": _errors(answers),
    }
    return {name: table for name, table in tables.items() if len(table)}


def by(table: pd.DataFrame, keys: Sequence[str], measure: Callable[[pd.DataFrame], Mapping[str, Any]]) -> pd.DataFrame:
    groups = table.groupby(list(keys), sort=False)
    return pd.DataFrame({**dict(zip(keys, values, strict=True)), **measure(rows)} for values, rows in groups)


def corrected(tests: pd.DataFrame, family: Sequence[str]) -> pd.DataFrame:
    adjusted = tests.groupby(list(family))["p"].transform(holm)
    return tests.assign(p_holm=adjusted, reliable=adjusted < ALPHA)


def _means(answers: pd.DataFrame) -> dict[str, float]:
    measures = answers.filter(["cut_off", "prompt_tokens", "reply_tokens", "mass", "tied", "unknown"])
    return measures.astype(float).mean().to_dict()


def _errors(answers: pd.DataFrame) -> pd.DataFrame:
    """`share` is of all the phenomenon's answers, right ones included."""
    keys = [*CONDITION, "phenomenon"]
    counted = answers.assign(answers=answers.groupby(keys)["item"].transform("size"))
    wrong = counted[(counted["correct"] == 0) & (counted["choice_type"] != "")]
    return by(
        wrong, [*keys, "choice_type"], lambda rows: {"count": len(rows), "share": len(rows) / rows["answers"].max()}
    )
