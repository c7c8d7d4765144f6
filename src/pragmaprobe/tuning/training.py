"""Tune a fork of a model: record each step, stop if it diverges, and keep a checkpoint."""

import gc
import math
import tempfile
import traceback
from collections.abc import Callable, Collection
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback
from transformers.integrations import get_available_reporting_integrations

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.compact import set_aside
from pragmaprobe.models.devices import is_out_of_memory, planned_device
from pragmaprobe.models.engine.oom_retry import halved
from pragmaprobe.models.launch import asks_for_fsdp
from pragmaprobe.models.model import Model
from pragmaprobe.processes import process_group
from pragmaprobe.progress import Advance, ignore, say
from pragmaprobe.tuning.arms import Scope, fork, replaced_maps, trainable
from pragmaprobe.tuning.checkpoints import Checkpoint, whole
from pragmaprobe.tuning.divergence import Diverged, loss_change
from pragmaprobe.tuning.footprint import Footprint
from pragmaprobe.tuning.passes import passes_per_process
from pragmaprobe.tuning.recipe import Objective, Recipe, Resources
from pragmaprobe.tuning.trainer import PackedTrainer, TrainingJob

_SMOOTHED = ("aot", "aot_unpaired", "exo_pair", "robust", "udpo")


@dataclass(frozen=True)
class Step:
    """One step's batch, as the model saw it before that step's update."""

    step: int
    loss: float
    reward_margin: float
    """NaN for SFT, which runs only the gold."""
    gold_logprob: float
    gold_logprob_change: float
    """Against the base. DPO can lower it while the margin grows."""
    grad_norm: float
    learning_rate: float
    loss_change_after: float = math.nan
    """For the last step alone: the finished model's loss on this batch, minus the base's."""


@dataclass(frozen=True)
class Tuned:
    model: Model
    curve: list[Step]


@dataclass(frozen=True)
class Callbacks:
    """What goes on beside the training."""

    advance: Advance = ignore
    checkpoint: Checkpoint | None = None
    logs: Path | None = None
    """The folder for `report_to`."""
    measure: Callable[[int, Model], None] = lambda step, model: None
    """Gets the model as it is after each of `measured_steps`, before that step's checkpoint is saved."""
    measured_steps: Collection[int] = ()


def require_feasible(objective: Objective, recipe: Recipe, resources: Resources, device: str) -> None:
    """Refuse, before any weights are loaded, what the trainer would."""
    passes_per_process(objective, recipe, resources, process_group().size)
    if objective == "exo_pair" and not recipe.label_smoothing:
        raise PragmaprobeError("exo_pair needs --label-smoothing above 0, such as 0.001.")
    if recipe.label_smoothing and objective not in _SMOOTHED:
        raise PragmaprobeError(f"{objective} has no label smoothing; it is for {', '.join(_SMOOTHED)}.")
    if "warmup" in recipe.model_fields_set and recipe.warmup_steps is not None:
        raise PragmaprobeError("Both warmup and warmup_steps are given, in flags or in the file; remove one.")
    if asks_for_fsdp() and planned_device(device).type != "cuda":
        raise PragmaprobeError("FSDP is not active: without GPUs, accelerate would run DDP instead. Launch with DDP.")
    if missing := set(resources.report_to) - set(get_available_reporting_integrations()):
        raise PragmaprobeError(f"--report-to {min(missing)} is not installed, or is no reporter that transformers has.")


def train(
    base: Model, scope: Scope, job: TrainingJob, resources: Resources | None = None, callbacks: Callbacks | None = None
) -> Tuned:
    """Tune a fork of `base`, from the checkpoint if there is one. That file is left for the caller to remove.

    Out of memory, one process goes back to its checkpoint with half the micro-batch, and at last with activation
    checkpointing, for the same gradient.
    """
    resources, callbacks = resources or Resources(), callbacks or Callbacks()
    if base.budget:
        resources = Footprint(base, base.budget, scope, job, base.dtype).fitted(resources)
    with set_aside(replaced_maps(base, scope)):
        while True:
            if process_group().size > 1:
                # An earlier trainer's wrapper of its network has buffers of its own.
                gc.collect()
            try:
                return _train(base, scope, job, resources, callbacks)
            except RuntimeError as error:
                if not is_out_of_memory(error) or process_group().size > 1:
                    raise
                if (leaner := _leaner(job, resources)) is None:
                    # The error's frames hold the arm, whose room the base needs back.
                    traceback.clear_frames(error.__traceback__)
                    gc.collect()
                    raise
            resources = leaner
            gc.collect()


def _leaner(job: TrainingJob, resources: Resources) -> Resources | None:
    size = min(resources.micro_batch_size or len(job.questions), job.recipe.batch_size)
    if size > 1 and not job.objective.startswith("aot"):
        return resources.model_copy(update={"micro_batch_size": halved(size)})
    if resources.activation_checkpointing:
        return None
    say("Out of memory; going on with activation checkpointing.")
    return resources.model_copy(update={"activation_checkpointing": True})


def _train(base: Model, scope: Scope, job: TrainingJob, resources: Resources, callbacks: Callbacks) -> Tuned:
    curve = [Step(**row) for row in callbacks.checkpoint.curve()] if callbacks.checkpoint else []
    arm = fork(base, scope, job.seed, callbacks.checkpoint.weights() if callbacks.checkpoint and curve else None)

    below = scope.blocks(base).first - 1

    def as_it_is() -> Model:
        """The trainer alters the network that it is given, and FSDP cuts it into shards."""
        return fork(base, scope, weights={name: whole(weight) for name, weight in trainable(arm).items()})

    if len(curve) < job.steps:
        with tempfile.TemporaryDirectory() as scratch:
            folder = callbacks.logs if callbacks.logs and resources.report_to else Path(scratch)
            trainer = PackedTrainer(arm, job, resources, folder, len(curve), below)
            trainer.add_callback(_Recorder(arm, job, below, as_it_is, curve, resources.checkpoint_steps, callbacks))
            trainer.train()
            trainer.optimizer.state.clear()
            trainer.optimizer.param_groups.clear()
    tuned = as_it_is()
    # The trainer sits in reference cycles with its arm, and a search for garbage takes as long as a short step.
    for module in arm.network.modules():
        module._parameters.clear()
    tuned.network.eval()
    if math.isnan(curve[-1].loss_change_after):
        # A finished checkpoint in format 1 can hold weights that were never checked.
        curve[-1] = replace(curve[-1], loss_change_after=_checked(tuned, job, below, job.steps, None))
    return Tuned(tuned, curve)


def _checked(model: Model, job: TrainingJob, below: int, step: int, checkpoint: Checkpoint | None) -> float:
    try:
        return loss_change(model, job, step, below)
    except Diverged as fault:
        raise _diverged(model, f"{fault} after step {step} of {job.steps}", checkpoint) from fault


def _diverged(arm: Model, cause: str, checkpoint: Checkpoint | None) -> Diverged:
    kept = ""
    if checkpoint and (saved := len(checkpoint.curve())):
        kept = f"The checkpoint of step {saved} is kept in {checkpoint.path}. "
    return Diverged(f"{arm.name}: training diverged, as {cause}. {kept}Try a lower --learning-rate, with a new --out.")


@dataclass
class _Recorder(TrainerCallback):
    arm: Model
    job: TrainingJob
    below: int
    as_it_is: Callable[[], Model]
    curve: list[Step]
    checkpoint_steps: int
    callbacks: Callbacks

    def on_train_begin(self, args: Any, state: Any, control: Any, optimizer: torch.optim.Optimizer, **_: Any) -> None:
        if self.callbacks.checkpoint and self.curve:
            self.callbacks.checkpoint.restore(optimizer, trainable(self.arm))

    def on_log(
        self, args: Any, state: Any, control: Any, logs: dict[str, float], optimizer: torch.optim.Optimizer, **_: Any
    ) -> None:
        if "loss" not in logs:
            return
        step, callbacks = state.global_step, self.callbacks
        if not (math.isfinite(logs["loss"]) and math.isfinite(logs["grad_norm"])):
            cause = f"the loss or its gradient is not finite at step {step} of {state.max_steps}"
            raise _diverged(self.arm, cause, callbacks.checkpoint)
        self.curve.append(Step(step, *(logs.get(each.name, math.nan) for each in fields(Step)[1:])))
        last = step == state.max_steps
        checkpoint = callbacks.checkpoint if last or step % self.checkpoint_steps == 0 else None
        if last or checkpoint or step in callbacks.measured_steps:
            model = self.as_it_is()
            change = _checked(model, self.job, self.below, step, callbacks.checkpoint)
            if last:
                self.curve[-1] = replace(self.curve[-1], loss_change_after=change)
            if step in callbacks.measured_steps:
                callbacks.measure(step, model)
        if checkpoint:
            checkpoint.save(optimizer, trainable(self.arm), [asdict(each) for each in self.curve])
        callbacks.advance(step / state.max_steps)
