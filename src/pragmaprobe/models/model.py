"""A network with all that is needed to feed it text."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from pragmaprobe.models.anatomy import Anatomy
from pragmaprobe.models.budget import Budget
from pragmaprobe.models.compact import is_compact
from pragmaprobe.models.engine.onednn import fast_products

_READING = ContextVar("reading", default=False)


def is_capturing() -> bool:
    """Whether the engine is making the present pass."""
    return _READING.get()


@dataclass(frozen=True, eq=False)
class Tracer:
    """A user's nnsight model, through which `capture` and `score` run."""

    envoy: Any
    remote: bool | str = False


@dataclass(frozen=True, eq=False)
class Model:
    """An ordinary Hugging Face model and its tokenizer. Build one with `load_model`."""

    name: str
    network: PreTrainedModel = field(repr=False)
    tokenizer: PreTrainedTokenizerBase = field(repr=False)
    anatomy: Anatomy = field(repr=False)
    chat_template: str | None = field(repr=False)
    revision: str | None = None
    autocast: torch.dtype | None = None
    """The dtype to compute in, where it is narrower than that of the weights."""
    composed: bool = False
    """Whether an adapter or tuned layers were laid over the checkpoint that the network names."""
    tracer: Tracer | None = field(default=None, repr=False)
    budget: Budget | None = field(default=None, repr=False)
    """The memory that a study has for it. Its batches are cut to fit."""

    @property
    def depth(self) -> int:
        """The number of blocks. The layers run from 0, the first block's input, to this."""
        return len(self.blocks)

    @property
    def width(self) -> int:
        return self.network.config.get_text_config().hidden_size

    @property
    def blocks(self) -> torch.nn.ModuleList:
        return self.network.get_submodule(self.anatomy.blocks)

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self.tracer and self.tracer.remote else self.network.device

    @property
    def dtype(self) -> torch.dtype:
        """That of its arithmetic."""
        return self.autocast or self.weight_dtype

    @property
    def weight_dtype(self) -> torch.dtype:
        """A compact network is a float32 one, however its matrices are held."""
        return torch.float32 if is_compact(self.network) else self.network.dtype

    @property
    def quantized(self) -> bool:
        return getattr(self.network, "is_quantized", False)

    @property
    def adapted(self) -> bool:
        """Whether it holds an adapter that is not merged into its weights."""
        return any(hasattr(module, "adapter_layer_names") for module in self.network.modules())

    @contextmanager
    def precision(self) -> Iterator[None]:
        """Set the dtype and the kernels that a pass computes with."""
        cast = torch.autocast(self.device.type, self.autocast, enabled=self.autocast is not None)
        with cast, fast_products(self.device, self.dtype):
            yield

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Switch off dropout and gradients, then put every module back in the mode that it was in."""
        training = [module for module in self.network.modules() if module.training]
        self.network.eval()
        outer = _READING.set(True)
        try:
            with torch.no_grad():
                yield
        finally:
            _READING.reset(outer)
            for module in training:
                module.training = True
