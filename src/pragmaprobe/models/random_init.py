"""A model's architecture without what it has learnt."""

import copy
from dataclasses import replace

import torch

from pragmaprobe.models.anatomy import examine
from pragmaprobe.models.model import Model


def random_init(model: Model, device: torch.device, dtype: torch.dtype, seed: int) -> Model:
    """Initialise the same configuration afresh, with the same tokenizer and template. `model` needs no weights."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []), device:
        torch.manual_seed(seed)
        network = type(model.network)._from_config(copy.deepcopy(model.network.config), dtype=dtype)
    return replace(
        model, name=f"{model.name}, untrained", network=network.eval(), anatomy=examine(network), revision=None
    )
