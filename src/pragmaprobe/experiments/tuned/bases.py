"""The model that arms are tuned from: first without weights, to refuse bad input, and then with them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.layer_depth import LayerDepthSettings
from pragmaprobe.experiments.options import TrainingSettings
from pragmaprobe.models.batching import reading_peak
from pragmaprobe.models.budget import Budget
from pragmaprobe.models.devices import pick_dtype, planned_device
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.launch import asks_for_fsdp
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import QUANTIZATIONS, Placement
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.scoring import as_items
from pragmaprobe.progress import say
from pragmaprobe.runs.models import LocalModel, meta_model_of, prompters_for
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.training_questions import training_hashes
from pragmaprobe.sentences import listed
from pragmaprobe.tuning.arm import Arm
from pragmaprobe.tuning.arms import Scope, require_tunable, tunable
from pragmaprobe.tuning.export import base_source, require_savable
from pragmaprobe.tuning.footprint import Footprint
from pragmaprobe.tuning.layers import LayerRange, default_ranges, windows
from pragmaprobe.tuning.preferences import Preferences, preferences
from pragmaprobe.tuning.recipe import Resources
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import require_feasible

_USUAL_RANK = 16
_FITTED = ("micro_batch_size", "activation_checkpointing")


@dataclass(frozen=True, eq=False, kw_only=True)
class TunableModel(LocalModel):
    """It is a float32 model. The settings' dtype is that of the arithmetic in training."""

    settings: TrainingSettings

    @property
    def training_dtype(self) -> torch.dtype:
        return pick_dtype(self.settings.dtype, self.placement.device)

    def prepared(self, model: Model) -> Model:
        return tunable(model, pick_dtype(self.settings.dtype, model.device))

    def budget_for(self, placement: Placement) -> Budget:
        """The base and all its arms are tested in the same batches, which leave room for the largest arm."""
        budget, job = (
            replace(super().budget_for(placement), dtype=torch.float32),
            TrainingJob([], [], "dpo", self.settings),
        )
        scopes = scopes_of(self.settings, self.meta_model.depth)
        arms = [Footprint(self.meta_model, budget, scope, job, self.training_dtype) for scope in scopes]
        return replace(budget, reserved=max(arm.resident for arm in arms))

    def require_room(self) -> None:
        """A finished run only loads it. An arm that is left has its own check."""
        LocalModel(self.name, self.source, self.meta_model, self.loading, memory=self.memory).require_room()

    def footprint(self, arm: Arm, questions: Preferences) -> Footprint:
        job = TrainingJob(questions.questions, [], arm.objective, self.settings, arm.seed)
        return Footprint(self.meta_model, self.budget, arm.scope, job, self.training_dtype)

    def arm_peak(self, arm: Arm, questions: Preferences) -> float:
        """Of its training or of its tests."""
        footprint = self.footprint(arm, questions)
        tested = reading_peak(self.meta_model, self.budget, self.scored_share)
        return max(footprint.peak(footprint.fitted(self.settings)), tested - self.budget.reserved + footprint.resident)

    def require_room_for(self, arm: Arm, questions: Preferences) -> None:
        """Refuse an arm that cannot fit, with the options that would."""
        if self.budget.fits(peak := self.arm_peak(arm, questions)) is not False:
            return
        rank, depth = arm.scope.lora or _USUAL_RANK, self.meta_model.depth
        last = LayerRange(depth - max(depth // 4, 1) + 1, depth)
        leaner = {f"--lora {rank}": (replace(arm.scope, lora=rank), self.placement.quantize)}
        leaner |= {f"--lora {rank} --quantize {kind}": (replace(arm.scope, lora=rank), kind) for kind in QUANTIZATIONS}
        leaner[f"--layers {last}"] = replace(arm.scope, layers=last), self.placement.quantize
        peaks = {
            flags: replace(self, loading={**self.loading, "quantize": kind}).arm_peak(
                replace(arm, scope=scope), questions
            )
            for flags, (scope, kind) in leaner.items()
        }
        given = [name for name in _FITTED if name in self.settings.model_fields_set]
        if given:
            free = self.footprint(arm, questions)
            flags = " and ".join(f"--{name.replace('_', '-')}" for name in given)
            peaks = {f"leaving out {flags}": free.peak(free.fitted(Resources()))} | peaks
        raise self.budget.refusal(f"Tuning {self.name} ({arm})", peak, peaks)

    def footprint_row(self, arm: Arm, questions: Preferences, *, kept: bool) -> dict[str, Any]:
        """An arm's size and memory, for a dry run. While a checkpoint is replaced, the disk holds two."""
        footprint = self.footprint(arm, questions)
        return {
            "steps": footprint.job.steps,
            "train_tokens": footprint.train_tokens(),
            "trainable_parameters": footprint.trainable,
            **footprint.fitted(self.settings).model_dump(include=set(_FITTED)),
            **self.budget.columns(self.arm_peak(arm, questions)),
            "checkpoint_gb": round(footprint.checkpoint / 1e9, 2),
            "kept_gb": round(4 * footprint.trainable / 1e9, 2) if kept else 0.0,
        }


def without_autocast(model: Model) -> Model:
    """In bfloat16, a small update would round back to the base's weights, so testing is always in float32."""
    return replace(model, autocast=None)


def scopes_of(settings: TrainingSettings, depth: int) -> list[Scope]:
    """What each arm tunes. In layer-depth, with neither ranges nor windows, the ranges follow the model's depth."""
    ranges = [None if text.strip().lower() == "all" else LayerRange.parse(text) for text in settings.layers]
    if isinstance(settings, LayerDepthSettings):
        ranges += [each for width in settings.window for each in windows(depth, width)]
        ranges = ranges or [*default_ranges(depth)]
    return [
        Scope(layers, rank, settings.lora_alpha) for rank in settings.lora for layers in dict.fromkeys(ranges or [None])
    ]


def tunable_model(run: Run[Any, Any], name: str, *, in_words: bool = True) -> TunableModel:
    """Refuse, with no weights, a model or a recipe that cannot be tuned. A speaker is not asked `in_words`."""
    settings: TrainingSettings = run.settings
    for objective in settings.objective:
        require_feasible(objective, settings, settings, settings.device)
    loading = run.loading | {"dtype": "float32", "chat_template": settings.chat_template}
    # Under FSDP the device holds only a shard of each arm, and the base is fetched for its few passes.
    loading["offload"] = asks_for_fsdp()
    meta_model = meta_model_of(run.source(name), loading)
    require_tunable(meta_model, pick_dtype(settings.dtype, planned_device(settings.device)))
    if (settings.quantize or meta_model.quantized) and not all(settings.lora):
        raise PragmaprobeError("Quantised weights cannot be tuned; add --lora RANK.")
    for scope in scopes_of(settings, meta_model.depth):
        scope.blocks(meta_model)
    prompters = (
        prompters_for(meta_model, settings.prompt_format, settings.system, settings.template_option) if in_words else {}
    )
    return TunableModel(name, run.source(name), meta_model, loading, prompters, memory=run.memory, settings=settings)


def require_keepable(meta_model: Model, scopes: Sequence[Scope]) -> None:
    """Tuned layers and adapters name their base, which must then be one saved checkpoint."""
    require_savable(meta_model)
    if any(scope.layers or scope.lora for scope in scopes):
        base_source(meta_model)


def prepared(meta_model: Model, prompter: Prompter, questions: QuestionSet, settings: TrainingSettings) -> Preferences:
    """The tuned model will carry the hashes of these questions, and of those that its base was tuned on."""
    pairs = preferences(prompter, questions, longest_example(meta_model, settings), settings.max_prompt_length)
    if pairs.too_long:
        say(f"Dropped as too long to train {meta_model.name} on: {pairs.too_long} questions of {questions.name}.")
    inherited, lost = training_hashes(meta_model, [questions.name], settings.data_dir)
    if lost:
        say(f"{meta_model.name} was tuned on {listed(lost)}, which cannot be read from here, and so is not recorded.")
    return replace(pairs, hashes=sorted(inherited.union(pairs.hashes)))


def longest_example(meta_model: Model, settings: TrainingSettings) -> int | None:
    return min(filter(None, (settings.max_length, meta_model.anatomy.context_length)), default=None)


def tokens(questions: Sequence[Branches]) -> int:
    return count_nodes([item.ids for item in as_items(questions)])
