"""A model's architecture without what it has learnt."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pragmaprobe.models.anatomy import examine
from pragmaprobe.models.compact import NARROW, building_in, compact_maps, is_compact, make_compact
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import Placement

_DRAWS = (torch.ops.aten.normal_.default, torch.ops.aten.uniform_.default)
_BLOCK = 16
"""torch draws normal values in blocks of this many, so pieces of whole blocks give the values of one draw."""
DRAWN_AT_ONCE = 2**16 * _BLOCK


def random_init(model: Model, placement: Placement, seed: int) -> Model:
    """Initialise the same configuration afresh, with the same tokenizer and template. `model` needs no weights.

    If it is compact, the new matrices are rounded to the dtype of its own, so that they take no more memory.
    They are drawn on the CPU, so that a seed gives the same network on any device.
    """
    held = {linear.weight.dtype for linear in compact_maps(model.network) if is_compact(model.network)}
    narrow = next((each for each in NARROW if each in held), None)
    compact = narrow is not None and placement.compact and placement.dtype == torch.float32
    with torch.random.fork_rng([]), ExitStack() as building:
        if narrow and compact:
            building.enter_context(building_in(narrow))
            building.enter_context(_DrawingInFloat32())
        torch.default_generator.manual_seed(seed)
        network = type(model.network)._from_config(copy.deepcopy(model.network.config), dtype=placement.dtype)
    if compact:
        make_compact(network)
    placement.settle(network, model.name)
    return replace(
        model, name=f"{model.name}, untrained", network=network.eval(), anatomy=examine(network), revision=None
    )


class _DrawingInFloat32(TorchDispatchMode):
    """A seed then gives the same weights in any dtype, up to rounding."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        if func not in _DRAWS or args[0].dtype not in NARROW:
            return func(*args, **kwargs or {})
        values = args[0].view(-1)
        for piece in values.tensor_split(list(range(DRAWN_AT_ONCE, len(values) - _BLOCK + 1, DRAWN_AT_ONCE))):
            piece.copy_(func(torch.empty_like(piece, dtype=torch.float32), *args[1:], **kwargs or {}))
        return args[0]
