"""Run a pass's linear maps on oneDNN, on the CPUs where torch's default library is slow.

torch multiplies float32 matrices with MKL, which leaves AVX-512 unused on AMD's processors. oneDNN, which torch also
holds, is about twice as fast there.
"""

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

SMALLEST = 2**16
"""With fewer weights than this, a map is over before oneDNN has set it up."""
SHORT = 128
"""Up to this many rows, oneDNN is the faster on AMD's processors without AVX-512 too."""
VERY_SHORT = 8
"""Up to this many, MKL is faster still there, if the weights come first in the product."""


def _is_amd_with_both() -> bool:
    has_both = torch.backends.mkl.is_available() and torch.backends.mkldnn.is_available()
    # The op is private, so a torch may lack it.
    has_op = hasattr(torch.ops.mkldnn, "_linear_pointwise")
    return has_both and has_op and "AMD" in torch.cpu.get_capabilities().get("cpu_name", "")


@functools.cache
def _suits_the_cpu() -> bool:
    return _is_amd_with_both() and torch.cpu.get_capabilities().get("avx512_f", False)


if _is_amd_with_both():
    # oneDNN and torch each keep the kernels of the last 1,024 shapes, about 1 GB. Most batches bring new shapes.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
    os.environ.setdefault("LRU_CACHE_CAPACITY", "64")


def uses_onednn(device: torch.device) -> bool:
    """It follows from the hardware and never from a timing, so that a resumed run rounds as an unbroken one does."""
    return device.type == "cpu" and _suits_the_cpu() and bool(torch.backends.mkldnn.enabled)


def fast_products(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    return _Rerouted() if dtype == torch.float32 and uses_onednn(device) else nullcontext()


def fast_short_products(device: torch.device, dtype: torch.dtype) -> AbstractContextManager[object]:
    """For passes of a few dozen tokens. On AMD's processors without AVX-512, wide maps are then twice as fast too."""
    gains = device.type == "cpu" and _is_amd_with_both() and not _suits_the_cpu()
    return _Rerouted() if gains and dtype == torch.float32 else nullcontext()


def product(rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """`rows @ weight.T`, without a gradient, on the library that is the faster for them."""
    is_faster = uses_onednn(rows.device) or (len(rows) <= SHORT and _is_amd_with_both() and not _suits_the_cpu())
    plain = rows.is_cpu and rows.dtype == torch.float32 and weight.numel() >= SMALLEST and len(rows) > 0
    return _product(rows, weight) if is_faster and plain else rows @ weight.T


class _Rerouted(TorchFunctionMode):
    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        # `types` names any tensor with rules of its own, such as a sharded or a quantised one.
        if func is torch.nn.functional.linear and not types and not kwargs and _fits(*args):
            inputs, *weights = args
            rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
            return _Linear.apply(rows, *weights).view(*inputs.shape[:-1], -1)
        return func(*args, **kwargs or {})


def _fits(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> bool:
    weights = [weight] if bias is None else [weight, bias]
    plain = all(
        each.is_cpu and each.dtype == inputs.dtype == torch.float32 and each.is_contiguous() for each in weights
    )
    return plain and weight.numel() >= SMALLEST and inputs.numel() > 0


def _product(rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    if not _suits_the_cpu() and (len(rows) <= VERY_SHORT or not torch.backends.mkldnn.enabled):
        turned = weight @ rows.T if bias is None else torch.addmm(bias[:, None], weight, rows.T)
        return turned.T.contiguous()
    return torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        return _product(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, above: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        gradients = (lambda: _product(above, weight.T), lambda: _product(above.T, rows.T), lambda: above.sum(0))
        return tuple(each() if needed else None for each, needed in zip(gradients, ctx.needs_input_grad, strict=False))
