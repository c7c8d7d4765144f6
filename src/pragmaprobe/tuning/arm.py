"""Tune one arm of a study, and keep its weights if that is asked for."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pragmaprobe.data.arm_key import UNTUNED
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.model import Model
from pragmaprobe.models.trained_on import mark_trained_on
from pragmaprobe.processes import on_first
from pragmaprobe.tuning.arms import Scope, count_trainable
from pragmaprobe.tuning.checkpoints import Curve
from pragmaprobe.tuning.export import export
from pragmaprobe.tuning.preferences import Preferences
from pragmaprobe.tuning.recipe import Objective, Recipe, Resources
from pragmaprobe.tuning.reference import Reference
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import Callbacks, Tuned, train


@dataclass(frozen=True)
class Arm:
    train: str
    objective: Objective
    scope: Scope
    seed: int

    @property
    def key(self) -> dict[str, Any]:
        values = (self.train, self.objective, self.scope.lora, self.scope.layers_name, self.seed)
        return dict(zip(UNTUNED, values, strict=True))

    @property
    def method(self) -> str:
        """Arms of one method share a recipe."""
        return f"{self.objective} with LoRA of rank {self.scope.lora}" if self.scope.lora else self.objective

    def __str__(self) -> str:
        return f"{self.method}, layers {self.scope.layers_name}, seed {self.seed}"


@dataclass(frozen=True)
class Destination:
    """Where an arm's weights are kept."""

    folder: Path
    card: str
    only_tuned: bool = True
    """Store a range's layers alone, and name the base for the rest."""
    processor: Any = None


def tune_arm(
    base: Model,
    arm: Arm,
    questions: Preferences,
    reference: Reference,
    recipe: Recipe,
    resources: Resources,
    callbacks: Callbacks,
    *,
    keep: Destination | None = None,
    earlier: Curve | None = None,
) -> Tuned:
    """Tune a fork of the base, from the arm's checkpoint if there is one.

    `earlier` is the curve of a stored training of this arm, which a second one must repeat.
    """
    job = TrainingJob(questions.questions, reference.logprobs, arm.objective, recipe, arm.seed, reference.frozen)
    tuned = train(base, arm.scope, job, resources, callbacks)
    if not same_training(earlier, [asdict(step) for step in tuned.curve]):
        if callbacks.checkpoint:
            callbacks.checkpoint.remove()
        raise PragmaprobeError(
            f"Tuning {arm} again gave other losses than the run folder holds, so its rows would mix two models. Run "
            "this on the device that made that folder, or choose another --out and add --keep-weights."
        )
    if keep and not on_first(keep.folder.exists)():
        mark_trained_on(tuned.model.network, questions.hashes)
        export(
            keep.folder, tuned.model, base, arm.scope, keep.card, only_tuned=keep.only_tuned, processor=keep.processor
        )
    return tuned


def same_training(first: Curve | None, second: Curve | None) -> bool:
    """On another device, or in bfloat16, rounding can lead a second training elsewhere."""
    if first is None or second is None:
        return True
    losses = [[step["loss"] for step in curve] for curve in (first, second)]
    return len(first) == len(second) and np.allclose(losses[0], losses[1], rtol=1e-3, atol=1e-5)


def arm_facts(meta_model: Model, arm: Arm, train: Preferences, recipe: Recipe) -> dict[str, Any]:
    layers, trainable = arm.scope.blocks(meta_model), count_trainable(meta_model, arm.scope)
    steps = recipe.steps(len(train.questions))
    return {
        "first_layer": layers.first,
        "last_layer": layers.last,
        "trainable_parameters": trainable,
        "trainable_share": trainable / meta_model.network.num_parameters(),
        "learning_rate": recipe.learning_rate,
        "questions": len(train.questions),
        "pairs": train.pairs,
        "steps": steps,
        "warmup_steps": recipe.rising_steps(steps),
        "dropped_too_long": train.too_long,
        "dropped_repeated_options": train.repeated_options,
    }
