"""Hold a float32 model in less memory, with the same numbers.

Its frozen matrices stay in the narrower dtype that they were published in, and are widened for each product, which is
exact. They may also lie in the host's memory, and be fetched for each product.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from types import MethodType
from typing import Any

import torch
from torch.nn.functional import linear
from transformers import PretrainedConfig, PreTrainedModel

from pragmaprobe.models.anatomy import CAUSAL_OVER_IMAGES, TESTED_FAMILIES
from pragmaprobe.models.engine.widening import linear_in, product_dtype

NARROW = (torch.bfloat16, torch.float16)


@dataclass(frozen=True, eq=False)
class LowRank:
    """A merged LoRA, kept as its factors, since its sum with the matrix would need float32."""

    down: torch.Tensor
    up: torch.Tensor
    scale: float

    def __deepcopy__(self, memo: object) -> "LowRank":
        return self


class CompactLinear(torch.nn.Linear):
    update: LowRank | None = None
    home: torch.device | None = None
    """Where the weight belongs, while it makes room there."""
    is_borrowed: bool = False
    """Whether a user's network holds the same weight, so that moving it would free nothing."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        weight, device = self.weight, inputs.device
        if torch.is_autocast_enabled(device.type):
            inputs = inputs.to(torch.get_autocast_dtype(device.type))
        is_ready = weight.device == device and weight.dtype == inputs.dtype == product_dtype(device, inputs.dtype)
        outputs = (linear if is_ready else linear_in)(inputs, weight, self.bias)
        if update := self.update:
            outputs = outputs + linear_in(linear_in(inputs, update.down), update.up) * update.scale
        return outputs

    def merged(self) -> torch.Tensor:
        """The weight with its update, as peft's merging gives it."""
        weight, update = self.weight.detach(), self.update
        return weight.float() + (update.up @ update.down).to(weight.device) * update.scale if update else weight

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        if self.update:
            destination[f"{prefix}weight"] = self.merged().cpu()


class CompactEmbedding(torch.nn.Embedding):
    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        return super().forward(ids).float()


_COMPACT: dict[type, type] = {torch.nn.Linear: CompactLinear, torch.nn.Embedding: CompactEmbedding}
PLAIN = {compact: plain for plain, compact in _COMPACT.items()}


def can_be_compact(config: PretrainedConfig) -> bool:
    """Another family's code may read a matrix directly, and compute in its dtype."""
    is_known = config.model_type in (*TESTED_FAMILIES, *CAUSAL_OVER_IMAGES)
    return is_known and config.get_text_config().model_type in TESTED_FAMILIES


def is_compact(network: torch.nn.Module) -> bool:
    return getattr(network, "_is_compact", False)


def building_in(dtype: torch.dtype) -> AbstractContextManager[object]:
    """Within the block, a new network gets its matrices in this dtype. `make_compact` must follow."""

    def narrow(module: torch.nn.Module, name: str, weight: torch.nn.Parameter) -> torch.nn.Parameter | None:
        is_new = type(module) in _COMPACT and name == "weight" and name not in module._parameters
        return torch.nn.Parameter(torch.empty_like(weight, dtype=dtype)) if is_new else None

    return torch.nn.modules.module.register_module_parameter_registration_hook(narrow)  # type: ignore[arg-type]


def make_compact(network: PreTrainedModel) -> None:
    """Make a network compute in float32. Only the matrices of its language model stay as narrow as they are."""
    sees = hasattr(network.config, "vision_config")
    text = {*(network.get_decoder() if sees else network).modules(), network.get_output_embeddings()}
    for module in network.modules():
        keeps_its_matrix = module in text and type(module) in (*_COMPACT, *PLAIN)
        if keeps_its_matrix:
            _become(module, _COMPACT.get(type(module), type(module)))
        for name, weight in module.named_parameters(recurse=False):
            if weight.dtype in NARROW and not (keeps_its_matrix and name == "weight"):
                weight.data = weight.data.float()
        for name, buffer in list(module.named_buffers(recurse=False, remove_duplicate=False)):
            module._buffers[name] = buffer.float() if buffer.dtype in NARROW else buffer
    network._is_compact = True


def in_float32(network: PreTrainedModel) -> PreTrainedModel:
    """A copy of a narrow network. Where it can be compact, it shares the matrices' memory."""
    shared = {id(each): torch.nn.Parameter(each.detach(), each.requires_grad) for each in network.parameters()}
    widened = copy.deepcopy(network, memo=shared)
    # An adapter computes in the dtype of its own matrices.
    if not can_be_compact(network.config) or any(hasattr(each, "adapter_layer_names") for each in network.modules()):
        return widened.float()
    make_compact(widened)
    for each in compact_maps(widened):
        each.is_borrowed = True
    return widened


def widen(weights: Iterable[torch.nn.Parameter]) -> None:
    """Hold these in float32 after all, so that finer values can be written to them."""
    for weight in weights:
        weight.data = weight.data.float()


def make_plain(modules: Iterable[torch.nn.Module]) -> None:
    """Give those of these that are compact an ordinary float32 weight."""
    for module in modules:
        if isinstance(module, CompactLinear):
            module.weight.data, module.update = module.merged().float(), None
        elif isinstance(module, CompactEmbedding):
            widen([module.get_parameter("weight")])


def fetch_by_product(blocks: torch.nn.Module) -> list[CompactLinear]:
    """Let the blocks' plain linear maps take a weight of any dtype, from any device."""
    for module in blocks.modules():
        if type(module) is torch.nn.Linear:
            _become(module, CompactLinear)
    return compact_maps(blocks)


def compact_maps(network: torch.nn.Module) -> list[CompactLinear]:
    return [module for module in network.modules() if isinstance(module, CompactLinear)]


def merged_parameters(network: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """As `named_parameters`, with any merged LoRA added, to one matrix at a time."""
    updated = {id(module.weight): module for module in compact_maps(network) if module.update}
    for name, weight in network.named_parameters():
        yield name, updated[id(weight)].merged() if id(weight) in updated else weight


@contextmanager
def holding(weights: Mapping[Any, torch.Tensor | None], name: str = "weight") -> Iterator[None]:
    """Within the block, each module has this tensor in place of its own."""
    own = {module: module._parameters[name] for module in weights}
    try:
        for module, weight in weights.items():
            module._parameters[name] = None if weight is None else torch.nn.Parameter(weight.detach(), False)
        yield
    finally:
        for module, weight in own.items():
            module._parameters[name] = weight


@contextmanager
def borrowing(module: torch.nn.Linear, weight: torch.Tensor, update: LowRank | None) -> Iterator[None]:
    """Within the block, a linear map has another matrix, which stays where and as it is."""
    kind, own = type(module), getattr(module, "update", None)
    try:
        _become(module, CompactLinear)
        vars(module)["update"] = update
        with holding({module: weight}):
            yield
    finally:
        vars(module)["update"] = own
        _become(module, kind)


@contextmanager
def set_aside(maps: Iterable[CompactLinear]) -> Iterator[None]:
    """Within the block, these weights leave their device. Their network still works, more slowly."""
    moved = [module for module in maps if not module.weight.is_cpu]
    try:
        for module in moved:
            module.home, module.weight = module.weight.device, _moved(module.weight, torch.device("cpu"))
        yield
    finally:
        for module in moved:
            module.weight, module.home = _moved(module.weight, module.home or module.weight.device), None


def _moved(weight: torch.Tensor, device: torch.device) -> torch.nn.Parameter:
    return torch.nn.Parameter(weight.detach().to(device), weight.requires_grad)


def _become(module: Any, kind: Any) -> None:
    module.__class__ = kind
    # A device map has kept the former class's method.
    if hasattr(module, "_old_forward"):
        module._old_forward = MethodType(kind.forward, module)
