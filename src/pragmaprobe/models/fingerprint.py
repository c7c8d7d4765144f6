"""Hash a model's contents: its weights, configuration, adapters and tokenizer."""

from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain

import numpy as np
import torch
import transformers
import xxhash

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models import trained_on
from pragmaprobe.models.compact import NARROW, CompactLinear, compact_maps, is_compact, merged_parameters
from pragmaprobe.models.engine.onednn import uses_onednn
from pragmaprobe.models.model import Model
from pragmaprobe.storage import digest

_INCIDENTAL = ("_name_or_path", "transformers_version", "architectures", "use_cache", trained_on.ENTRY)
_SAMPLE_TEXT = " It's  COLD in here,\n\tisn’t it? Ça va. 请关窗。 12345 ① 🙂 "  # noqa: RUF001
_SAMPLED_TOKENS = 2000
_HASHED_AT_ONCE = 2**20
_SUMMED, _SUMS_AT_ONCE = 4096, 1024
_HASHES: dict[tuple[bool, str], str] = {}
"""By checksum."""

Tensors = Iterable[tuple[str, torch.Tensor]]


def require_weights(model: Model) -> None:
    if model.tracer and model.tracer.remote:
        raise PragmaprobeError("A remote model serves capture, score and steering; this needs its weights here.")


def weights_hash(model: Model) -> str:
    require_weights(model)
    return network_hash(model.network)


def network_hash(network: torch.nn.Module) -> str:
    """Hash the weights in memory. A hash of their files would miss an edit made after loading.

    A compact network has the hash of the float32 one. Widening its matrices, or fetching them from a GPU, takes long,
    so that is done only when a checksum of every stored byte has changed.
    """
    # A quantised weight's scales are neither parameters nor buffers.
    state = list(network.state_dict().items()) if getattr(network, "is_quantized", False) else []
    stored = [*(state or network.named_parameters()), *buffers(network)]
    has_maps = bool(compact_maps(network))
    if not (is_compact(network) or has_maps) and all(tensor.is_cpu for _, tensor in stored):
        return tensors_hash(stored)
    updates = [(name, module.update) for name, module in network.named_modules() if isinstance(module, CompactLinear)]
    factors = [(f"{name} {own.scale}", each) for name, own in updates if own for each in (own.down, own.up)]
    # A plain float32 network can have compact maps on loan, in a graft.
    widens = is_compact(network) or (has_maps and network.dtype == torch.float32)
    if (key := (widens, checksum([*stored, *factors]))) not in _HASHES:
        tensors = chain(state or merged_parameters(network), buffers(network))
        _HASHES[key] = tensors_hash(tensors, _narrow_to_float32 if widens else torch.Tensor.detach)
    return _HASHES[key]


def tensors_hash(tensors: Tensors, convert: Callable[[torch.Tensor], torch.Tensor] = torch.Tensor.detach) -> str:
    """The hash of the tensors after `convert`, which is given a small piece at a time."""
    hasher = xxhash.xxh3_128()
    for name, tensor in tensors:
        values = tensor.detach().cpu().contiguous().view(-1)
        hasher.update(f"{name} {convert(values[:0]).dtype} {tuple(tensor.shape)}".encode())
        for piece in values.split(_HASHED_AT_ONCE):
            hasher.update(convert(piece).view(torch.uint8).numpy().data)
    return hasher.hexdigest()


def checksum(tensors: Tensors) -> str:
    """It reads every byte where it lies. From a GPU, only a sum for each 16 kB comes to the host."""
    return tensors_hash(
        (f"{name} {each.dtype} {tuple(each.shape)}", each if each.is_cpu else weighted_sums(each))
        for name, each in tensors
    )


def weighted_sums(tensor: torch.Tensor) -> torch.Tensor:
    """Exact integer sums, in which each place has a random weight, so that an exchange of values shows too."""
    data, size = tensor.detach().contiguous().view(-1).view(torch.uint8), 4 * _SUMMED
    if len(data) % size or data.storage_offset() % 4:
        data = torch.cat([data, data.new_zeros(-len(data) % size)])
    rows, weights = data.view(torch.int32).view(-1, _SUMMED), _place_weights(tensor.device)
    return torch.cat([(piece * weights).sum(1) for piece in rows.split(_SUMS_AT_ONCE)])


@cache
def _place_weights(device: torch.device) -> torch.Tensor:
    return torch.as_tensor(np.random.default_rng(0).integers(2**62, size=_SUMMED) | 1, device=device)


def _narrow_to_float32(values: torch.Tensor) -> torch.Tensor:
    return values.float() if values.dtype in NARROW else values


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
