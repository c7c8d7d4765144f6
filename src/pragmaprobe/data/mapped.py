"""Arrays that lie on disk, and are in memory only a piece at a time."""

import math
import mmap
import os
import tempfile
from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from pragmaprobe.storage import cache_folder, writing

LARGEST_IN_MEMORY = 512 * 2**20
PIECE = 2**22
"""About how many numbers a step of a long calculation takes at once."""


def allocate(shape: tuple[int, ...]) -> np.ndarray:
    """In float32."""
    return np.empty(shape, dtype=np.float32) if math.prod(shape) * 4 <= LARGEST_IN_MEMORY else on_disk(shape)


def on_disk(shape: tuple[int, ...]) -> np.memmap:
    # The system's temporary folder may itself be memory. The file goes when the array does.
    folder = cache_folder()
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    with writing(folder), tempfile.TemporaryFile(dir=folder) as file:
        if hasattr(os, "posix_fallocate"):
            # Or else a full disk would kill the process at some later write, with no message.
            os.posix_fallocate(file.fileno(), 0, math.prod(shape) * 4)
        return np.memmap(file, dtype=np.float32, mode="w+", shape=shape)


def release(array: object) -> None:
    """Hand a mapped array's pages back to the system. Its values stay in the file."""
    while isinstance(array, np.ndarray):
        # A copy-on-write map would lose its changes.
        if isinstance(array.base, mmap.mmap) and getattr(array, "mode", "c") != "c" and hasattr(mmap, "MADV_DONTNEED"):
            array.base.madvise(mmap.MADV_DONTNEED)
        array = array.base


def pieces(count: int, width: int) -> Iterator[slice]:
    """Cut rows of this width into runs of about `PIECE` numbers."""
    step = max(PIECE // max(width, 1), 1)
    return (slice(start, start + step) for start in range(0, count, step))


def layer_of(states: Float[np.ndarray, "item layer width"], index: int) -> Float[np.ndarray, "item width"]:
    layer = np.empty(states.shape[::2], dtype=states.dtype)
    for rows in pieces(len(states), states[0].size // 8):
        layer[rows] = states[rows, index]
        release(states)
    return layer


def layers_of(states: Float[np.ndarray, "item layer width"]) -> Iterator[Float[np.ndarray, "item width"]]:
    return (layer_of(states, index) for index in range(states.shape[1]))
