"""A table of free answers, as a judge takes it."""

from collections.abc import Sequence

import pandas as pd

from pragmaprobe.data.questions import Question
from pragmaprobe.data.tidy import Tables
from pragmaprobe.models.generation.replies import Reply
from pragmaprobe.models.thoughts import after_thinking

FREE_ANSWERS = "free_answers"


def answer_table(questions: Sequence[Question], replies: Sequence[Reply], *, first_line: bool = False) -> Tables:
    """The texts are kept, so that a later judge needs neither the model nor the set.

    `first_line` is for raw text, where a model invents more questions.
    """
    rows = []
    for question, reply in zip(questions, replies, strict=True):
        text = after_thinking(reply.text).strip()
        text, more, _ = text.partition("\n") if first_line else (text, "", "")
        rows.append(
            {"item": question.item, "cluster": question.cluster, "phenomenon": question.phenomenon}
            | {"question": question.text, "gold": question.options[question.gold], "answer": text.strip()}
            | {"cut_off": int(reply.cut_off and not more)}
        )
    return {FREE_ANSWERS: pd.DataFrame(rows)}


def stand_ins(questions: Sequence[Question], max_new_tokens: int) -> pd.DataFrame:
    """For a dry run: answers of about the greatest length."""
    return answer_table(questions, [Reply("the " * max_new_tokens, cut_off=True)] * len(questions))[FREE_ANSWERS]
