"""The stage in which judges score a run's free answers, and the tables that come of it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.judged_tables import Length, with_scores
from pragmaprobe.experiments.answers.judges import Judge, recalled
from pragmaprobe.experiments.answers.verdict_parts import (
    JUDGED,
    answers_id,
    current_verdicts,
    held_answers,
    lost_answers,
    note_judged,
    seen_by,
)
from pragmaprobe.models.checkpoint import load_tokenizer
from pragmaprobe.models.model import Model
from pragmaprobe.progress import say
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.jobs import Job
from pragmaprobe.runs.parts import Key, finished_tables
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings_file import reachable
from pragmaprobe.runs.training_questions import without_left_out

IN_WORDS = "words"
WITHOUT_A_LOCAL_MODEL = "gpt2"
Answers = Sequence[tuple[Key, pd.DataFrame]]


def judge_jobs(judges: Sequence[Judge], answers: Answers, run: RunFolder | None = None) -> Iterator[Job]:
    """A judge is audited first, so that a fault in reaching it shows before the long work."""
    for judge in judges:
        yield judge.own_audit()
        seen = seen_by(run, judge.name) if run else {}
        for key, table in answers:
            yield judge.verdict_job(key, table, seen.get(answers_id(key)))


def judging_stage(run: Run[Any, Any], judges: Sequence[Judge]) -> list[Job]:
    """Each judge scores all the answers that the run holds, including those of earlier commands.

    The run's other judges only make good what they did before, if it is gone or its answers have changed.
    """
    folder = run.folder
    note_judged(folder)
    answers = held_answers(folder)
    jobs = list(judge_jobs([judge.as_in(folder) for judge in judges], answers, folder))
    for name in [name for name in run.record.get("judges", {}) if all(judge.name != name for judge in judges)]:
        owed = _owed(folder, name, answers)
        if owed or not folder.has_part({"judge": name, "seed": 0, "kind": "audit_verdicts"}):
            jobs += judge_jobs([recalled(run, name)], owed, folder)
    return jobs


def judged_tables(run: Run[Any, Any], length: Length) -> Tables:
    folder = run.folder
    note_judged(folder)
    if "tau" in run.settings.model_fields_set or "tau" not in run.record:
        folder.note(tau=run.settings.tau)
    current = current_verdicts(folder)
    tables = finished_tables(folder, lambda key: "kind" in key and (key["kind"] != "verdicts" or key in current))
    tables.pop(JUDGED, None)
    for model, dataset in dict.fromkeys((key["model"], key["dataset"]) for key in lost_answers(folder)):
        say(f"Answers of {model} to {dataset} are missing from parts/. The command that made them makes them again.")
    return with_scores(without_left_out(tables, run.record), length, run.record)


def choose_length(run: RunFolder, name: str | None, models: Mapping[str, Model], trust_remote_code: bool) -> Length:
    """A run keeps its first choice unless another is named, so that adding a model changes no other model's score."""
    name = name or run.record.get("length_tokenizer") or next(iter(models), WITHOUT_A_LOCAL_MODEL)
    if name.lower() == IN_WORDS:
        run.note(length_tokenizer=IN_WORDS)
        return lambda text: len(text.split())
    source = reachable(run.record.get("sources", {}), run.path).get(name, name)
    try:
        tokenizer = models[name].tokenizer if name in models else load_tokenizer(source, trust_remote_code)
    except PragmaprobeError as error:
        raise PragmaprobeError(
            f"Lengths are counted by the tokenizer of {name}, which cannot be loaded. Name another with "
            f"--length-tokenizer, or use --length-tokenizer {IN_WORDS}, which needs no download. {error}"
        ) from error
    run.note(length_tokenizer=name)
    return lambda text: len(tokenizer(text, add_special_tokens=False, verbose=False).input_ids)


def _owed(run: RunFolder, judge: str, answers: Answers) -> Answers:
    """A judge with no verdict left owes them all."""
    current = {answers_id(key) for key in current_verdicts(run) if key["judge"] == judge}
    missing = set(seen_by(run, judge)) - current
    return [(key, table) for key, table in answers if answers_id(key) in missing or not current]
