"""The base that an adapter or a set of tuned layers was tuned on, recorded so that it is known again in any dtype."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from pydantic import BaseModel, ValidationError
from transformers import PretrainedConfig

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.checkpoint import read_weights
from pragmaprobe.models.devices import dtype_name
from pragmaprobe.models.fingerprint import buffers, essentials, tensors_hash
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import QUANTIZATIONS, Quantization
from pragmaprobe.models.sources import file_of
from pragmaprobe.models.structure import releases, structure
from pragmaprobe.models.trial import sample_of, samples_agree, tolerance, trial_logits
from pragmaprobe.storage import digest

FORMAT = 1
FILE = "tuned_from.json"
_DTYPES = (torch.bfloat16, torch.float16, torch.float32)
_QUANTIZER = ("bnb_4bit_quant_type", "bnb_4bit_use_double_quant", "llm_int8_threshold", "llm_int8_skip_modules")
_SET_BY_LOADING = ("dtype", "token_id", "drop", "quantization")


class RecordedBase(BaseModel):
    format_version: int = FORMAT
    quantize: Quantization | None = None
    quantizer: dict[str, Any] = {}
    """Further arguments of `BitsAndBytesConfig`."""
    weights: dict[str, str] = {}
    """For each dtype, the hash of the weights before any quantisation, rounded to that dtype."""
    structure_hash: str | None = None
    releases: str | None = None
    output: str | None = None
    float32_hash: str | None = None
    """All that version 0.1.0 recorded: `weights_hash`, in float32."""

    def require(self, base: Model, tuned: str) -> None:
        if cause := self._difference(base):
            raise PragmaprobeError(
                f"{base.name} is no longer the model that {tuned} was tuned from: {cause}. It was overwritten since, "
                f"or had been edited in memory. Restore it, or name a saved copy of that model as BASE+{tuned}."
            )

    def _difference(self, base: Model) -> str | None:
        if self.float32_hash:
            return None if self.float32_hash in _float32_hashes(base) else "its weights differ"
        if not self.weights:
            return None
        # A base that was held in a narrower dtype than its checkpoint's is still that checkpoint.
        held = next(each for each in _DTYPES if self.weights[dtype_name(each)] == self.weights["float32"])
        weights, here = _weights(base), base.dtype if base.dtype in _DTYPES else torch.float32
        if not any(_hash_in(weights, each) == self.weights[dtype_name(each)] for each in dict.fromkeys((here, held))):
            return "its weights differ"
        if _quantization(base)[0] != self.quantize:
            return None
        if self.releases == releases() and self.structure_hash != _structure_hash(base):
            return "its configuration or its code differs"
        within = tolerance(here, held, quantized=base.quantized)
        if self.output and not samples_agree(self.output, sample_of(trial_logits(base)), within):
            return "it gives other numbers on a fixed input"
        return None


def record_base(folder: Path, base: Model) -> None:
    weights, (quantize, quantizer) = _weights(base), _quantization(base)
    record = RecordedBase(
        quantize=quantize,
        quantizer=quantizer,
        weights={dtype_name(each): _hash_in(weights, each) for each in _DTYPES},
        structure_hash=_structure_hash(base),
        releases=releases(),
        output=sample_of(trial_logits(replace(base, autocast=None))),
    )
    (folder / FILE).write_text(record.model_dump_json(indent=2, exclude={"float32_hash"}) + "\n", encoding="utf-8")


def read_base(name: str, float32_hash: str | None = None) -> RecordedBase:
    """Of somebody else's adapter nothing is known. `float32_hash` is what a set of tuned layers says of its base."""
    if (path := file_of(name, FILE)) is None:
        return RecordedBase(float32_hash=float32_hash) if float32_hash else _from_card(name)
    try:
        content = json.loads(path.read_bytes())
        if (version := content["format_version"]) != FORMAT:
            raise PragmaprobeError(f"{path} is in format {version}; upgrade pragmaprobe.")
        return RecordedBase.model_validate(content)
    except (json.JSONDecodeError, UnicodeError, ValidationError, KeyError, TypeError) as error:
        raise PragmaprobeError(f"{path} is damaged, and says which base the model needs; restore it.") from error


def _from_card(name: str) -> RecordedBase:
    """Version 0.1.0 described an adapter's base in its model card alone."""
    card = file_of(name, "README.md")
    found = card and re.search(rb"(?s)Made with pragmaprobe\..*?```json\s(.*?)\n```", card.read_bytes())
    try:
        base = json.loads(found[1])["base"] if found else {}
    except (ValueError, KeyError):
        base = {}
    if "quantized" in base:
        return RecordedBase(quantize=base["quantized"] if base["quantized"] in ("4bit", "8bit") else None)
    return RecordedBase(float32_hash=base.get("weights_hash"))


def _quantization(model: Model) -> tuple[Quantization | None, dict[str, Any]]:
    config = getattr(model.network.config, "quantization_config", None) if model.quantized else None
    for kind in QUANTIZATIONS:
        if getattr(config, f"load_in_{kind}", False):
            return kind, {name: getattr(config, name) for name in _QUANTIZER}
    return None, {}


def _structure_hash(model: Model) -> str:
    config = essentials(model.network.config.get_text_config())
    settings = {
        key: value
        for key, value in config.items()
        if not isinstance(value, bool) and not any(word in key for word in _SET_BY_LOADING)
    }
    return digest([settings, structure(model.network).hash])


def _weights(model: Model) -> dict[str, torch.Tensor]:
    """Quantising rounds differently on each device, so the weights that it took are read from the checkpoint."""
    network = model.network
    if not model.quantized or _is_stored_quantized(model):
        return {name: each for name, each in network.state_dict().items() if isinstance(each, torch.Tensor)}
    own = {name: each for name, each in network.named_parameters() if type(each) is torch.nn.Parameter}
    return {name: own.get(name, each) for name, each in _as_stored(model).state_dict().items()}


def _is_stored_quantized(model: Model) -> bool:
    config, _ = PretrainedConfig.get_config_dict(model.network.name_or_path, revision=model.revision)
    return "quantization_config" in config


def _as_stored(model: Model) -> torch.nn.Module:
    """On the CPU and in the checkpoint's own dtype, which maps its files and copies next to nothing."""
    name = model.network.name_or_path + (f"@{model.revision}" if model.revision else "")
    return read_weights(type(model.network), name, False, dtype="auto")


def _hash_in(weights: dict[str, torch.Tensor], dtype: torch.dtype) -> str:
    return tensors_hash(weights.items(), partial(_widened, through=dtype))


def _float32_hashes(base: Model) -> Iterator[str]:
    """As it is, and as it would be had it been loaded in a narrower dtype and widened for tuning."""
    network = base.network if base.dtype == torch.float32 and not base.quantized else _as_stored(base)
    for dtype in reversed(_DTYPES):
        weights = ((name, _widened(each, dtype)) for name, each in network.named_parameters())
        others = ((name, _widened(each, torch.float32)) for name, each in buffers(network))
        yield tensors_hash(pair for tensors in (weights, others) for pair in tensors)


def _widened(tensor: torch.Tensor, through: torch.dtype) -> torch.Tensor:
    return tensor.detach().to(through).float() if tensor.is_floating_point() else tensor
