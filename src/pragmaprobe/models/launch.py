"""Join the other processes that `accelerate launch` or `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import Any

import torch

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.devices import pick_device
from pragmaprobe.processes import ProcessGroup, has_joined, joined, process_group

LONGEST_WAIT = timedelta(days=7)
"""The others wait while the first process generates, or asks an endpoint."""


@contextmanager
def across_processes(device: str = "auto") -> Iterator[None]:
    """Split `capture` and `score` among the launched processes, which must all pass the same inputs.

    Each gets the whole result. With one process this does nothing.
    """
    several = int(os.environ.get("WORLD_SIZE", 1)) > 1
    with joined(_launched(pick_device(device).type) if several and not has_joined() else process_group()):
        yield


def asks_for_fsdp() -> bool:
    return os.environ.get("ACCELERATE_USE_FSDP", "").lower() in ("true", "1")


@cache
def _launched(device: str) -> ProcessGroup:
    from accelerate import PartialState

    state = PartialState(cpu=device == "cpu")
    if state.num_processes == 1:
        raise PragmaprobeError(f"Several processes cannot work together on {device}; use --device cuda or cpu.")
    # Results travel apart from the gradients: a GPU's channel would give up on a long wait.
    group = torch.distributed.new_group(backend="gloo", timeout=LONGEST_WAIT)

    def gather(value: Any) -> list[Any]:
        values: list[Any] = [None] * state.num_processes
        torch.distributed.all_gather_object(values, value, group)
        return values

    return ProcessGroup(state.process_index, state.num_processes, gather)
