"""Hash a model's contents: its weights, configuration, adapters and tokenizer."""

from collections.abc import Iterable, Iterator

import torch
import transformers
import xxhash

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models import trained_on
from pragmaprobe.models.engine.onednn import uses_onednn
from pragmaprobe.models.model import Model
from pragmaprobe.storage import digest

_INCIDENTAL = ("_name_or_path", "transformers_version", "architectures", "use_cache", trained_on.ENTRY)
_SAMPLE_TEXT = " It's  COLD in here,\n\tisn’t it? Ça va. 请关窗。 12345 ① 🙂 "  # noqa: RUF001
_SAMPLED_TOKENS = 2000

Tensors = Iterable[tuple[str, torch.Tensor]]


def require_weights(model: Model) -> None:
    if model.tracer and model.tracer.remote:
        raise PragmaprobeError("A remote model serves capture, score and steering; this needs its weights here.")


def weights_hash(model: Model) -> str:
    require_weights(model)
    return network_hash(model.network)


def network_hash(network: torch.nn.Module) -> str:
    """Hash the weights in memory. A hash of their files would miss an edit made after loading."""
    # A quantised weight's scales are neither parameters nor buffers.
    weights = network.state_dict().items() if getattr(network, "is_quantized", False) else network.named_parameters()
    return tensors_hash([*weights, *buffers(network)])


def tensors_hash(tensors: Tensors) -> str:
    hasher = xxhash.xxh3_128()
    for name, tensor in tensors:
        hasher.update(f"{name} {tensor.dtype} {tuple(tensor.shape)}".encode())
        hasher.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def buffers(network: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    """A pass can make two buffers of a rotary embedding one tensor, which `named_buffers` would then list once."""
    seen: set[int] = set()
    for prefix, module in network.named_modules():
        own = list(module.named_buffers(prefix, recurse=False, remove_duplicate=False))
        yield from ((name, buffer) for name, buffer in own if id(buffer) not in seen)
        seen.update(id(buffer) for _, buffer in own)


def config_hash(model: Model) -> str:
    return digest(essentials(model.network.config))


def essentials(config: transformers.PretrainedConfig) -> dict[str, object]:
    return {key: value for key, value in config.to_diff_dict().items() if key not in _INCIDENTAL}


def adapters_hash(model: Model) -> str | None:
    """Which of the adapters in its weights are switched on, and how strongly."""
    state = [
        (name, module.active_adapters, module.disable_adapters, getattr(module, "scaling", None))
        for name, module in model.network.named_modules()
        if hasattr(module, "adapter_layer_names")
    ]
    return digest(state) if state else None


def tokenizer_hash(tokenizer: transformers.PreTrainedTokenizerBase) -> str:
    """Its vocabulary, and what it does with a sample of it. Its file would change with the library's version."""
    sample = list(range(0, len(tokenizer), max(len(tokenizer) // _SAMPLED_TOKENS, 1)))
    text = tokenizer.decode(sample, skip_special_tokens=True)
    ids = tokenizer([_SAMPLE_TEXT, text], verbose=False).input_ids
    return digest([tokenizer.get_vocab(), tokenizer.bos_token_id, text, ids])


def rounding(device: torch.device) -> dict[str, object]:
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else device.type,
        "onednn": uses_onednn(device),
        "threads": torch.get_num_threads(),
        "libraries": (torch.__version__, transformers.__version__),
    }
