"""Estimate the memory of a model's weights and of one pass, in bytes. The model needs no weights."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from transformers.pytorch_utils import Conv1D

from pragmaprobe.models.budget import Budget
from pragmaprobe.models.compact import can_be_compact, is_compact
from pragmaprobe.models.engine.widening import CPU_PIECE, GPU_PIECE
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import Placement

_QUANTISED = {"8bit": 1, "4bit": 0.5625}
"""Bytes for each weight, with its share of the scales."""
SMALLEST_ROW = 64
_TOKENS_OF_A_TEXT = 8
"""The new tokens of a short text in a tree. Each text gives a state at every layer."""


def linear_maps(modules: Iterable[torch.nn.Module]) -> list[torch.nn.Module]:
    return [each for module in modules for each in module.modules() if isinstance(each, torch.nn.Linear | Conv1D)]


def widths(linear: Any) -> tuple[int, int]:
    """Of its input and its output. A quantised map's weight has another shape."""
    return (linear.nx, linear.nf) if isinstance(linear, Conv1D) else (linear.in_features, linear.out_features)


def held_bytes(weights: Iterable[torch.Tensor], placement: Placement) -> float:
    """A matrix that a model holds in a narrow dtype stays in it, if the placement is compact."""
    size = placement.dtype.itemsize
    return sum(each.numel() * (min(each.element_size(), size) if placement.compact else size) for each in weights)


def weight_bytes(model: Model, placement: Placement) -> float:
    """On the device."""
    total, linears = held_bytes(model.network.parameters(), placement), linear_maps(model.blocks)
    matrices = held_bytes((each.get_parameter("weight") for each in linears), placement)
    if kind := placement.quantize or published_quantization(model):
        return total - matrices + _QUANTISED[kind] * sum(math.prod(widths(each)) for each in linears)
    is_offloaded = placement.offload and placement.device.type != "cpu" and can_be_compact(model.network.config)
    return total - matrices if is_offloaded and not placement.device_map else total


def published_quantization(model: Model) -> str | None:
    """Of a checkpoint that is quantised already. Any kind but one of 8 bits is taken for one of 4."""
    if not (config := getattr(model.network.config, "quantization_config", None)):
        return None
    facts = config if isinstance(config, dict) else config.to_dict()
    return "8bit" if facts.get("load_in_8bit") or facts.get("bits") == 8 else "4bit"


def vocabulary(model: Model) -> int:
    return getattr(model.network.config.get_text_config(), "vocab_size", None) or len(model.tokenizer)


def widening_bytes(model: Model, budget: Budget) -> float:
    """A quantised matrix is unpacked whole for its product, and a narrow one is widened a piece at a time."""
    largest = max((math.prod(widths(each)) for each in linear_maps(model.blocks[:1])), default=0)
    piece = min(CPU_PIECE if budget.device.type == "cpu" else GPU_PIECE, vocabulary(model) * model.width)
    widens = is_compact(model.network) or budget.dtype != torch.float32
    # On a CPU, bitsandbytes unpacks through a table of 64-bit indices.
    unpacking = (20 if budget.device.type == "cpu" else 4) * largest if budget.quantized else 0
    return max(4 * piece if widens else 0, unpacking)


def pass_bytes(model: Model, budget: Budget, tokens: int, scored_share: float) -> float:
    """Without gradients, a pass holds one block's work or else the logits, beside the states that it has read."""
    widest = max((max(widths(each)) for each in linear_maps(model.blocks[:1])), default=4 * model.width)
    block = budget.dtype.itemsize * tokens * (3 * widest + 8 * model.width)
    logits = 2 * 4 * scored_share * tokens * vocabulary(model)
    states = 2 * 4 * tokens / _TOKENS_OF_A_TEXT * (model.depth + 1) * model.width
    mask = (budget.dtype.itemsize + 2) * tokens**2
    keys = budget.dtype.itemsize * tokens * budget.held_tokens * model.anatomy.cached_per_token
    return max(block, logits) + states + mask + keys + widening_bytes(model, budget)


def fitting_row(model: Model, budget: Budget | None, tokens: int) -> int:
    """Halve a row's tokens until it would fit even if all of them were scored."""
    while budget and tokens >= 2 * SMALLEST_ROW and pass_bytes(model, budget, tokens, 1) > budget.spare:
        tokens //= 2
    return tokens
