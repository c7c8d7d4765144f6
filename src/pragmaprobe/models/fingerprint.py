"""Identify a model by its content."""

from itertools import chain

import torch
import transformers
import xxhash

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.model import Model
from pragmaprobe.models.products import uses_onednn
from pragmaprobe.storage import digest

_INCIDENTAL = ("_name_or_path", "transformers_version", "architectures", "use_cache")


def weights_hash(model: Model) -> str:
    if model.tracer and model.tracer.remote:
        raise PragmaprobeError("A remote model serves capture, score and steering; this needs its weights here.")
    return network_hash(model.network)


def network_hash(network: torch.nn.Module) -> str:
    """Hash the weights in memory. A hash of their files would miss an edit made after loading."""
    hasher = xxhash.xxh3_128()
    # A quantised weight's scales are neither parameters nor buffers.
    scales = network.state_dict().items() if getattr(network, "is_quantized", False) else ()
    for name, tensor in chain(scales or network.named_parameters(), network.named_buffers()):
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def config_hash(model: Model) -> str:
    config = model.network.config.to_diff_dict()
    return digest({key: value for key, value in config.items() if key not in _INCIDENTAL})


def fingerprint(model: Model) -> str:
    """Hash all that turns ids into numbers, down to what only changes their rounding."""
    adapters = [
        (name, module.active_adapters, module.disable_adapters, getattr(module, "scaling", None))
        for name, module in model.network.named_modules()
        if hasattr(module, "adapter_layer_names")
    ]
    return digest(
        {
            "weights": weights_hash(model),
            "config": config_hash(model),
            "attention": model.network.config._attn_implementation,
            "adapters": adapters,
            "dtype": model.dtype,
            **rounding(model.device),
        }
    )


def rounding(device: torch.device) -> dict[str, object]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "onednn": uses_onednn(device),
        "threads": torch.get_num_threads(),
        "libraries": (torch.__version__, transformers.__version__),
    }
