"""The options of `tuning-study`."""

from typing import Annotated, ClassVar, Literal

from pydantic import Field

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import SweepSettings
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone


class TuningStudySettings(SweepSettings):
    """Set SFT against DPO: what each teaches, what it costs, and what it changes inside the model."""

    defaults: ClassVar = {"objective": ["sft", "dpo"], "seed": [0, 1, 2]}

    search_rate: Repeatable[Annotated[float, Field(gt=0)]] = option(
        [], "A rate to try on dev data. Default: 0.1, 0.3, 1 and 3 times the model's default rate.", resume="content"
    )
    search_limit: int | None = option(None, "Training questions in the search. Default: all.", ge=1)
    dev: Name | None = option(
        None,
        "The search's questions. Default: the set's dev split, or a tenth of its groups.",
        resume="content",
        names="data",
    )
    checks: int = option(4, "How often the stimuli are read during training, the last time at its end.", ge=1)
    retention: Repeatable[Literal["all", "mmlu", "arc_easy", "arc_challenge", "agieval", "gsm8k", "openbookqa"]] = (
        option([], "Tests of general ability. Default: none.", resume="extend")
    )
    retention_limit: int | None = option(None, "Items of each task. Default: as --limit.", resume="content", ge=1)
    retention_shots: int | None = option(None, "The most shots. Default: the paper's.", resume="content", ge=0)
    retention_seeds: int | None = option(None, "Test only this many of the seeds. Default: all.", resume="extend", ge=1)

    @property
    def given_rates(self) -> list[float]:
        """A learning rate that is given, or that a named recipe has, ends the search. `search_rate` overrides it."""
        return sorted(self.search_rate) or super().given_rates

    @property
    def rate_factors(self) -> tuple[float, ...]:
        return 0.1, 0.3, 1, 3


if __name__ == "__main__":
    run_alone(command("tuning-study"))
