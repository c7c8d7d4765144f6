"""Tune each range of layers, and compare each arm's answers and hidden states with the base's."""

from pathlib import Path
from typing import Any

from pragmaprobe.experiments.arms.design import load_data
from pragmaprobe.experiments.arms.procedure import Procedure, in_full
from pragmaprobe.experiments.arms.sweep import Sweep
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.layer_depth.finding import finding
from pragmaprobe.experiments.layer_depth.settings import Settings
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.reports.drafts import Draft


@launched
def layer_depth(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study, or resume it. The options are the command's flags, with `_` for `-`.

    A model that is already loaded is left as it was.
    """
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    procedure = Procedure.plan(settings, given, load_data(settings, given=given))
    if settings.dry_run:
        return Result(procedure.dry_run())

    with open_study(settings) as run:
        procedure.claim(run, "layer-depth")
        sweeps = [Sweep(run, settings, procedure.data, condition) for condition in procedure.conditions]
        tables = procedure.carry_out(run, sweeps, varied="layers")
        sentence = in_full(finding(tables["contrasts"]), tables, run)
        return publish(run, tables, Draft("layer-depth", sentence, {"notes": procedure.notes()}))
