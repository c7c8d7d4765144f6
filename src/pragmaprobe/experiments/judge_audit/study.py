"""Give each judge known answers to score, and see whether it tells them apart."""

from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.judge_rule import FEWEST
from pragmaprobe.data.scenarios import CREDIT
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.audit import FULL, MOST, audit_answers
from pragmaprobe.experiments.behaviour.jobs import carry_out, finished_tables, workload
from pragmaprobe.experiments.judge_audit.settings import Settings
from pragmaprobe.experiments.judging.audits import audit_sentences, audit_tables
from pragmaprobe.experiments.judging.panel import panel
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.storage import digest


@launched
def judge_audit(judge: Any = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the audit, or resume it. The options are the command's flags, with `_` for `-`."""
    settings = Settings.gather(config, {"judge": judge, **options})
    if not FEWEST <= (questions := settings.limit or FULL) <= MOST:
        raise PragmaprobeError(f"An audit has from {FEWEST} to {MOST} questions; change --limit.")
    judges = panel(settings)
    if unknown := [key for key in settings.template_option if all(key not in each.template_option for each in judges)]:
        raise PragmaprobeError(f"No local judge's chat template has the option {unknown[0]!r}; check its spelling.")
    if settings.dry_run:
        jobs = [each.audit(questions, seed) for each in judges for seed in settings.seed]
        data = pd.DataFrame([{"dataset": "scenarios:train", "used": questions}])
        return Result({"data": data, "workload": workload(jobs)})

    with open_study(settings) as run:
        data = {"scenarios:train": {"hash": digest(audit_answers(questions).to_dict("list")), "credit": CREDIT}}
        run.claim(study="judge-audit", settings={"questions": questions}, data=data)
        for each in judges:
            each.claim(run)
        judges = [each.as_in(run) for each in judges]
        carry_out(run, [each.audit(questions, seed) for each in judges for seed in settings.seed], "judges")

        tables = finished_tables(run)
        tables |= audit_tables(tables["audit_verdicts"], run.record)
        run.note(seeds=sorted(tables["audit"]["seed"].unique().tolist()))
        return publish(run, tables, Draft("judge-audit", " ".join(audit_sentences(tables["audit"], "--limit"))))
