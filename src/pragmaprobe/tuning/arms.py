"""Copies of a model in which only some weights can change."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from peft import LoraConfig
from transformers.pytorch_utils import Conv1D

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.anatomy import takes_lora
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
    """Hold the weights in float32, where small updates are not rounded away, and compute in `dtype`."""
    require_tunable(model, dtype)
    network = model.network
    if network.dtype != torch.float32 and not model.quantized:
        network = copy.deepcopy(network).float()
    return replace(model, network=network, autocast=None if dtype == torch.float32 else dtype)


def fork(base: Model, scope: Scope | None, seed: int = 0, weights: Weights | None = None) -> Model:
    """Copy the tuned weights, and share the memory of all others, frozen. Nothing done to the fork reaches the base.

    As nothing below a range needs a gradient, the backward pass stops at its first block. `weights` take the tuned
    ones' place, and are not copied.
    """
    if scope and not scope.lora and base.quantized:
        raise PragmaprobeError(f"{base.name} is quantised, and such weights cannot be tuned; add --lora RANK.")
    tuned = {id(weight) for weight in _own_weights(base, scope)} if scope and not scope.lora else set()
    shared: dict[int, Any] = {
        id(each): _stand_in(each, id(each) in tuned, weights is None) for each in base.network.parameters()
    }
    # In 8 bits, bitsandbytes moves each weight and its scales to a `state` that is no parameter. Left to the first
    # pass, only the copy that ran first would get them.
    for module in base.network.modules():
        if hasattr(module, "init_8bit_state") and module.weight.CB is not None:
            module.init_8bit_state()
    states = [vars(module.state) for module in base.network.modules() if base.quantized and hasattr(module, "state")]
    shared |= {id(each): each for state in states for each in state.values() if isinstance(each, torch.Tensor)}
    network = copy.deepcopy(base.network, memo=shared)
    if scope and scope.lora:
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(seed)
            network.add_adapter(_adapter(base, scope))
    arm = replace(base, name=f"{base.name} tuned on {scope.layers_name}" if scope else base.name, network=network)
    for name, weight in trainable(arm).items():
        weight.data = weight.data.float() if weights is None else weights[name].to(weight.device)
    return arm


def trainable(arm: Model) -> dict[str, torch.nn.Parameter]:
    return {name: weight for name, weight in arm.network.named_parameters() if weight.requires_grad}


def count_trainable(model: Model, scope: Scope) -> int:
    """The model needs no weights."""
    if not scope.lora:
        return sum(weight.numel() for weight in _own_weights(model, scope))
    return scope.lora * sum(sum(widths(linear)) for linear in _adapted_maps(model, scope).values())


def linear_maps(model: Model, layers: LayerRange) -> dict[str, torch.nn.Module]:
    return {
        name: module
        for index in range(layers.first - 1, layers.last)
        for name, module in model.blocks[index].named_modules(prefix=f"{model.anatomy.blocks}.{index}")
        if isinstance(module, torch.nn.Linear | Conv1D)
    }


def widths(linear: Any) -> tuple[int, int]:
    """Of its input and its output. A quantised map's weight has another shape."""
    return (linear.nx, linear.nf) if isinstance(linear, Conv1D) else (linear.in_features, linear.out_features)


def _adapted_maps(model: Model, scope: Scope) -> dict[str, torch.nn.Module]:
    linears = linear_maps(model, scope.blocks(model))
    return {name: linear for name, linear in linears.items() if takes_lora(model.anatomy, name, linear)}


def _own_weights(model: Model, scope: Scope) -> list[torch.nn.Parameter]:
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


def _stand_in(weight: torch.nn.Parameter, tuned: bool, copied: bool) -> torch.nn.Parameter:
    if not weight.is_floating_point():
        return weight
    return torch.nn.Parameter(weight.detach().clone() if tuned and copied else weight.detach(), requires_grad=tuned)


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
