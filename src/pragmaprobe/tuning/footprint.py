"""Estimate a training run's tokens, memory and disk from a model that has no weights."""

import math
from dataclasses import dataclass, replace

import psutil
import torch

from pragmaprobe.models.layouts import Item
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.scoring import as_items
from pragmaprobe.models.tree import count_nodes
from pragmaprobe.processes import team
from pragmaprobe.tuning.arms import Scope, count_trainable, linear_maps, widths
from pragmaprobe.tuning.layers import LayerRange
from pragmaprobe.tuning.passes import batches, cut, passes_per_process
from pragmaprobe.tuning.recipe import Resources
from pragmaprobe.tuning.trainer import Lesson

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


def footprint(outline: Model, scope: Scope, lesson: Lesson, resources: Resources, placement: Placement) -> Footprint:
    """The lesson's reference is not used."""
    recipe, tuned = lesson.recipe, count_trainable(outline, scope)
    count = passes_per_process(lesson.objective, recipe, resources, team().size) * team().size
    questions = lesson.questions
    if lesson.objective == "sft":
        questions = [replace(question, options=question.options[:1]) for question in questions]
    passes = [
        as_items([questions[index] for index in one.questions])
        for batch in batches(len(questions), recipe, lesson.seed)
        for one in cut(batch, count, lesson.questions, lesson.objective)
    ]
    if questions[0].sight and not outline.anatomy.packs_images:
        tokens = [sum(len(item.ids) for item in items) for items in passes]
    elif lesson.objective in ("dpo", "sft"):
        tokens = [count_nodes([item.route for item in items]) for items in passes]
    else:
        tokens = [_padded_pairs(items) for items in passes]
    config = outline.network.config.get_text_config()
    scored = max(sum(len(item.answer) for item in items) for items in passes)
    activations = max(tokens) * _kept_per_token(outline, scope, resources) * placement.dtype.itemsize
    activations += 4 * _LOGIT_COPIES * scored * config.vocab_size

    moments = 2 if recipe.optimizer == "adamw" else 1
    # The arm's copy of the tuned weights, their gradient, and the optimizer's moments.
    training = 4 * tuned * (2 + moments)
    casts = (placement.dtype != torch.float32) * 2 * sum(weight.numel() for weight in outline.network.parameters())
    program = psutil.Process().memory_info().rss if placement.device.type == "cpu" else 0
    peak = program + weight_bytes(outline, placement) + training + casts + activations
    return Footprint(lesson.steps, sum(tokens), tuned, round(peak / 1e9, 2), round(4 * tuned * (1 + moments) / 1e9, 2))


def weight_bytes(outline: Model, placement: Placement) -> float:
    """Weights that are not quantised are in float32."""
    linears = sum(math.prod(widths(each)) for each in linear_maps(outline, LayerRange(1, outline.depth)).values())
    others = sum(weight.numel() for weight in outline.network.parameters()) - linears
    return 4 * others + _QUANTISED_BYTES[placement.quantize] * linears


def _padded_pairs(items: list[Item]) -> int:
    pairs = len(items) - sum(bool(item.read) for item in items)
    return 2 * pairs * max(len(item.ids) for item in items)


def _kept_per_token(outline: Model, scope: Scope, resources: Resources) -> float:
    """Only the blocks from the first tuned one upwards keep anything. A checkpointed block keeps its input."""
    upper = LayerRange(scope.blocks(outline).first, outline.depth)
    blocks, width = upper.last - upper.first + 1, outline.width
    kept = sum(sum(widths(linear)) for linear in linear_maps(outline, upper).values()) + _NORM_COPIES * width * blocks
    return kept / blocks + width * blocks if resources.activation_checkpointing else kept
