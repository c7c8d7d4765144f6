"""Compare any number of checkpoints or adapters with a base, with one of them in memory at a time."""

from pathlib import Path
from typing import Any

from pydantic import Field

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.compare.analysis import measure, present
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.publishing import publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.settings import Name, Repeatable
from pragmaprobe.experiments.stimulus_study.conditions import condition_names
from pragmaprobe.experiments.stimulus_study.plan import make_plan
from pragmaprobe.experiments.stimulus_study.session import open_session
from pragmaprobe.experiments.stimulus_study.settings import SMALL_PAIR, StimulusSettings
from pragmaprobe.reports.run_folder import earlier_record


class Settings(StimulusSettings):
    model: Repeatable[Name] = Field(SMALL_PAIR, min_length=1)
    condition: Repeatable[str] = Field([])
    out: Path = Path("runs/compare")


@launched
def compare(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run or resume the study. The first model is the base. Options are the command's flags, with `_` for `-`."""
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    if settings.dtype == "auto":
        settings = settings.model_copy(update={"dtype": _exact_dtype(settings.out.expanduser())})
    base, *others = settings.model
    if not others:
        raise PragmaprobeError(f"There is nothing to compare with {base}; add another --model after it.")
    condition_names(others, settings.condition)
    plan = make_plan(settings, given, lambda _, all_have_templates: ("chat",) if all_have_templates else ("raw",))
    if settings.dry_run:
        return plan.dry_run()

    with open_session("compare", plan, paired=True) as session:
        session.measure_models(measure, paired=True, with_floor=True)
        tables = session.tables() | {"data": plan.materials.counts}
        return publish(session.run, *present(tables, plan.materials.design, base, settings.condition, session.notes()))


def _exact_dtype(out: Path) -> str:
    """bfloat16 would round a checkpoint that differs little from its base back to it. A resumed run keeps its own."""
    return next((model["dtype"] for model in earlier_record(out).get("models", {}).values()), "float32")
