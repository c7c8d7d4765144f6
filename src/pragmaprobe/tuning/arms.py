"""Copies of a model in which only some weights can change."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from peft import LoraConfig
from transformers.pytorch_utils import Conv1D

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.adapters import as_peft_expects
from pragmaprobe.models.anatomy import takes_lora
from pragmaprobe.models.compact import CompactLinear, compact_maps, in_float32
from pragmaprobe.models.memory import widths
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import repacking_modules
from pragmaprobe.tuning.layers import LayerRange

Weights = Mapping[str, torch.Tensor]


@dataclass(frozen=True)
class Scope:
    """Which weights are tuned."""

    layers: LayerRange | None = None
    """None means all, with the embedding, final norm and head. LoRA adapts only blocks."""
    lora: int = 0
    """The rank of an adapter on each linear map of those blocks, or 0 to tune the weights themselves."""
    lora_alpha: float | None = None

    @property
    def layers_name(self) -> str:
        return str(self.layers or "all")

    def blocks(self, model: Model) -> LayerRange:
        layers = self.layers or LayerRange(1, model.depth)
        layers.require_within(model.depth, model.name)
        return layers


def require_tunable(model: Model, dtype: torch.dtype) -> None:
    if model.anatomy.encoder_decoder:
        raise PragmaprobeError(f"{model.name} is an encoder-decoder; tuning needs a decoder-only model.")
    if model.anatomy.rescales_weights:
        raise PragmaprobeError(
            f"{model.name} rescales its weights as it runs, so a tuned copy would be saved wrong; tune another "
            "architecture, or set rescale_every to 0 in its config.json."
        )
    if repacking_modules(model.network):
        raise PragmaprobeError(
            f"{model.name} would get wrong gradients on this CPU; pass its name, and quantize='4bit'."
        )
    if dtype not in (torch.float32, torch.bfloat16):
        raise PragmaprobeError("Gradients underflow in float16; tune with --dtype bfloat16 or float32.")


def tunable(model: Model, dtype: torch.dtype) -> Model:
    """Make it a float32 model, in which a small update is not rounded away, that trains in `dtype`."""
    require_tunable(model, dtype)
    is_narrow = model.weight_dtype != torch.float32 and not model.quantized
    network = in_float32(model.network) if is_narrow else model.network
    return replace(model, network=network, autocast=None if dtype == torch.float32 else dtype)


def fork(base: Model, scope: Scope, seed: int = 0, weights: Weights | None = None) -> Model:
    """Copy the tuned weights, in float32, and share the memory of all others. Nothing done to it reaches the base.

    As nothing below a range needs a gradient, the backward pass stops at its first block. `weights` take the tuned
    ones' place, and are copied only if they lie on another device.
    """
    if not scope.lora and base.quantized:
        raise PragmaprobeError(f"{base.name} is quantised, and such weights cannot be tuned; add --lora RANK.")
    tuned = set() if scope.lora else {id(weight) for weight in own_weights(base, scope)}
    owners = {id(linear.weight): linear for linear in compact_maps(base.network)}

    def stand_in(name: str, weight: torch.nn.Parameter) -> torch.nn.Parameter:
        if id(weight) not in tuned:
            return torch.nn.Parameter(weight.detach(), requires_grad=False) if weight.is_floating_point() else weight
        owner = owners.get(id(weight))
        values = weights[name] if weights else owner.merged() if owner else weight.detach()
        device = (owner and owner.home) or weight.device
        return torch.nn.Parameter(values.to(device, torch.float32, copy=not weights))

    shared: dict[int, Any] = {id(each): stand_in(name, each) for name, each in base.network.named_parameters()}
    # In 8 bits, bitsandbytes moves each weight and its scales to a `state` that is no parameter. Left to the first
    # pass, only the copy that ran first would get them.
    for module in base.network.modules():
        if hasattr(module, "init_8bit_state") and module.weight.CB is not None:
            module.init_8bit_state()
    states = [vars(module.state) for module in base.network.modules() if base.quantized and hasattr(module, "state")]
    shared |= {id(each): each for state in states for each in state.values() if isinstance(each, torch.Tensor)}
    network = copy.deepcopy(base.network, memo=shared)
    for linear in (each for each in compact_maps(network) if each.weight.requires_grad):
        linear.update = linear.home = None
    arm = replace(base, name=f"{base.name} tuned on {scope.layers_name}", network=network)
    if scope.lora:
        with torch.random.fork_rng([]), as_peft_expects(base, network):
            torch.default_generator.manual_seed(seed)
            network.add_adapter(_adapter(base, scope))
        for name, weight in trainable(arm).items():
            weight.data = weights[name].to(weight.device) if weights else weight.data.float()
    return arm


def replaced_maps(base: Model, scope: Scope) -> list[CompactLinear]:
    """The base's matrices for which an arm has its own, and which can leave the device meanwhile."""
    layers = scope.blocks(base)
    maps = [] if scope.lora else compact_maps(base.blocks[layers.first - 1 : layers.last])
    return [linear for linear in maps if not linear.is_borrowed]


def trainable(arm: Model) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in arm.network.named_parameters() if weight.requires_grad}


def count_trainable(model: Model, scope: Scope) -> int:
    """The model needs no weights."""
    if not scope.lora:
        return sum(weight.numel() for weight in own_weights(model, scope))
    return scope.lora * sum(sum(widths(linear)) for linear in _adapted_maps(model, scope).values())


def _adapted_maps(model: Model, scope: Scope) -> dict[str, torch.nn.Module]:
    layers = scope.blocks(model)
    return {
        name: module
        for index in range(layers.first - 1, layers.last)
        for name, module in model.blocks[index].named_modules(prefix=f"{model.anatomy.blocks}.{index}")
        if isinstance(module, torch.nn.Linear | Conv1D) and takes_lora(model.anatomy, name, module)
    }


def own_weights(model: Model, scope: Scope) -> list[torch.nn.Parameter]:
    layers = scope.blocks(model)
    if scope.layers:
        own = list(model.blocks[layers.first - 1 : layers.last].parameters())
        others = [*model.blocks[: layers.first - 1].parameters(), *model.blocks[layers.last :].parameters()]
        if set(map(id, own)) & set(map(id, others)):
            raise PragmaprobeError(
                f"In {model.name}, blocks {scope.layers_name} share weights with other blocks, which would change too; "
                "tune all layers, or add --lora RANK."
            )
        return own
    # Text gives an image encoder no gradient.
    network, sees = model.network, hasattr(model.network.config, "vision_config")
    return list(
        torch.nn.ModuleList(
            [network.get_decoder(), network.get_output_embeddings()] if sees else [network]
        ).parameters()
    )


def _adapter(base: Model, scope: Scope) -> LoraConfig:
    if base.adapted:
        raise PragmaprobeError(f"{base.name} has an adapter already; merge that one before you add another.")
    linears = _adapted_maps(base, scope)
    return LoraConfig(
        task_type="CAUSAL_LM",
        r=scope.lora,
        lora_alpha=scope.lora_alpha or 2 * scope.lora,
        target_modules=list(linears),
        fan_in_fan_out=any(isinstance(linear, Conv1D) for linear in linears.values()),
        revision=base.revision,
    )
