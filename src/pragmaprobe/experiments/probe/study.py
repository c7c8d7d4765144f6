"""Read each factor from each layer with probes, beside a bag of words and an untrained model."""

from pathlib import Path
from typing import Any

from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.probe.analysis import present
from pragmaprobe.experiments.probe.measures import direct_acts, measure, split_notes
from pragmaprobe.experiments.publishing import publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.stimulus_study.plan import make_plan
from pragmaprobe.experiments.stimulus_study.session import open_session
from pragmaprobe.experiments.stimulus_study.settings import StimulusSettings


class Settings(StimulusSettings):
    direct: str | None = None
    out: Path = Path("runs/probe")


@launched
def probe(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study, or resume it. The options are the command's flags, with `_` for `-`."""
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    plan = make_plan(settings, given, lambda has_template, _: ("chat",) if has_template else ("raw",))
    design = plan.materials.design
    direct = direct_acts(design, settings.direct)
    if settings.dry_run:
        return plan.dry_run()

    with open_session("probe", plan, paired=False) as session:
        session.measure_models(lambda reading, _: measure(reading, direct), paired=False)
        session.measure_baselines(lambda _, reading: measure(reading, direct), every_format=True)
        tables = session.tables() | {"data": plan.materials.counts}
        return publish(session.run, *present(tables, design, [*session.notes(), *split_notes(design, direct)]))
