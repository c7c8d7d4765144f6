"""The options of the studies that tune."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field

from pragmaprobe.experiments.judging.settings import ScoreSettings
from pragmaprobe.experiments.settings import Name, Repeatable, StudySettings
from pragmaprobe.experiments.stimulus_study.settings import StimulusOptions
from pragmaprobe.reports.run_folder import earlier_record
from pragmaprobe.tuning.arms import Scope
from pragmaprobe.tuning.layers import LayerRange
from pragmaprobe.tuning.rates import HIGHEST_RATE
from pragmaprobe.tuning.recipe import Objective, Recipe, Resources

_FORMAT_1_MAX_LENGTH = 512


class TrainingSettings(Recipe, Resources, StudySettings):
    highest_default_rate: ClassVar[float] = HIGHEST_RATE

    prompt_format: Repeatable[Literal["chat", "raw"]] = Field([])
    """None given means chat, or raw for a model with no template."""
    train: Repeatable[Name] = Field(["scenarios"], min_length=1)
    train_limit: int | None = Field(None, ge=1)
    """In place of `limit`, for the training sets."""
    objective: Repeatable[Objective] = Field(["dpo"], min_length=1)
    layers: Repeatable[Name] = Field(["all"])
    lora: Repeatable[Annotated[int, Field(ge=0, le=4096)]] = Field([0], min_length=1)
    report_to: Repeatable[str] = Field([])

    @classmethod
    def gather(cls, config: Path | str | None, options: dict[str, Any]) -> Self:
        """A run that began with format 1's default length keeps it."""
        settings = super().gather(config, options)
        lengths = {
            recipe.get("max_length") for recipe in earlier_record(settings.out.expanduser()).get("recipes", {}).values()
        }
        if settings.max_length is None and _FORMAT_1_MAX_LENGTH in lengths:
            return settings.model_copy(update={"max_length": _FORMAT_1_MAX_LENGTH})
        return settings

    @property
    def given_rates(self) -> list[float]:
        """By the user or by a named recipe. With none, each model takes the default for its size."""
        return [self.learning_rate] if "learning_rate" in self.model_fields_set else []

    def rates_around(self, default: float) -> list[float]:
        return [default]

    def ranges(self, depth: int) -> list[LayerRange | None]:
        """None stands for all weights."""
        return [None if text.strip().lower() == "all" else LayerRange.parse(text) for text in self.layers] or [None]

    def scopes(self, depth: int) -> list[Scope]:
        ranges = dict.fromkeys(self.ranges(depth))
        return [Scope(layers, rank, self.lora_alpha) for rank in self.lora for layers in ranges]

    def fixed(self, *own: str) -> dict[str, object]:
        """The options that all of a run's arms share. Models, formats, objectives, ranges and seeds can be added."""
        shared = {"limit", "train_limit", "sample_seed", "system", "template_option", "chat_template"}
        return self.model_dump(mode="json", include={*shared, *own})


class SweepSettings(StimulusOptions, ScoreSettings, TrainingSettings):
    test: Repeatable[Name] = Field(["scenarios"], min_length=1)
    free_answers: bool = False
    max_new_tokens: int = Field(256, ge=1)
    keep_weights: bool = False

    @property
    def answers_freely(self) -> bool:
        return self.free_answers or bool(self.judge)
