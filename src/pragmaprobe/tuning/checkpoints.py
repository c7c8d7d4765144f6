"""A training run's state in one file, from which it resumes to the same weights.

The trainer's own checkpoints hold the frozen weights too, pickle the optimizer, and are not written atomically.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch.distributed.tensor import DTensor, distribute_tensor

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.processes import on_first, process_group
from pragmaprobe.storage import replacing
from pragmaprobe.tuning.arms import Weights

FORMAT = "1"
Curve = list[dict[str, Any]]


@dataclass(frozen=True)
class Checkpoint:
    """With several machines, all must see the file."""

    path: Path

    def curve(self) -> Curve:
        """A row for each finished step; none if nothing is saved."""
        if not on_first(self.path.exists)():
            return []
        try:
            with safe_open(self.path, "pt") as file:
                facts = file.metadata()
        except SafetensorError as error:
            raise PragmaprobeError(f"{self.path} is damaged; delete it to train from the start.") from error
        if facts["format"] != FORMAT:
            raise PragmaprobeError(f"{self.path} is in checkpoint format {facts['format']}; upgrade pragmaprobe.")
        return list(json.loads(facts["curve"]))

    def weights(self) -> Weights:
        with safe_open(self.path, "pt") as file:
            return {name: file.get_tensor(name).clone() for name in file.offset_keys() if "/" not in name}

    def restore(self, optimizer: torch.optim.Optimizer, weights: Mapping[str, torch.nn.Parameter]) -> None:
        with safe_open(self.path, "pt") as file:
            for key in (key for key in file.offset_keys() if "/" in key):
                name, kind = key.split("/")
                weight, state = weights[name], file.get_tensor(key).to(weights[name].device, copy=True)
                if isinstance(weight, DTensor) and state.ndim:
                    state = distribute_tensor(state, weight.device_mesh, weight.placements)
                optimizer.state[weight][kind] = state

    def save(self, optimizer: torch.optim.Optimizer, weights: Mapping[str, torch.nn.Parameter], curve: Curve) -> None:
        states = {
            f"{name}/{kind}": state
            for name, weight in weights.items()
            for kind, state in optimizer.state[weight].items()
        }
        kept = {}
        for key, tensor in {**weights, **states}.items():
            gathered = whole(tensor)
            if process_group().rank == 0:
                kept[key] = gathered.cpu()
        on_first(save_tensors)(self.path, kept, {"format": FORMAT, "curve": json.dumps(curve)})

    @on_first
    def remove(self) -> None:
        self.path.unlink(missing_ok=True)


def whole(tensor: torch.Tensor) -> torch.Tensor:
    """Under FSDP each process holds a shard, and all must make this call."""
    return tensor.detach().full_tensor() if isinstance(tensor, DTensor) else tensor.detach()  # type: ignore[attr-defined]


def save_tensors(path: Path, tensors: Weights, facts: dict[str, str] | None = None) -> None:
    with replacing(path) as partial:
        try:
            safetensors.torch.save_file({name: each.contiguous() for name, each in tensors.items()}, partial, facts)
        except SafetensorError as error:
            raise OSError(f"Cannot write {path} ({first_line(error)}); make room, and run the same command.") from error
