"""Give each judge known answers to score, and see whether it tells them apart."""

from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.judge_rule import FEWEST, passable
from pragmaprobe.data.datasets.scenarios import CREDIT
from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.audit import FULL, MOST, audit_answers
from pragmaprobe.evaluation.judged_tables import audit_tables
from pragmaprobe.experiments.answers.judges import Judge, panel
from pragmaprobe.experiments.judge_audit import JudgeAuditSettings
from pragmaprobe.findings.judged import audit_sentences
from pragmaprobe.runs.examples import Example
from pragmaprobe.runs.jobs import Job, workload
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.study import Study
from pragmaprobe.storage import digest

AuditRun = Run[JudgeAuditSettings, list[Judge]]


def judge_audit(judge: Any = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Test whether a judge can be believed. The options are the command's flags, with `_` for `-`."""
    return STUDY(judge=judge, config=config, **options)


def _load(run: AuditRun) -> list[Judge]:
    if not FEWEST <= _questions(run) <= MOST:
        raise PragmaprobeError(f"An audit has from {FEWEST} to {MOST} questions; change --limit.")
    judges = panel(run)
    for key in run.settings.template_option:
        if all(key not in each.template_option for each in judges):
            raise PragmaprobeError(f"No local judge's chat template has the option {key!r}; check its spelling.")
    return judges


def _facts(run: AuditRun) -> dict[str, Any]:
    data = {"hash": digest(audit_answers(_questions(run)).to_dict("list")), "credit": CREDIT}
    return {"settings": {"questions": _questions(run)}, "data": {"scenarios:train": data}}


def _prepare(run: AuditRun) -> None:
    for judge in run.inputs:
        judge.pin(run.folder)


def _audit(run: AuditRun) -> list[Job]:
    judges = [judge.as_in(run.folder) for judge in run.inputs]
    return [judge.audit(_questions(run), seed) for judge in judges for seed in run.settings.seed]


def _analyse(run: AuditRun) -> Analysis:
    tables = run.tables()
    tables |= audit_tables(tables["audit_verdicts"], run.record)
    run.folder.note(seeds=sorted(tables["audit"]["seed"].unique().tolist()))
    return Analysis(tables, " ".join(audit_sentences(tables["audit"], "--limit")))


def _dry_run(run: AuditRun) -> Tables:
    data = pd.DataFrame([{"dataset": "scenarios:train", "used": _questions(run)}])
    size = {"detectable": [passable(_questions(run))], "unit": "share of questions that a judge needs right to pass"}
    return {"data": data, "workload": workload(_audit(run)), "detectable": data[["dataset"]].assign(**size)}


def _questions(run: AuditRun) -> int:
    return run.settings.limit or FULL


def _example(run: AuditRun) -> Example:
    rows = audit_answers(1)
    answers = [(f"The answer called {row.condition}", row.answer) for row in rows.itertuples()]
    return [("A question", rows["question"].iloc[0]), *answers]


STUDY = Study(
    name="judge-audit",
    settings=JudgeAuditSettings,
    load=_load,
    facts=_facts,
    prepare=_prepare,
    stages=[_audit],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
)
