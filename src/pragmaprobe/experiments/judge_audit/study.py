"""Give each judge known answers to score, and see whether it tells them apart."""

from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.scenarios import CREDIT
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.audit import FULL, audit_answers
from pragmaprobe.experiments.behaviour.jobs import carry_out, finished_tables, workload
from pragmaprobe.experiments.judge_audit.settings import Settings
from pragmaprobe.experiments.judging.audits import audit_sentences, audit_tables
from pragmaprobe.experiments.judging.panel import panel
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.publishing import publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.run_folder import open_run
from pragmaprobe.storage import digest

FEWEST = 4
"""With fewer questions, even a judge that is always right has an interval that holds a coin toss."""


@launched
def judge_audit(judge: Any = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the audit, or resume it. The options are the command's flags, with `_` for `-`."""
    settings = Settings.gather(config, {"judge": judge, **options})
    if (questions := settings.limit or FULL) < FEWEST:
        raise PragmaprobeError(f"No judge can pass on fewer than {FEWEST} questions; raise --limit.")
    judges = panel(settings)
    jobs = [each.audit(questions, seed) for each in judges for seed in settings.seed]
    if settings.dry_run:
        data = pd.DataFrame([{"dataset": "scenarios:train", "used": questions}])
        return Result({"data": data, "workload": workload(jobs)})

    with open_run(settings.out.expanduser()) as run:
        data = {"scenarios:train": {"hash": digest(audit_answers(questions).to_dict("list")), "credit": CREDIT}}
        run.claim(study="judge-audit", settings={"questions": questions}, data=data)
        for each in judges:
            each.claim(run)
        carry_out(run, jobs, "judges")

        tables = finished_tables(run)
        tables |= audit_tables(tables["audit_verdicts"], run.record)
        run.note(seeds=sorted(tables["audit"]["seed"].unique().tolist()))
        return publish(run, tables, Draft("judge-audit", " ".join(audit_sentences(tables["audit"]))))
