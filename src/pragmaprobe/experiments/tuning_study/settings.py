"""The options of `tuning-study`."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field

from pragmaprobe.evaluation.retention import SHOTS
from pragmaprobe.experiments.arms.settings import SweepSettings
from pragmaprobe.experiments.settings import Name, Repeatable
from pragmaprobe.tuning.rates import one_digit
from pragmaprobe.tuning.recipe import Objective

SEARCH_FACTORS = (0.1, 0.3, 1, 3)
"""Of the default rate."""
Task = Literal["all", "mmlu", "arc_easy", "arc_challenge", "agieval", "gsm8k", "openbookqa"]


class Settings(SweepSettings):
    objective: Repeatable[Objective] = Field(["sft", "dpo"], min_length=1)
    seed: Repeatable[Annotated[int, Field(ge=0, lt=2**32)]] = Field([0, 1, 2], min_length=1)
    search_rate: Repeatable[Annotated[float, Field(gt=0)]] = Field([])
    search_limit: int | None = Field(None, ge=1)
    dev: Name | None = None
    checks: int = Field(4, ge=1)
    """The last is the reading of the finished arm."""
    retention: Repeatable[Task] = Field([])
    retention_limit: int | None = Field(None, ge=1)
    retention_shots: int | None = Field(None, ge=0)
    retention_seeds: int | None = Field(None, ge=1)
    out: Path = Path("runs/tuning-study")

    @property
    def given_rates(self) -> list[float]:
        """A learning rate that is given, or that a named recipe has, ends the search. `search_rate` overrides it."""
        return sorted(self.search_rate) or super().given_rates

    @property
    def searches(self) -> bool:
        return len(self.given_rates) != 1

    @property
    def rates(self) -> list[float]:
        return self.given_rates or self.rates_around(self.learning_rate)

    def rates_around(self, default: float) -> list[float]:
        return [one_digit(factor * default) for factor in SEARCH_FACTORS]

    @property
    def tasks(self) -> list[str]:
        return list(SHOTS if "all" in self.retention else self.retention)
