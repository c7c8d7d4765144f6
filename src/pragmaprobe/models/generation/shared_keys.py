"""A step of decoding in which all rows attend to one copy of their common prefix's keys and values."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from jaxtyping import Float
from transformers import AttentionInterface

from pragmaprobe.models.anatomy import TESTED_FAMILIES
from pragmaprobe.models.engine.hooks import has_foreign_hooks
from pragmaprobe.models.engine.layouts import KeysValues, PrefixCache
from pragmaprobe.models.model import Model

_NAME = "pragmaprobe_shared_keys"
_SHARED: ContextVar[Sequence[KeysValues]] = ContextVar("shared")


def can_share_keys(model: Model, longest: int) -> bool:
    """A sliding window would show each row another part of the prefix."""
    config = model.network.config
    # A block that was copied, as by peft's layer replication, has a configuration of its own, and would not switch.
    switches = all(getattr(module, "config", config) is config for module in model.blocks.modules())
    is_sdpa = switches and config._attn_implementation == "sdpa"
    sees_all = longest <= (model.anatomy.window or longest)
    return model.anatomy.family in TESTED_FAMILIES and is_sdpa and sees_all and not has_foreign_hooks(model)


@contextmanager
def sharing_keys(model: Model, prefix_cache: PrefixCache | None) -> Iterator[None]:
    """Within the block, a pass takes one token a row, and a 4D additive mask over each row's own keys."""
    config = model.network.config
    own, outer = config._attn_implementation, _SHARED.set(prefix_cache.layers if prefix_cache else ())
    try:
        config._attn_implementation = _NAME
        yield
    finally:
        config._attn_implementation = own
        _SHARED.reset(outer)


def _attend(
    module: Any,
    query: Float[torch.Tensor, "row head 1 width"],
    keys: Float[torch.Tensor, "row group column width"],
    values: Float[torch.Tensor, "row group column width"],
    attention_mask: Float[torch.Tensor, "row 1 1 column"],
    scaling: float | None = None,
    **unused: Any,
) -> tuple[Float[torch.Tensor, "row 1 head width"], None]:
    """The heads of a group go together, so that its keys need not be repeated for each."""
    rows, groups = keys.shape[:2]
    queries = query.reshape(rows, groups, -1, query.shape[-1]).to(keys.dtype)
    if not (layers := _SHARED.get()):
        found = torch.nn.functional.scaled_dot_product_attention(queries, keys, values, attention_mask, scale=scaling)
        return found.reshape(rows, 1, query.shape[1], -1), None
    common_keys, common_values = (each[0] for each in layers[module.layer_idx])
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    # As in sdpa, the scores are in float32. Keys with a large common part would drown them in a narrow dtype.
    with torch.autocast(query.device.type, enabled=False):
        scaled = queries.float() * scale
        common = torch.einsum("rghw,gcw->rghc", scaled, common_keys.float())
        scores = torch.cat([common, scaled @ keys.float().mT + attention_mask], -1)
    on_common, on_own = scores.softmax(-1).to(values.dtype).split([common.shape[-1], keys.shape[2]], -1)
    found = torch.einsum("rghc,gcw->rghw", on_common, common_values) + on_own @ values
    return found.reshape(rows, 1, query.shape[1], -1), None


AttentionInterface.register(_NAME, _attend)
