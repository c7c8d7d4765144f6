"""Lend one checkpoint's blocks to another."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, cast

import torch

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.interventions.origin import held, require_layer
from pragmaprobe.models.compact import CompactLinear, borrowing, holding
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model


@contextmanager
def graft(
    model: ModelSource, donor: ModelSource, *, blocks: Iterable[int], scramble: int | None = None
) -> Iterator[None]:
    """Within the block, the model has the donor's weights in these blocks, counted from 1. No weight is overwritten.

    `scramble` is a seed, and gives the control: the same update, with its entries shuffled within each matrix.
    """
    host = held(model)
    lender = load_model(donor, device=host.device.type, dtype=host.weight_dtype, compact=True, offload=True)
    require_graftable(host, lender)
    chosen = sorted(set(blocks))
    for block in chosen or [0]:
        require_layer(host, block, first=1)
    generator = None if scramble is None else torch.Generator().manual_seed(scramble)
    with ExitStack() as loans:
        for block in chosen:
            for name, _ in list(host.blocks[block - 1].named_parameters()):
                path, _, kind = name.rpartition(".")
                own, other = (model.blocks[block - 1].get_submodule(path) for model in (host, lender))
                loans.enter_context(_lent(own, other, kind, host.weight_dtype, generator))
        yield


def _lent(
    own: Any, other: Any, name: str, dtype: torch.dtype, generator: torch.Generator | None
) -> AbstractContextManager[None]:
    """A compact matrix stays where it lies, so that the device never holds both models."""
    is_compact = name == "weight" and any(isinstance(each, CompactLinear) for each in (own, other))
    weight, update = getattr(other, name), getattr(other, "update", None) if is_compact else None
    if generator:
        before, after = (_values(each, name).cpu().to(dtype) for each in (own, other))
        order = torch.randperm(before.numel(), generator=generator)
        if not torch.equal(before, after):
            weight, update = before + (after - before).flatten()[order].view(before.shape), None
    if is_compact:
        return borrowing(own, weight, update)
    return holding({own: weight.to(getattr(own, name))}, name)


def _values(module: torch.nn.Module, name: str) -> torch.Tensor:
    is_compact = isinstance(module, CompactLinear) and name == "weight"
    return cast(CompactLinear, module).merged() if is_compact else getattr(module, name).detach()


def require_graftable(host: Model, lender: Model) -> None:
    """The two need no weights."""
    for model in (host, lender):
        if model.quantized or model.tracer or model.adapted:
            raise PragmaprobeError(
                f"Grafting needs plain weights, and {model.name} is quantised, traced, or holds an adapter that is not "
                "merged. Load it by its name, in float32, which merges every adapter that can be merged."
            )
    own, other = ([(name, weight.shape) for name, weight in m.blocks.named_parameters()] for m in (host, lender))
    if own != other or host.tokenizer.get_vocab() != lender.tokenizer.get_vocab():
        raise PragmaprobeError(
            f"{lender.name} has other blocks or another vocabulary than {host.name}; graft a checkpoint tuned from it."
        )
