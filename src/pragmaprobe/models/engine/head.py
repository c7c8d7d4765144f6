"""Compute the vocabulary head in float32, whatever the model's dtype.

bfloat16 has steps of 0.125 between 16 and 32, where a likely token's logit lies, so options would often tie.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.nn.functional import linear
from torch.overrides import TorchFunctionMode

from pragmaprobe.models.compact import is_compact
from pragmaprobe.models.engine.widening import linear_in
from pragmaprobe.models.model import Model

LEADERS = 16

Product = Callable[..., torch.Tensor]


@contextmanager
def float32_head(model: Model, *, only_leaders: bool = False) -> Iterator[None]:
    """`only_leaders` is for decoding, where a step must be cheap and only the likeliest tokens compete."""
    head = model.network.get_output_embeddings()
    if model.dtype == torch.float32 or head is None:
        yield
        return
    with ExitStack() as inside:

        def enter(module: torch.nn.Module, inputs: tuple[torch.Tensor, ...]) -> tuple[torch.Tensor, ...]:
            inside.enter_context(torch.autocast(model.device.type, enabled=False))
            inside.enter_context(_Widened(_leaders if only_leaders else _whole))
            # A compact head computes in the dtype of its input.
            return tuple(each.float() for each in inputs) if is_compact(model.network) else inputs

        # Rerouting the product, not the module, keeps an adapter on the head and the loading of offloaded weights.
        with head.register_forward_pre_hook(enter), head.register_forward_hook(lambda *unused: inside.close()):
            yield


class _Widened(TorchFunctionMode):
    def __init__(self, product: Product) -> None:
        super().__init__()
        self._product = product

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        named = dict(kwargs or {})
        # `types` names any tensor with rules of its own, such as a quantised one.
        if func is not linear or types:
            return func(*args, **named)
        return self._product(*(args or [named.pop("input")]), **named)


def _whole(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    return linear_in(states.float(), weight, bias)


def _leaders(states: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    # After an adapter's first map, the states are in float32 already.
    logits = linear(states.to(weight.dtype), weight, bias).float()
    best = logits.topk(min(LEADERS, len(weight))).indices
    exact = (weight[best].float() * states.float()[..., None, :]).sum(-1)
    return logits.scatter(-1, best, exact if bias is None else exact + bias[best])
