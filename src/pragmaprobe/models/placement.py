"""Where a model's weights go, and in which form."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any, Literal

import torch
import transformers

from pragmaprobe.errors import PragmaprobeError, missing_extra
from pragmaprobe.models.anatomy import examine
from pragmaprobe.models.compact import can_be_compact, fetch_by_product, holding
from pragmaprobe.models.engine.widening import product_dtype
from pragmaprobe.processes import process_group

Quantization = Literal["8bit", "4bit"]
QUANTIZATIONS: tuple[Quantization, ...] = ("8bit", "4bit")
DeviceMap = str | dict[str, int | str]

# In 8 bits, bitsandbytes logs this for every linear map of every pass. The cast is part of the method.
logging.getLogger("bitsandbytes.autograd._functions").addFilter(lambda record: "will be cast" not in str(record.msg))


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype
    quantize: Quantization | None = None
    device_map: DeviceMap | None = None
    quantizer: Mapping[str, Any] = field(default_factory=dict)
    """Arguments of `BitsAndBytesConfig`, where an adapter's base had others than ours."""
    compact: bool = False
    """In float32, matrices stay in the dtype that they were published in."""
    offload: bool = False
    """The blocks' matrices stay in the host's memory. A quantised or spread model pays no heed to this."""

    def __post_init__(self) -> None:
        if self.quantize not in (None, *QUANTIZATIONS):
            raise PragmaprobeError(f"Unknown quantisation {self.quantize!r}; use 8bit or 4bit.")
        if self.device_map and process_group().size > 1:
            raise PragmaprobeError("--device-map spreads one process over the GPUs; run it without a launcher.")

    def options(self) -> dict[str, Any]:
        """For `from_pretrained`. The head is never quantised."""
        options: dict[str, Any] = {"dtype": self.dtype}
        if self.device_map or self.quantize:
            options["device_map"] = self.device_map or self.device
        if self.quantize:
            require_quantizer()
            arguments = {f"load_in_{self.quantize}": True, "bnb_4bit_quant_type": "nf4", **self.quantizer}
            options["quantization_config"] = transformers.BitsAndBytesConfig(
                **arguments, bnb_4bit_compute_dtype=self.dtype
            )
        return options

    def settle(self, network: transformers.PreTrainedModel, name: str) -> None:
        is_plain = not (self.device_map or self.quantize or getattr(network, "is_quantized", False))
        offloads = self.offload and is_plain and self.device.type != "cpu"
        lacks_kernels = self.compact and product_dtype(self.device, self.dtype) != self.dtype
        maps = []
        if (offloads or lacks_kernels) and can_be_compact(network.config):
            maps = fetch_by_product(network.get_submodule(examine(network).blocks))
        if not (self.device_map or self.quantize):
            with holding(dict.fromkeys(maps if offloads else ())):
                network.to(self.device)
        elif any(weight.is_meta for weight in network.parameters()):
            raise PragmaprobeError(
                f"{name} does not fit on these devices, and offloaded weights can be neither hashed nor tuned. "
                "Add --quantize, or GPUs."
            )
        for module in repacking_modules(network):
            module.support_avx512bf16_for_cpu = False


def require_quantizer() -> None:
    if not find_spec("bitsandbytes"):
        raise missing_extra("--quantize needs bitsandbytes", "quantize")


def repacking_modules(network: torch.nn.Module) -> list[Any]:
    """On some CPUs, bitsandbytes repacks 4-bit weights at first use, for a kernel that silently passes no gradient."""
    found: list[Any] = [module for module in network.modules() if getattr(module, "support_avx512bf16_for_cpu", False)]
    return [module for module in found if module.weight.device.type == "cpu"]
