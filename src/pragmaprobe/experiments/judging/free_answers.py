"""Free answers as parts of a run, and the jobs that judge them."""

from collections.abc import Iterator, Sequence

import pandas as pd

from pragmaprobe.data.questions import Question
from pragmaprobe.experiments.behaviour.jobs import Job, carry_out
from pragmaprobe.experiments.judging.panel import Judge, recalled
from pragmaprobe.experiments.judging.settings import JudgeSettings
from pragmaprobe.experiments.judging.verdict_parts import (
    KIND,
    Key,
    answers_id,
    current_verdicts,
    held_answers,
    note_judged,
    seen_by,
)
from pragmaprobe.experiments.result import Tables
from pragmaprobe.models.replies import Reply
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.reports.run_folder import RunFolder

Answers = Sequence[tuple[Key, pd.DataFrame]]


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


def judge_jobs(judges: Sequence[Judge], answers: Answers, run: RunFolder | None = None) -> Iterator[Job]:
    """A judge is audited first, so that a fault in reaching it shows before the long work."""
    for judge in judges:
        yield judge.own_audit()
        seen = seen_by(run, judge.name) if run else {}
        for key, table in answers:
            yield judge.verdict_job(key, table, seen.get(answers_id(key)))


def judge_answers(run: RunFolder, judges: Sequence[Judge], settings: JudgeSettings) -> None:
    """Each judge scores all the answers that the run holds, including those of earlier commands.

    The run's other judges only make good what they did before, if it is gone or its answers have changed.
    """
    note_judged(run)
    answers = held_answers(run)
    jobs = list(judge_jobs([judge.as_in(run) for judge in judges], answers, run))
    for name in [name for name in run.record.get("judges", {}) if all(judge.name != name for judge in judges)]:
        owed = _owed(run, name, answers)
        if owed or not run.has_part({"judge": name, "seed": 0, "kind": "audit_verdicts"}):
            jobs += judge_jobs([recalled(run, name, settings)], owed, run)
    carry_out(run, jobs, "judges")
    note_judged(run)


def _owed(run: RunFolder, judge: str, answers: Answers) -> Answers:
    """A judge with no verdict left owes them all."""
    current = {answers_id(key) for key in current_verdicts(run) if key["judge"] == judge}
    missing = set(seen_by(run, judge)) - current
    return [(key, table) for key, table in answers if answers_id(key) in missing or not current]
