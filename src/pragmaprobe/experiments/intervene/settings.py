"""The options of `intervene`."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from pragmaprobe.experiments.settings import Name, Repeatable, StudySettings
from pragmaprobe.experiments.stimulus_study.settings import StimulusOptions
from pragmaprobe.interventions.origin import require_layer
from pragmaprobe.models.model import Model
from pragmaprobe.models.sources import is_adapter
from pragmaprobe.models.tuned_layers import needs_float32
from pragmaprobe.tuning.layers import LayerRange, windows

Method = Literal["steer", "erase", "patch", "lens", "heads", "graft"]
Source = Literal["pairs", "stimuli"]
DEFAULT_LIMIT = 96
"""Keeps the run with no options short. Data that is named is used whole."""


def _moving(strengths: list[float]) -> list[float]:
    if not any(strengths):
        raise ValueError("a strength other than 0 is needed")
    return sorted(filter(None, strengths))


@dataclass(frozen=True)
class Layers:
    """The options that depend on a model's depth."""

    edited: list[int]
    middle: int
    onward: range
    heads: int
    windows: list[LayerRange]


class Settings(StimulusOptions, StudySettings):
    inherited = ("shuffles",)

    prompt_format: Repeatable[Literal["chat", "raw"]] = Field([])
    test: Repeatable[Name] = Field(["scenarios"], min_length=1)
    train: Name | None = None
    method: Repeatable[Method] = Field([])
    direction: Repeatable[Source] = Field(["pairs"], min_length=1)
    layers: Repeatable[Name] = Field([])
    pairs: int = Field(12, ge=2)
    shuffles: int = Field(20, ge=2, le=100)
    strength: Annotated[Repeatable[float], AfterValidator(_moving)] = Field([-1.0, -0.5, 0.5, 1.0])
    sample_answers: int = Field(3, ge=0)
    max_new_tokens: int = Field(32, ge=1)
    erase_from: int | None = None
    patch_into: Repeatable[Literal["literal", "implied"]] = Field(["literal"], min_length=1)
    least_gap: float = Field(0.5, gt=0)
    head_layer: int | None = None
    top_heads: int = Field(3, ge=1)
    tuned: Repeatable[Name] = Field([])
    window: int | None = None
    depth_run: Path | None = None
    out: Path = Path("runs/intervene")

    @model_validator(mode="before")
    @classmethod
    def _sample_the_default_data(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given if given.keys() & {"test", "train", "stimuli"} else {"limit": DEFAULT_LIMIT} | given

    @property
    def checkpoints(self) -> list[str]:
        return [*self.model, *self.tuned]

    @property
    def loading(self) -> dict[str, Any]:
        """Only in float32 is an adapter merged, which grafts and heads need."""
        exact = self.dtype == "auto" and any(needs_float32(name) or is_adapter(name) for name in self.checkpoints)
        return super().loading | ({"dtype": "float32"} if exact else {})

    def fixed(self) -> dict[str, object]:
        """The options that all of a run's parts share. The data's hashes stand for the data options."""
        free = {"model", "prompt_format", "seed", "method", "direction", "tuned", "depth_run", "out", "dry_run"}
        free |= {"hide_texts"}
        return self.model_dump(mode="json", exclude={*free, "test", "train", "stimuli", "data_dir", *self.loading})

    def layers_of(self, model: Model) -> Layers:
        depth, ranges = model.depth, list(map(LayerRange.parse, self.layers))
        for each in ranges:
            each.require_within(depth, model.name)
        given = {layer for each in ranges for layer in range(each.first, each.last + 1)}
        edited = sorted(given or {math.ceil(depth * fifth / 5) for fifth in (1, 2, 3, 4)})
        middle = edited[len(edited) // 2]
        first = middle if self.erase_from is None else self.erase_from
        heads = edited[-1] if self.head_layer is None else self.head_layer
        require_layer(model, first)
        require_layer(model, heads, first=1)
        grafts = windows(depth, math.ceil(depth / 5) if self.window is None else self.window)
        left_over = [LayerRange(1, grafts[0].first - 1)] * (grafts[0].first > 1)
        return Layers(edited, middle, range(first, depth + 1), heads, [*left_over, *grafts])
