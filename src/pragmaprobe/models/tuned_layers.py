"""The folders that tuning writes. One kind holds only the tuned layers, and names the base that has the rest."""

from pathlib import Path

import safetensors.torch
from pydantic import BaseModel

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.model import Model
from pragmaprobe.models.sources import split_base

FORMAT = 1
FACTS, WEIGHTS = "tuned_layers.json", "tuned_layers.safetensors"
EXACT = "keep_float32.txt"
"""Marks a folder whose update a narrower dtype could round away."""


class _Versioned(BaseModel):
    format_version: int = FORMAT


class TunedLayers(_Versioned):
    base: str
    """As `load_model` takes it."""
    base_weights_hash: str
    """In float32."""


def needs_float32(name: str) -> bool:
    """Only a folder is looked at, as the name may be an endpoint's."""
    return (Path(split_base(name)[1]).expanduser() / EXACT).is_file()


def read_facts(folder: Path) -> TunedLayers:
    content = (folder / FACTS).read_bytes()
    if (version := _Versioned.model_validate_json(content).format_version) != FORMAT:
        raise PragmaprobeError(f"{folder} is in tuned-layers format {version}; upgrade pragmaprobe.")
    return TunedLayers.model_validate_json(content)


def read_keys(folder: Path) -> list[str]:
    with safetensors.safe_open(folder / WEIGHTS, "pt") as file:
        return list(file.keys())


def overlay(base: Model, folder: Path) -> None:
    weights = safetensors.torch.load_file(folder / WEIGHTS)
    if unknown := base.network.load_state_dict(weights, strict=False).unexpected_keys:
        raise PragmaprobeError(f"{folder} holds {unknown[0]}, which {base.name} lacks; check `base` in {FACTS}.")
