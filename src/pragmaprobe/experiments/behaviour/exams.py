"""The test sets of a multiple-choice study, and the tables that its answers give."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pragmaprobe.analysis.intervals import ALPHA, holm
from pragmaprobe.data.catalogue import load_human_accuracy, load_listings, load_questions
from pragmaprobe.data.questions import Listing, QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.accuracy import accuracy, order_sensitivity, reference_levels
from pragmaprobe.experiments.behaviour.settings import BehaviourSettings
from pragmaprobe.experiments.provenance import describe_data
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.parts import packed
from pragmaprobe.progress import say
from pragmaprobe.reports.run_folder import RunFolder

CONDITION = ["model", "prompt_format", "dataset", "method", "seed"]


@dataclass(frozen=True)
class Exam:
    whole: QuestionSet
    questions: QuestionSet
    listings: list[Listing]

    @property
    def counts(self) -> dict[str, Any]:
        sizes = {"available": len(self.whole), "used": len(self.questions), "listings": len(self.listings)}
        return {"dataset": self.whole.name, **sizes}


def load_exam(source: str, settings: BehaviourSettings, orders: int | None, default_orders: int) -> Exam:
    whole = load_questions(source, data_dir=settings.data_dir)
    questions = whole.sample(settings.limit, settings.sample_seed)
    return Exam(whole, questions, load_listings(questions, orders, default=default_orders, data_dir=settings.data_dir))


def claim_exam(run: RunFolder, exam: Exam, settings: BehaviourSettings, **facts: Any) -> None:
    """The reference levels are a part, so that a later command need not name this set again."""
    run.claim_entry("data", exam.whole.name, describe_data(exam.questions) | facts)
    key, human = {"dataset": exam.whole.name}, {}
    try:
        human = load_human_accuracy(exam.questions, settings.data_dir)
    except PragmaprobeError as error:
        say(f"The human level is left out. {error}")
    if human or not run.has_part(key):
        tables = reference_levels(exam.questions, human) | {"data": pd.DataFrame([exam.counts])}
        run.save_part(key, {"tables": packed(tables)})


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
    columns = [name for name in ("cut_off", "prompt_tokens", "reply_tokens", "mass") if name in answers]
    return answers[columns].astype(float).mean().to_dict()


def _errors(answers: pd.DataFrame) -> pd.DataFrame:
    """`share` is of all the phenomenon's answers, right ones included."""
    keys = [*CONDITION, "phenomenon"]
    counted = answers.assign(answers=answers.groupby(keys)["item"].transform("size"))
    wrong = counted[(counted["correct"] == 0) & (counted["choice_type"] != "")]
    return by(
        wrong, [*keys, "choice_type"], lambda rows: {"count": len(rows), "share": len(rows) / rows["answers"].max()}
    )
