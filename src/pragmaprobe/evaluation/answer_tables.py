"""From each multiple-choice answer to accuracies by condition, phenomenon and order."""

import pandas as pd

from pragmaprobe.data.tidy import Tables, by
from pragmaprobe.evaluation.accuracy import accuracy, order_sensitivity

CONDITION = ["model", "prompt_format", "dataset", "method", "seed"]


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
