"""Apply a peft adapter so that it gives peft's own numbers, or refuse it by name."""

import re
import warnings
from collections import Counter
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from transformers import PreTrainedModel

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.models.checkpoint import WRAPPERS
from pragmaprobe.models.compact import CompactLinear, LowRank, compact_maps, holding, is_compact, widen
from pragmaprobe.models.damage import explained
from pragmaprobe.models.devices import is_out_of_memory
from pragmaprobe.models.model import Model
from pragmaprobe.models.sources import ADAPTER_CONFIG, file_of
from pragmaprobe.models.trial import trial_logits

_MERGING_ERROR = 1e-4
"""As a share of the logits' length."""

_UNSERVED_METHODS = {
    "POLY": "needs a task's number with every text",
    "XLORA": "runs the model twice to choose its experts",
    "SHADOW": "runs a second network beside the model",
    "LILY": "chooses its experts from the whole batch, so that one text's numbers would depend on the others",
}
_UNSERVED_OPTIONS = {
    "is_prompt_learning": "adds virtual tokens",
    "alora_invocation_tokens": "acts only after its invocation tokens (aLoRA)",
    "sample_at_inference": "draws its weights anew for every pass",
}
_STARTED_FROM_DATA = ("corda", "astra", "lora_ga")
"""From such a folder peft fails or, for LoRA-GA, gives another model than the one that was trained."""


def require_served(name: str, config: Any) -> None:
    """The engine calls the network itself, on packed rows. Whatever peft does around that call would be lost."""
    method = config.peft_type.value
    reasons = [reason for option, reason in _UNSERVED_OPTIONS.items() if getattr(config, option, None)]
    if reason := _UNSERVED_METHODS.get(method, next(iter(reasons), None)):
        raise PragmaprobeError(
            f"{name} ({method}) {reason}, which is not supported; use an adapter that only changes weights."
        )


def _require_whole(name: str, config: Any) -> None:
    """Some adapters work in memory, and their folder lacks a part of them."""
    if getattr(config, "arrow_config", None):
        raise PragmaprobeError(
            f"{name} is an Arrow router, which peft cannot load from a folder. Build it from its experts with "
            "peft.create_arrow_model, and pass that model."
        )
    start = getattr(config, "init_lora_weights", None)
    # peft draws this approximation anew when it loads the folder, and so gives another model each time.
    if start in _STARTED_FROM_DATA or str(start).startswith("pissa_niter"):
        raise PragmaprobeError(
            f"{name} needs a change that {start} made to its base and did not save, which is not supported. "
            "Pass the loaded model, or save it with peft's path_initial_model_for_weight_conversion."
        )


@dataclass(frozen=True)
class Adapter:
    """A saved adapter, whose files are on this machine."""

    name: str
    config: Any
    weights: Path | None
    keys: list[str]

    @classmethod
    def read(cls, name: str, folder: Path) -> "Adapter":
        from peft import PeftConfig

        with explained(name, "adapter"):
            config = PeftConfig.from_pretrained(str(folder))
            require_served(f"The adapter {name}", config)
            weights = file_of(name, "adapter_model.safetensors") or file_of(name, "adapter_model.bin")
            keys = _keys(weights) if weights else []
        _require_whole(name, config)
        if config.task_type not in (None, "CAUSAL_LM", "SEQ_2_SEQ_LM"):
            raise PragmaprobeError(
                f"{name} is an adapter for the task {getattr(config.task_type, 'value', config.task_type)}, trained "
                "without the language-model head. Use one that was trained on AutoModelForCausalLM."
            )
        return cls(name, config, weights, keys)

    @property
    def base(self) -> str:
        if not self.config.base_model_name_or_path:
            raise PragmaprobeError(f"The {ADAPTER_CONFIG} of {self.name} names no base; write BASE+{self.name}.")
        return self.config.base_model_name_or_path + (f"@{self.config.revision}" if self.config.revision else "")

    @property
    def is_plain_lora(self) -> bool:
        """Whether it only adds a product of two factors to matrices in the blocks."""
        start = getattr(self.config, "init_lora_weights", None)
        in_blocks = all(re.search(r"\.\d+\..*lora_[AB]\.weight$", key) for key in self.keys)
        return self.config.peft_type.value == "LORA" and start in (True, False, "gaussian") and in_blocks

    def reshape(self, meta_model: PreTrainedModel) -> None:
        """Give a network without weights the depth that the adapter will give the real one."""
        if copies := getattr(self.config, "layer_replication", None):
            from peft.tuners.tuners_utils import replicate_layers

            with explained(self.name, "adapter"):
                replicate_layers(meta_model, copies)

    def lay_over(self, base: Model, tokens: int) -> Any:
        """Change the base's network in place, and give peft's model of it. `tokens` counts the adapter's vocabulary."""
        from peft import PeftModel

        if self.weights is None:
            raise PragmaprobeError(f"{self.name} has no adapter_model.safetensors; copy or download it again.")
        network, wrapped = base.network, any("_orig_mod." in key or ".module." in key for key in self.keys)
        # Some methods draw numbers as they load, and the same files must give the same model.
        with torch.random.fork_rng([]), explained(self.name, "adapter"):
            torch.default_generator.manual_seed(0)
            if tokens > network.get_input_embeddings().weight.shape[0]:
                if is_compact(network):
                    widen([network.get_input_embeddings().weight, network.get_output_embeddings().weight])
                network.resize_token_embeddings(tokens)
            try:
                with as_peft_expects(base, network):
                    return PeftModel.from_pretrained(
                        network,
                        str(self.weights.parent),
                        torch_device="cpu",
                        key_mapping={WRAPPERS: ""} if wrapped else None,
                        strict_adapter_check="error",
                    )
            except (RuntimeError, KeyError, ValueError) as error:
                if cause := _misfit(error):
                    raise PragmaprobeError(
                        f"The adapter {self.name} does not fit {base.name} as {type(network).__name__}: {cause}. It "
                        "was trained on another model or class. Name its base as BASE+ADAPTER, or merge it with peft "
                        "into the class that it was trained on, and save that."
                    ) from error
                raise


def as_peft_expects(base: Model, network: PreTrainedModel) -> AbstractContextManager[None]:
    """peft gives a LoRA the dtype and the device of its matrix. So it is shown stand-ins, which take no memory."""

    def stand_in(linear: CompactLinear) -> torch.Tensor:
        device = linear.home or (base.device if linear.weight.is_cpu else linear.weight.device)
        return torch.zeros((), dtype=base.weight_dtype, device=device).expand(linear.weight.shape)

    return holding({linear: stand_in(linear) for linear in compact_maps(network.get_submodule(base.anatomy.blocks))})


def merge(adapted: Any, model: Model) -> bool:
    """Add the adapter to the model's weights, and tell whether that kept its numbers. If not, the network is spoilt."""
    before = trial_logits(model)
    try:
        _untie(model.network)
        with warnings.catch_warnings(action="ignore"):
            if compact_maps(model.network):
                _keep_as_factors(adapted)
            else:
                adapted.merge_and_unload()
        after = trial_logits(model)
    except (AttributeError, NotImplementedError, RuntimeError, TypeError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        return False
    return bool((after - before).norm() <= _MERGING_ERROR * before.norm())


def _keep_as_factors(adapted: Any) -> None:
    from peft.tuners.lora import LoraLayer

    for layer in [module for module in adapted.modules() if isinstance(module, LoraLayer)]:
        [name], linear = layer.active_adapters, layer.get_base_layer()
        if isinstance(linear, CompactLinear):
            down, up = (factor[name].weight.detach() for factor in (layer.lora_A, layer.lora_B))
            linear.update = LowRank(down, up, layer.scaling[name])
        else:
            layer.merge()
    adapted.unload()


def _untie(network: PreTrainedModel) -> None:
    """An adapter on the head leaves a tied embedding as it is, and so must merging it."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    owners = [module for module in network.modules() if module._parameters.get("weight") is not None]
    uses = Counter(module.weight.data_ptr() for module in owners)
    ends = {module.weight.data_ptr() for module in owners if isinstance(module, torch.nn.Embedding)}
    for module in network.modules():
        if isinstance(module, BaseTunerLayer):
            layer = module.get_base_layer()
            if layer in owners and uses[place := layer.weight.data_ptr()] > 1:
                layer.weight = torch.nn.Parameter(layer.weight.detach().clone(), requires_grad=False)
                if place in ends:
                    network.config.tie_word_embeddings = False


def _keys(weights: Path) -> list[str]:
    if weights.suffix == ".bin":
        return list(torch.load(weights, map_location="meta", weights_only=True))
    with safe_open(weights, "pt") as file:
        return list(file.keys())


def _misfit(error: Exception) -> str | None:
    text = str(error)
    if found := re.search(r"unexpected adapter keys: \['(?:base_model\.model\.)?([^']+)", text):
        return f"the model has no place for its {found[1]}"
    if found := re.search(r"missing adapter keys: \['(?:base_model\.model\.)?([^']+)", text):
        return f"it lacks {found[1]}"
    if found := re.search(r"size mismatch for (?:base_model\.model\.)?([^:]+)", text):
        return f"its {found[1]} has another shape"
    if isinstance(error, KeyError):
        return f"it lacks {error.args[0]}"
    return first_line(error) if "not found in the base model" in text else None
