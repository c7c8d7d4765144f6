"""The settings of a training run."""

import math
from functools import partial
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from pragmaprobe.options import Options, Repeatable, option

Objective = Literal[
    "dpo", "sft", "aot", "aot_unpaired", "apo_down", "apo_zero", "bco_pair", "discopop", "exo_pair", "hinge", "ipo",
    "nca_pair", "robust", "sigmoid_norm", "sppo_hard", "udpo",
]  # fmt: skip
"""After the first two come TRL's other preference losses, under its names."""


_option = partial(option, resume="content")
"""Each method of a run has a recipe of its own."""


class Recipe(Options):
    """What decides the weights. docs/tune.md gives the defaults' sources."""

    recipes: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"learning_rate": 5e-7, "batch_size": 64, "warmup_steps": 150, "optimizer": "rmsprop"}
        | {"max_grad_norm": 10.0, "max_length": 512, "max_prompt_length": 256},
    }

    recipe: Literal["small", "paper"] = _option("small", "Supplies what is not given. paper is that of Wu et al.")
    learning_rate: float = _option(1e-4, "Default: by size, from 1e-4 at 135M to TRL's default at 7B.", gt=0)
    batch_size: int = _option(8, "Questions per step, over all processes.", ge=1)
    epochs: int = _option(1, "Passes over the training questions.", ge=1)
    beta: float = _option(0.1, "DPO's beta.", gt=0)
    label_smoothing: float = _option(0.0, "For robust, exo_pair, udpo and aot.", ge=0, lt=0.5)
    warmup: float = _option(0.1, "The share of the steps over which the learning rate rises.", ge=0, lt=1)
    warmup_steps: int | None = _option(None, "In place of that share.", ge=0)
    schedule: Literal["constant", "linear", "cosine"] = _option("constant", "The rate after the warm-up.")
    optimizer: Literal["adamw", "rmsprop"] = _option("adamw", "The paper used rmsprop.")
    max_grad_norm: float = _option(1.0, "A longer gradient is cut to this norm.", gt=0)
    max_length: int | None = _option(
        None, "Drop and count training items with more tokens than this, or than the model's context.", ge=2
    )
    max_prompt_length: int | None = _option(None, "The same for the prompt alone.", ge=1)
    lora_alpha: float | None = _option(None, "The adapters' scale. Default: twice the rank.", gt=0)

    @model_validator(mode="before")
    @classmethod
    def _fill_from_name(cls, given: dict[str, Any]) -> dict[str, Any]:
        named = cls.recipes.get(str(given.get("recipe")), {})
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


class Resources(Options):
    """How a recipe is carried out. None of these changes the weights beyond rounding."""

    micro_batch_size: int | None = option(
        None, "Questions held at once. Default: as many of a batch as fit in --memory.", resume="ignore", ge=1
    )
    activation_checkpointing: bool = option(
        False,
        "Save memory by running each block again. Default: if --memory needs it.",
        resume="ignore",
        opposite="--no-activation-checkpointing",
    )
    checkpoint_steps: int = option(100, "Steps between the checkpoints to resume from.", resume="ignore", ge=1)
    report_to: Repeatable[str] = option([], "A reporter of the trainer, like tensorboard.", resume="ignore")
