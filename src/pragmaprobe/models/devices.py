"""Choose where a model runs, and in which dtype."""

import ctypes
import os
import platform

import psutil
import torch

from pragmaprobe.errors import PragmaprobeError

_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


def pick_device(name: str) -> torch.device:
    present = present_devices()
    if name.partition(":")[0] not in [*present, "auto", "meta"]:
        raise PragmaprobeError(f"The device {name!r} is not available here; use {' or '.join(present)}.")
    return planned_device(name)


def planned_device(name: str) -> torch.device:
    """A dry run can plan for a device that this machine lacks."""
    return torch.device(present_devices()[0] if name == "auto" else name)


def present_devices() -> list[str]:
    """The fastest comes first."""
    available = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    return [kind for kind, there in available.items() if there]


def device_memory(device: torch.device, *, spread: bool = False) -> float | None:
    """In bytes, or None if the device is not here. A model that is `spread` has all the GPUs."""
    if device.type == "cpu":
        return psutil.virtual_memory().total / int(os.environ.get("LOCAL_WORLD_SIZE", 1))
    if device.type == "cuda" and torch.cuda.is_available():
        cards = range(torch.cuda.device_count()) if spread else [device]
        return sum(torch.cuda.get_device_properties(card).total_memory for card in cards)
    return torch.mps.recommended_max_memory() if device.type == "mps" and torch.backends.mps.is_available() else None


def is_out_of_memory(error: BaseException) -> bool:
    """MPS has no class of its own for it."""
    on_mps = isinstance(error, RuntimeError) and "MPS backend out of memory" in str(error)
    return on_mps or isinstance(error, torch.OutOfMemoryError)


def release_memory() -> None:
    """Hand back what torch has cached on the device, and what the C library has."""
    trim_heap()
    torch.cuda.empty_cache()
    if torch.backends.mps.is_available():
        torch.mps.empty_cache()


def pick_dtype(name: str | torch.dtype, device: torch.device) -> torch.dtype:
    if isinstance(name, torch.dtype):
        return name
    if name == "auto":
        # A card that is only planned for is taken to be a recent one.
        is_old = torch.cuda.is_available() and not torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if device.type == "cuda" and not is_old else torch.float32
    if name not in _DTYPES:
        raise PragmaprobeError(f"Unknown dtype {name!r}; use auto, {', '.join(_DTYPES)}.")
    return _DTYPES[name]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def trim_heap() -> None:
    """Hand freed memory back to the system. glibc cannot reuse a tensor's hole for another of the same size."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
