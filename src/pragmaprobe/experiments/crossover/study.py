"""Map form against intent across layers: the test of Mazzaccara and Bernardi, and its controls."""

from pathlib import Path
from typing import Any

from pydantic import Field

from pragmaprobe.experiments.crossover.analysis import present
from pragmaprobe.experiments.crossover.measures import measure, measure_baseline
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.publishing import publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.settings import Name, Repeatable
from pragmaprobe.experiments.stimulus_study.plan import make_plan
from pragmaprobe.experiments.stimulus_study.session import open_session
from pragmaprobe.experiments.stimulus_study.settings import SMALL_PAIR, StimulusSettings
from pragmaprobe.experiments.stimulus_study.subjects import FORMATS


class Settings(StimulusSettings):
    model: Repeatable[Name] = Field(SMALL_PAIR, min_length=1)
    out: Path = Path("runs/crossover")


@launched
def crossover(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run or resume the study. The first model is the base. Options are the command's flags, with `_` for `-`."""
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    plan = make_plan(settings, given, lambda has_template, _: FORMATS if has_template else ("raw", "bare"))
    if settings.dry_run:
        return plan.dry_run()

    stimuli = plan.materials.stimuli
    with open_session("crossover", plan, paired=True) as session:
        session.measure_models(measure, paired=True)
        session.measure_baselines(measure_baseline, every_format=False)
        tables, draft = present(
            session.tables() | {"data": plan.materials.counts},
            plan.materials.design,
            [stimulus.item for stimulus in stimuli.stimuli],
            stimuli.texts,
            session.notes(),
        )
        return publish(session.run, tables, draft)
