"""Add a direction to one layer."""

import math
from contextlib import AbstractContextManager
from typing import Literal

import torch

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.interventions.directions import Direction
from pragmaprobe.interventions.origin import held, require_layer
from pragmaprobe.models.engine.edits import Edit, applying
from pragmaprobe.models.loading import ModelSource


def steer(
    model: ModelSource,
    direction: Direction,
    *,
    layer: int,
    strength: float,
    tokens: Literal["reply", "all"] = "reply",
    transfer: bool = False,
) -> AbstractContextManager[None]:
    """Within the block, add `strength` times the layer's spread along the direction.

    `reply` is the prompt's last token and all that follow it. `transfer` allows another model's direction.
    """
    loaded = held(model)
    direction.origin.require(loaded, "direction", transfer=transfer)
    require_layer(loaded, layer)
    if tokens not in ("reply", "all") or not math.isfinite(strength):
        raise PragmaprobeError(f"Steer tokens 'reply' or 'all' by a finite strength, not {tokens!r} by {strength}.")
    if not direction.vectors[layer : layer + 1].any():
        raise PragmaprobeError(f"{direction.origin.model} had no {direction.factor} direction at layer {layer}.")
    return applying(loaded, push(direction, layer, strength * direction.spreads[layer], tokens))


def push(direction: Direction, layer: int, length: float, tokens: str = "reply") -> Edit:
    return Edit(layer, -1 if tokens == "reply" else None, add=float(length) * torch.tensor(direction.vectors[layer]))
