"""Set the base against SFT against DPO, each at its own learning rate, over seeds and training sets."""

from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.catalogue import dev_source
from pragmaprobe.evaluation.retention import load_benchmark
from pragmaprobe.experiments.arms.design import load_data
from pragmaprobe.experiments.arms.procedure import Procedure, in_full
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.tuning_study.finding import finding
from pragmaprobe.experiments.tuning_study.settings import Settings
from pragmaprobe.experiments.tuning_study.sweep import TuningSweep
from pragmaprobe.experiments.tuning_study.tables import own_tables
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.run_folder import RunFolder


@launched
def tuning_study(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study, or resume it. The options are the command's flags, with `_` for `-`."""
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    devs = {name: settings.dev or dev_source(name) for name in settings.train if settings.searches}
    data = load_data(settings, devs, given=given)
    procedure = Procedure.plan(settings, given, data)
    sampling = (settings.retention_limit or settings.limit, settings.retention_shots, settings.sample_seed)
    benchmarks = [load_benchmark(task, *sampling, settings.data_dir) for task in settings.tasks]
    described = {benchmark.name: benchmark.describe() for benchmark in benchmarks}

    def sweeps(run: RunFolder) -> list[TuningSweep]:
        return [TuningSweep(run, settings, data, condition, benchmarks) for condition in procedure.conditions]

    unopened = sweeps(RunFolder(settings.out, {}))
    if settings.dry_run:
        more = {
            "search": pd.concat(sweep.search_workload() for sweep in unopened) if devs else pd.DataFrame(),
            "retention": pd.DataFrame({"task": name, **facts} for name, facts in described.items()),
        }
        return Result(procedure.dry_run() | {name: table for name, table in more.items() if len(table)})

    with open_study(settings) as run:
        procedure.claim(run, "tuning-study", "search_limit", "checks")
        for name, facts in described.items():
            run.claim_entry("retention", name, facts)
        tables = procedure.carry_out(run, sweeps(run), varied="objective")
        tables |= own_tables(run.parts(), tables)
        sentence = in_full(finding(tables, data.materials.stimuli.factors), tables, run)
        return publish(run, tables, Draft("tuning-study", sentence, {"notes": procedure.notes()}))
