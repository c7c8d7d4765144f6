"""Attention over a tree, at a cost that grows with the row and not with its square.

In depth-first order, a run of nodes sees only itself and its first node's ancestors. So the queries are cut into tiles,
and each tile gets only its own keys.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from jaxtyping import Bool, Float, Int
from torch.nn.functional import pad, scaled_dot_product_attention

TILE = 32
_LANES = 16
"""The kernel is much faster where the number of keys is a multiple of this."""
_WORTHWHILE = 0.5
"""Gathering the keys has a cost, so the tiles must leave out at least this share of them."""


class TiledMask(torch.Tensor):
    """The additive mask, and its tiles. A network that alters it gets a plain tensor, and plain attention."""

    keys: Int[torch.Tensor, "tile key"]
    tiles: Float[torch.Tensor, "tile 1 query key"]

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        with torch._C.DisableTorchFunctionSubclass():
            if func is scaled_dot_product_attention and len(args) == 3 and not options.get("is_causal"):
                return _attend(*args, **options)
            return func(*args, **options)


def tiled(mask: Float[torch.Tensor, "1 1 query key"], visible: Bool[np.ndarray, "query key"]) -> torch.Tensor:
    # The last tile is filled up with copies of the last query.
    rows = np.minimum(np.arange(-(-len(visible) // TILE) * TILE), len(visible) - 1).reshape(-1, TILE)
    seen = visible[rows].any(1)
    if (width := -(-seen.sum(1).max() // _LANES) * _LANES) > (1 - _WORTHWHILE) * visible.shape[1]:
        return mask
    # A tile with fewer keys is filled up with some that it cannot see.
    keys = np.argsort(~seen, axis=1, kind="stable")[:, :width]
    whole = mask.as_subclass(TiledMask)
    whole.keys, whole.tiles = torch.as_tensor(keys), mask[0, 0][rows[:, None, :, None], keys[:, None, None, :]]
    return whole


def _attend(
    query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, attn_mask: TiledMask, **options: Any
) -> Float[torch.Tensor, "1 head query width"]:
    count, length = len(attn_mask.keys), query.shape[2]
    queries = pad(query[0].transpose(0, 1), (0, 0, 0, 0, 0, count * TILE - length)).unflatten(0, (count, TILE))
    keys, values = (
        each[0].index_select(1, attn_mask.keys.flatten()).unflatten(1, (count, -1)).transpose(0, 1)
        for each in (key, value)
    )
    found = scaled_dot_product_attention(queries.transpose(1, 2), keys, values, attn_mask=attn_mask.tiles, **options)
    return found.transpose(1, 2).flatten(0, 1)[None, :length].transpose(1, 2)
