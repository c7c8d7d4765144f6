"""The settings of a training run."""

import math
from typing import Any, ClassVar, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

Objective = Literal[
    "dpo", "sft", "aot", "aot_unpaired", "apo_down", "apo_zero", "bco_pair", "discopop", "exo_pair", "hinge", "ipo",
    "nca_pair", "robust", "sigmoid_norm", "sppo_hard", "udpo",
]  # fmt: skip
"""After the first two come TRL's other preference losses, under its names."""


class Recipe(BaseModel):
    """What decides the weights. docs/tune.md gives the defaults' sources."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    named: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"learning_rate": 5e-7, "batch_size": 64, "warmup_steps": 150, "optimizer": "rmsprop"}
        | {"max_grad_norm": 10.0, "max_length": 512, "max_prompt_length": 256},
    }

    recipe: Literal["small", "paper"] = "small"
    """Supplies the settings that are not given. `paper` is that of Wu et al. for 7B models."""
    learning_rate: float = Field(default=1e-4, gt=0)
    """Where none is given, a study puts that of `rates.default_rate` here."""
    batch_size: int = Field(default=8, ge=1)
    """Questions per step, over all processes."""
    epochs: int = Field(default=1, ge=1)
    beta: float = Field(default=0.1, gt=0)
    label_smoothing: float = Field(default=0.0, ge=0, lt=0.5)
    warmup: float = Field(default=0.1, ge=0, lt=1)
    """The share of the steps over which the learning rate rises."""
    warmup_steps: int | None = Field(default=None, ge=0)
    """In place of that share."""
    schedule: Literal["constant", "linear", "cosine"] = "constant"
    """After the warm-up, the rate holds, or falls towards 0."""
    optimizer: Literal["adamw", "rmsprop"] = "adamw"
    max_grad_norm: float = Field(default=1.0, gt=0)
    max_length: int | None = Field(default=None, ge=2)
    """Questions with more tokens than this or the model's context, with their longest option, are dropped."""
    max_prompt_length: int | None = Field(default=None, ge=1)
    lora_alpha: float | None = Field(default=None, gt=0)
    """None means twice the rank."""

    @model_validator(mode="before")
    @classmethod
    def _fill_from_name(cls, given: dict[str, Any]) -> dict[str, Any]:
        named = cls.named.get(str(given.get("recipe")), {})
        return named | ({"warmup_steps": None} if "warmup" in given else {}) | given

    def described(self) -> dict[str, Any]:
        """The recipe alone, out of a study's settings."""
        unused = {"recipe", "warmup_steps" if self.warmup_steps is None else "warmup"}
        return self.model_dump(mode="json", include=set(Recipe.model_fields) - unused)

    def steps(self, questions: int) -> int:
        return self.epochs * math.ceil(questions / self.batch_size)

    def rising_steps(self, steps: int) -> int:
        return int(self.warmup * steps) if self.warmup_steps is None else self.warmup_steps

    def rate_factor(self, step: int, steps: int) -> float:
        """No step has a rate of 0, so even a one-step run changes the weights."""
        if step < (rising := self.rising_steps(steps)):
            return (step + 1) / (rising + 1)
        left = (steps - step) / max(steps - rising, 1)
        return {"constant": 1.0, "linear": left, "cosine": (1 - math.cos(math.pi * left)) / 2}[self.schedule]

    def warmup_warning(self, steps: int) -> str:
        """Empty unless the run ends inside its warm-up."""
        if steps > (rising := self.rising_steps(steps)):
            return ""
        return (
            f"Training ends inside its warm-up, after {steps} of its {rising} steps, at "
            f"{self.rate_factor(steps - 1, steps):.0%} of the learning rate. Use more questions, or --warmup 0.1."
        )


class Resources(BaseModel):
    """How a recipe is carried out. None of these changes the weights beyond rounding."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    micro_batch_size: int | None = Field(default=None, ge=1)
    """The most questions that a process holds at once. A larger batch accumulates its gradient."""
    activation_checkpointing: bool = False
    checkpoint_steps: int = Field(default=100, ge=1)
    report_to: list[str] = []
