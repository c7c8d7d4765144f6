"""Tell differences between states from the rounding of the arithmetic that made them."""

import numpy as np
from jaxtyping import Bool, Float

FLOAT32 = 2e-5
"""Of a state's size. One float32 model, run in two batches, differs from itself by about a thirtieth of this."""
_NARROW = ((16, 2**-6), (13, 2**-9))
"""For bfloat16 and float16: the bits of a float32 that they leave empty, and two of their steps."""


def varying(layer: Float[np.ndarray, "item width"]) -> Bool[np.ndarray, "width"]:
    """The dimensions that differ between rows by more than rounding."""
    low, high = layer.min(0), layer.max(0)
    return high - low > _rounding(low, high)


def agree(first: Float[np.ndarray, "item width"], second: Float[np.ndarray, "item width"]) -> bool:
    """Whether two models' states for the same rows differ by no more than rounding."""
    return bool(np.all(np.abs(first - second).max(0) <= _rounding(first.min(0), first.max(0))))


def _rounding(low: Float[np.ndarray, "width"], high: Float[np.ndarray, "width"]) -> Float[np.ndarray, "width"]:
    """A dimension near zero is a sum of terms of the layer's usual size, and has their rounding."""
    sizes, bits = np.maximum(-low, high), np.array([low, high], dtype=np.float32).view(np.uint32)
    whole_numbers = np.array_equal(sizes, np.rint(sizes))
    narrow = [share for empty, share in _NARROW if not whole_numbers and not np.any(bits % 2**empty)]
    return max([FLOAT32, *narrow]) * np.maximum(sizes, sizes.mean())
