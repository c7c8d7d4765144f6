"""An image as one network takes it, and the inputs that show a batch of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import torch
from transformers.modeling_outputs import BaseModelOutputWithPooling

from pragmaprobe.models.model import Model

FEATURES = "features"
"""The encoder's output, among an image input's arrays. Where that is a list, its parts are `features.0` and so on."""
PER_TOKEN = "tokens."
"""Marks an array with a column for each token of the prompt, such as the tokens' types."""


@dataclass(frozen=True)
class ImageInput:
    key: str
    """A hash of the image and of how it was prepared."""
    encoded: bool
    """Whether it holds the encoder's output. Pixels can differ in shape, so no batch has two images' pixels."""
    load: Callable[[], dict[str, np.ndarray]] = field(compare=False, repr=False)


def as_input(model: Model, values: np.ndarray) -> torch.Tensor:
    return torch.tensor(values, dtype=model.weight_dtype if values.dtype.kind == "f" else None, device=model.device)


def showing(model: Model, image_inputs: Sequence[ImageInput | None], columns: int) -> dict[str, Any]:
    """What the network needs beside the ids, in which these images occur in turn, in rows of this width."""
    loaded = {image_input: image_input.load() for image_input in set(image_inputs) if image_input}
    rows = [loaded[image_input] for image_input in image_inputs if image_input]

    tensor = partial(as_input, model)

    def widened(values: np.ndarray) -> np.ndarray:
        """A reply's tokens are of the same type as the prompt's last."""
        return values[:, np.minimum(np.arange(columns), values.shape[1] - 1)]

    inputs: dict[str, Any] = {
        name.removeprefix(PER_TOKEN): torch.cat(
            [tensor(widened(row[name]) if name.startswith(PER_TOKEN) else row[name]) for row in rows]
        )
        for name in (rows[0] if rows else ())
        if not name.startswith(f"{FEATURES}.")
    }
    parts = [tensor(row[name]) for row in rows for index in range(len(row)) if (name := f"{FEATURES}.{index}") in row]
    if (features := inputs.pop(FEATURES, parts or None)) is not None:
        inputs["mm_encoder_outputs"] = {"image": BaseModelOutputWithPooling(pooler_output=features)}
    return inputs
