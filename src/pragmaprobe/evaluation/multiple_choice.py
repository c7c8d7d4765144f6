"""Answer multiple-choice questions by the probability of each option's text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from pragmaprobe.data.questions import Question, QuestionSet
from pragmaprobe.data.tidy import WITHOUT_CONTEXT
from pragmaprobe.evaluation.ties import Pick, pick
from pragmaprobe.models.prompts import Branches

Rule = Literal["symbol", "sum", "per_token", "pmi"]


@dataclass(frozen=True)
class Metric:
    """One value for each question (or pair), with the cluster that it belongs to."""

    name: str
    rule: str
    values: np.ndarray
    clusters: np.ndarray
    proportion: bool


@dataclass(frozen=True)
class Graded:
    """One question's options under one rule."""

    tokens: np.ndarray
    scores: np.ndarray
    best: Pick


def grade_options(
    rule: Rule, branches: Branches, logprobs: Sequence[float], gold: int, lot: object, priors: Sequence[float] = ()
) -> Graded:
    """Score a question's options from their summed log-probabilities, and pick the best.

    `lot` seeds the draw among tied options. `priors` are the log-probabilities after the bare cue, which `pmi` needs.
    """
    sums, tokens = np.array(logprobs), np.array([len(option) for option in branches.options])
    if rule == "pmi":
        scores = sums - priors
        return Graded(tokens, scores, pick(scores, gold, lot, size=sums.max()))
    scores = sums / tokens if rule == "per_token" else sums
    return Graded(tokens, scores, pick(scores, gold, lot))


def grade(questions: QuestionSet, branches: Sequence[Branches], logprobs: Sequence[Sequence[float]]) -> pd.DataFrame:
    """Tabulate the answers, a row for each question, of ids and numbers only. The gold is the first branch."""
    rows = []
    for question, branch, sums in zip(questions.questions, branches, logprobs, strict=True):
        per_token = grade_options("per_token", branch, sums, 0, question.item)
        means, best = per_token.scores, per_token.best
        rows.append(
            {
                "item": question.item,
                "cluster": question.cluster,
                "phenomenon": question.phenomenon,
                "gold_type": question.gold_type,
                "choice": question.candidates[best.choice] + 1,
                "correct": best.correct,
                "correct_by_sum": grade_options("sum", branch, sums, 0, question.item).best.correct,
                "tied": best.tied,
                "margin": float(means[0] - means[1:].max()),
                "gold_logprob": sums[0],
            }
        )
    return pd.DataFrame(rows)


def metrics(answers: pd.DataFrame) -> list[Metric]:
    """Every metric that these graded answers support. A pair is a group with one literal and one implied gold."""

    def metric(name: str, rule: str, rows: pd.DataFrame, column: str) -> Metric:
        return Metric(name, rule, rows[column].to_numpy(), rows["cluster"].to_numpy(), "accuracy" in name)

    found = [
        metric("accuracy", "per_token", answers, "correct"),
        metric("margin", "per_token", answers, "margin"),
        metric("gold_logprob", "sum", answers, "gold_logprob"),
        metric("sum_accuracy", "sum", answers, "correct_by_sum"),
    ]
    literal, implied = (answers[answers["gold_type"] == kind] for kind in ("literal", "implied"))
    if len(literal) and len(implied):
        found.append(metric("literal_accuracy", "per_token", literal, "correct"))
        found.append(metric("nonliteral_accuracy", "per_token", implied, "correct"))
    sides = [side.drop_duplicates("cluster", keep=False) for side in (literal, implied)]
    paired = pd.concat(sides).loc[lambda rows: rows.duplicated("cluster", keep=False)]
    if len(paired):
        both = paired.groupby("cluster", as_index=False)["correct"].prod()
        found.append(metric("pair_accuracy", "per_token", both, "correct"))
    if "correct_without_context" in answers and answers["correct_without_context"].notna().all():
        found.append(metric(WITHOUT_CONTEXT, "per_token", answers, "correct_without_context"))
    return found


def baselines(questions: QuestionSet) -> dict[str, float]:
    """The accuracy of guessing, and of picking by length in characters with ties shared."""

    def by_length(question: Question, sign: int) -> float:
        lengths = [sign * len(question.options[index]) for index in question.candidates]
        return (lengths[0] == max(lengths)) / lengths.count(max(lengths))

    rules = {"chance": 0, "longest_option": 1, "shortest_option": -1}
    return {name: float(np.mean([by_length(q, sign) for q in questions.questions])) for name, sign in rules.items()}
