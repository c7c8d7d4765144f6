"""The dtypes that a checkpoint's weights were saved in."""

import json
import math
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors import safe_open
from transformers import PretrainedConfig, PreTrainedModel

from pragmaprobe.models.compact import NARROW, CompactEmbedding, CompactLinear, widen
from pragmaprobe.models.sources import file_of, is_folder, split_revision

_NARROW = {"BF16": torch.bfloat16, "F16": torch.float16}
_BITSANDBYTES = {"quant_method": "bitsandbytes"}


@dataclass(frozen=True)
class Published:
    dtype: torch.dtype
    """Of most of the narrow matrices."""
    others: dict[str, Path]
    """The matrices in another dtype, such as tuned ones, each with its file."""

    @classmethod
    def read(cls, name: str, config: PretrainedConfig, *, fetch: bool) -> "Published | None":
        """None if nothing is narrow. Without `fetch`, a model whose weights are not here is taken at its word."""
        # Other quantisers' matrices mean nothing without their scales, and may be unpacked as they are loaded.
        if (getattr(config, "quantization_config", None) or _BITSANDBYTES).get("quant_method") != "bitsandbytes":
            return None
        files = _files(name) if fetch or is_folder(split_revision(name)[0]) else []
        if not files:
            return cls(config.dtype, {}) if not fetch and config.dtype in NARROW else None
        kinds: dict[str, tuple[str, Path]] = {}
        sizes: Counter[str] = Counter()
        for path in files:
            with safe_open(path, "pt") as file:
                for key in file.offset_keys():
                    stored = file.get_slice(key)
                    if len(stored.get_shape()) == 2 and key.endswith(".weight"):
                        kinds[key] = stored.get_dtype(), path
                        sizes[stored.get_dtype()] += math.prod(stored.get_shape())
        narrow = max(_NARROW, key=sizes.__getitem__)
        if not sizes[narrow]:
            return None
        return cls(_NARROW[narrow], {key: path for key, (kind, path) in kinds.items() if kind != narrow})

    def restore_others(self, network: PreTrainedModel) -> bool:
        """Undo the rounding of the other matrices. False if the network knows one of them by another name."""
        modules = dict(network.named_modules())
        owners = {key: modules.get(key.removesuffix(".weight")) for key in self.others}
        for key, module in owners.items():
            if not isinstance(module, torch.nn.Module):
                return False
            if type(module) in (CompactLinear, CompactEmbedding, torch.nn.Linear, torch.nn.Embedding):
                widen([weight := module.get_parameter("weight")])
                if not weight.is_meta:
                    with safe_open(self.others[key], "pt") as file:
                        weight.data.copy_(file.get_tensor(key))
        return True


def _files(name: str) -> list[Path]:
    """Empty unless all the weights are there, as safetensors."""
    if single := file_of(name, "model.safetensors"):
        return [single]
    index = file_of(name, "model.safetensors.index.json")
    shards = sorted(set(json.loads(index.read_bytes())["weight_map"].values())) if index else []
    files = [path for shard in shards if (path := file_of(name, shard))]
    return files if len(files) == len(shards) else []
