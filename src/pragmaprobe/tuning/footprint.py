"""Estimate a training run's tokens, memory and disk from a model that has no weights."""

import math
from dataclasses import dataclass, replace

import psutil
import torch

from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.scoring import as_items
from pragmaprobe.processes import process_group
from pragmaprobe.tuning.arms import Scope, count_trainable, linear_maps, widths
from pragmaprobe.tuning.layers import LayerRange
from pragmaprobe.tuning.passes import batches, cut, passes_per_process
from pragmaprobe.tuning.recipe import Resources
from pragmaprobe.tuning.trainer import TrainingJob

_QUANTISED_BYTES = {None: 4, "8bit": 1, "4bit": 0.5625}
_NORM_COPIES = 4
"""Copies of the residual stream that a block keeps for its backward pass, beside its linear maps' ends."""
_LOGIT_COPIES = 4


@dataclass(frozen=True)
class Footprint:
    steps: int
    train_tokens: int
    """The nodes of the prefix trees: what really runs."""
    trainable_parameters: int
    peak_memory_gb: float
    """Of one process, on its device. Under FSDP it is less."""
    checkpoint_gb: float
    """While a checkpoint is replaced, the disk holds two."""


def footprint(
    meta_model: Model, scope: Scope, job: TrainingJob, resources: Resources, placement: Placement
) -> Footprint:
    """The job's reference is not used."""
    recipe, tuned = job.recipe, count_trainable(meta_model, scope)
    count = passes_per_process(job.objective, recipe, resources, process_group().size) * process_group().size
    questions = job.questions
    if job.objective == "sft":
        questions = [replace(question, options=question.options[:1]) for question in questions]
    passes = [
        as_items([questions[index] for index in one.questions])
        for batch in batches(len(questions), recipe, job.seed)
        for one in cut(batch, count, job.questions, job.objective)
    ]
    if questions[0].image_input and not meta_model.anatomy.packs_images:
        tokens = [sum(len(item.ids) for item in items) for items in passes]
    elif job.objective in ("dpo", "sft"):
        tokens = [count_nodes([item.route for item in items]) for items in passes]
    else:
        tokens = [_padded_pairs(items) for items in passes]
    config = meta_model.network.config.get_text_config()
    scored = max(sum(len(item.answer) for item in items) for items in passes)
    activations = max(tokens) * _kept_per_token(meta_model, scope, resources) * placement.dtype.itemsize
    activations += 4 * _LOGIT_COPIES * scored * config.vocab_size

    moments = 2 if recipe.optimizer == "adamw" else 1
    # The arm's copy of the tuned weights, their gradient, and the optimizer's moments.
    training = 4 * tuned * (2 + moments)
    casts = (placement.dtype != torch.float32) * 2 * sum(weight.numel() for weight in meta_model.network.parameters())
    program = psutil.Process().memory_info().rss if placement.device.type == "cpu" else 0
    peak = program + weight_bytes(meta_model, placement) + training + casts + activations
    return Footprint(job.steps, sum(tokens), tuned, round(peak / 1e9, 2), round(4 * tuned * (1 + moments) / 1e9, 2))


def weight_bytes(meta_model: Model, placement: Placement) -> float:
    """Weights that are not quantised are in float32."""
    linears = sum(math.prod(widths(each)) for each in linear_maps(meta_model, LayerRange(1, meta_model.depth)).values())
    others = sum(weight.numel() for weight in meta_model.network.parameters()) - linears
    return 4 * others + _QUANTISED_BYTES[placement.quantize] * linears


def _padded_pairs(items: list[Item]) -> int:
    pairs = len(items) - sum(bool(item.read) for item in items)
    return 2 * pairs * max(len(item.ids) for item in items)


def _kept_per_token(meta_model: Model, scope: Scope, resources: Resources) -> float:
    """Only the blocks from the first tuned one upwards keep anything. A checkpointed block keeps its input."""
    upper = LayerRange(scope.blocks(meta_model).first, meta_model.depth)
    blocks, width = upper.last - upper.first + 1, meta_model.width
    kept = (
        sum(sum(widths(linear)) for linear in linear_maps(meta_model, upper).values()) + _NORM_COPIES * width * blocks
    )
    return kept / blocks + width * blocks if resources.activation_checkpointing else kept
