"""Multiply by a matrix that is held in another dtype or on another device, a piece at a time.

No whole copy of the matrix is made, and none is kept for the backward pass.
"""

import functools
import threading
from collections.abc import Iterator
from typing import Any

import torch

from pragmaprobe.models.engine.onednn import VERY_SHORT, product

CPU_PIECE, GPU_PIECE = 2**21, 2**26
"""In weights. On a CPU, a piece stays in the processor's cache between its widening and its product."""
_FEWEST_ROWS = 256
_ROOMS = threading.local()


def linear_in(inputs: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None = None) -> torch.Tensor:
    """As `linear`, in the dtype and on the device of the inputs."""
    with torch.autocast(inputs.device.type, enabled=False):
        outputs = _InPieces.apply(inputs.reshape(-1, inputs.shape[-1]), weight)
        outputs = outputs.view(*inputs.shape[:-1], len(weight))
        return outputs if bias is None else outputs + bias.to(outputs.dtype)


def product_dtype(device: torch.device, dtype: torch.dtype) -> torch.dtype:
    """A CPU with no instructions for a narrow dtype is several times as fast in float32."""
    return dtype if device.type != "cpu" or _cpu_has(dtype) else torch.float32


@functools.cache
def _cpu_has(dtype: torch.dtype) -> bool:
    suffix = "bf16" if dtype == torch.bfloat16 else "fp16"
    return any(present for name, present in torch.cpu.get_capabilities().items() if name.endswith(suffix))


def _pieces(weight: torch.Tensor, like: torch.Tensor) -> Iterator[tuple[slice, torch.Tensor]]:
    """Each piece lasts only until the next."""
    size, fewest = CPU_PIECE if like.device.type == "cpu" else GPU_PIECE, _FEWEST_ROWS
    if like.device.type == "cpu" and len(like) <= VERY_SHORT:
        # So few rows wait for memory and not for arithmetic, and smaller pieces halve their time.
        size, fewest = size // 2, max(fewest // 8, 1)
    step = max(size // weight.shape[1] // fewest, 1) * fewest
    for start in range(0, len(weight), step):
        rows = slice(start, start + step)
        piece = weight[rows].to(like.device)
        widens_on_cpu = piece.is_cpu and like.dtype == torch.float32 and piece.dtype != torch.float32
        yield rows, _room(piece).copy_(piece) if widens_on_cpu else piece.to(like.dtype)


def _room(piece: torch.Tensor) -> torch.Tensor:
    """One buffer serves all of a thread's pieces. Fresh memory would cost more than the widening itself."""
    if getattr(_ROOMS, "size", 0) < piece.numel():
        with torch.inference_mode(False):
            _ROOMS.size, _ROOMS.values = piece.numel(), torch.empty(piece.numel(), dtype=torch.float32, device="cpu")
    return _ROOMS.values[: piece.numel()].view(piece.shape)


class _InPieces(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        wide = rows.to(product_dtype(rows.device, rows.dtype)).contiguous()
        outputs = rows.new_empty(len(rows), len(weight))
        for columns, piece in _pieces(weight, wide):
            if len(piece) == len(weight):
                return product(wide, piece).to(rows.dtype)
            outputs[:, columns] = product(wide, piece)
        return outputs

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, above: torch.Tensor) -> tuple[torch.Tensor | None, torch.Tensor | None]:
        rows, weight = ctx.saved_tensors
        wide, below, change = above.to(product_dtype(above.device, above.dtype)), None, None
        for columns, piece in _pieces(weight, wide) if ctx.needs_input_grad[0] else ():
            part = product(wide[:, columns].contiguous(), piece.T)
            below = part if below is None else below.add_(part)
        if ctx.needs_input_grad[1]:
            change = product(wide.T, rows.to(wide.dtype).T).to(weight.device, weight.dtype)
        return below if below is None else below.to(above.dtype), change
