"""Which questions tuning fixed, and which it broke."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from pragmaprobe.data.questions import QuestionSet


def option_texts(tests: Iterable[QuestionSet]) -> pd.DataFrame:
    """A row for each option, with `choice` counted as in graded answers."""
    return pd.DataFrame(
        {"dataset": test.name, "item": each.item, "choice": index + 1}
        | {"question": each.text, "gold": each.options[each.gold], "answer": each.options[index]}
        for test in tests
        for each in test.questions
        for index in each.candidates
    )


def flips(
    answers: pd.DataFrame, base: pd.DataFrame, keys: Sequence[str], shared: Sequence[str], texts: pd.DataFrame
) -> pd.DataFrame:
    """A row for each question that one model answers rightly, and its base does not, or the reverse.

    `keys` name a tuned model, and `shared` are those of them that find its base. `answer` is the wrong answer: the
    base's where it was fixed, and the tuned model's where it was broken. A tie is no right answer.
    """
    same = [*shared, "dataset", "item"]
    both = answers.merge(base[[*same, "choice", "correct"]], on=same, suffixes=("", "_before"))
    both = both[(both["correct"] == 1) != (both["correct_before"] == 1)]
    is_fixed = both["correct"] == 1
    both = both.assign(
        change=pd.array(np.where(is_fixed, "fixed", "broken"), dtype="str"),
        choice=both["choice_before"].where(is_fixed, both["choice"]),
    )
    told = both.merge(texts, "left", ["dataset", "item", "choice"]).rename(columns={"item": "id"})
    return told[[*keys, "dataset", "id", "phenomenon", "change", "question", "gold", "answer"]]
