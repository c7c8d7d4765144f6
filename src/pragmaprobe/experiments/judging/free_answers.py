"""Free answers as parts of a run, and the jobs that judge them."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.questions import Question
from pragmaprobe.evaluation.audit import QUICK
from pragmaprobe.experiments.behaviour.jobs import Job, carry_out
from pragmaprobe.experiments.judging.panel import Judge
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.parts import unpacked
from pragmaprobe.models.replies import Reply
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.reports.run_folder import RunFolder

KIND = "free_answers"
Key = Mapping[str, Any]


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
    return {KIND: pd.DataFrame(rows)}


def stand_ins(questions: Sequence[Question], max_new_tokens: int) -> pd.DataFrame:
    """For a dry run: answers of about the greatest length."""
    return answer_table(questions, [Reply("the " * max_new_tokens, cut_off=True)] * len(questions))[KIND]


def judge_jobs(judges: Sequence[Judge], answers: Sequence[tuple[Key, pd.DataFrame]]) -> Iterator[Job]:
    """A judge is audited first, so that a fault in reaching it shows before the long work."""
    for judge in judges:
        yield judge.audit(QUICK)
        for key, table in answers:
            yield judge.job(key, table, ["item"], "verdicts")


def judge_answers(run: RunFolder, judges: Sequence[Judge]) -> None:
    """Each judge scores all the answers that the run holds, including those of earlier commands."""
    carry_out(run, list(judge_jobs(judges, held_answers(run))), "judges")


def held_answers(run: RunFolder) -> list[tuple[Key, pd.DataFrame]]:
    return [(part["key"], unpacked(part["tables"])[KIND]) for part in run.parts() if part["key"].get("kind") == KIND]
