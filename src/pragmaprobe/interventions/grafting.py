"""Lend one checkpoint's blocks to another."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import torch

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.interventions.origin import held, require_layer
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
    lender = load_model(donor, device=host.device.type, dtype=host.network.dtype)
    require_graftable(host, lender)
    chosen = sorted(set(blocks))
    for block in chosen or [0]:
        require_layer(host, block, first=1)
    generator = None if scramble is None else torch.Generator().manual_seed(scramble)
    weights = [
        (own, own.data, other.data)
        for block in chosen
        for own, other in zip(host.blocks[block - 1].parameters(), lender.blocks[block - 1].parameters(), strict=True)
    ]
    try:
        for weight, own, other in weights:
            lent = other.to(own.device, own.dtype)
            if generator:
                order = torch.randperm(own.numel(), generator=generator).to(own.device)
                lent = own + (lent - own).flatten()[order].view(own.shape)
            weight.data = lent
        yield
    finally:
        for weight, own, _ in weights:
            weight.data = own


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
