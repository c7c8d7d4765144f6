"""Add a direction to one layer."""

import math
from contextlib import AbstractContextManager
from numbers import Integral
from typing import Literal

import torch

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.interventions.directions import Direction
from pragmaprobe.interventions.origin import held, require_layer
from pragmaprobe.models.engine.edits import Edit, applying
from pragmaprobe.models.loading import ModelSource

Where = Literal["reply", "all"] | int


def steer(
    model: ModelSource,
    direction: Direction,
    *,
    layer: int,
    strength: float,
    tokens: Where = "reply",
    transfer: bool = False,
) -> AbstractContextManager[None]:
    """Within the block, add `strength` times the layer's spread along the direction.

    `reply` is the prompt's last token and all that follow it. A number is one token, counted from the prompt's end:
    -1 is its last. `transfer` allows another model's direction.
    """
    loaded = held(model)
    direction.origin.require(loaded, "direction", transfer=transfer)
    require_layer(loaded, layer)
    if not math.isfinite(strength):
        raise PragmaprobeError(f"Steer by a finite strength, not by {strength}.")
    direction.subspace(layer)
    return applying(loaded, push(direction, layer, strength * direction.spreads[layer], tokens))


def push(direction: Direction, layer: int, length: float, tokens: Where = "reply") -> Edit:
    return Edit(layer, *span_of(tokens), add=float(length) * torch.tensor(direction.vectors[layer]))


def span_of(tokens: Where) -> tuple[int | None, int | None]:
    """The start and the stop of an edit."""
    if isinstance(tokens, Integral) and tokens < 0:
        return int(tokens), int(tokens) + 1
    if tokens not in ("reply", "all"):
        raise PragmaprobeError(
            f"Edit the tokens 'reply' or 'all', or one counted from the end, like -3; not {tokens!r}."
        )
    return -1 if tokens == "reply" else None, None
