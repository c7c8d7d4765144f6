"""The line from one level's centroid to the other's, at each layer."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Float
from safetensors import SafetensorError, safe_open

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.interventions.examples import Contrast, Data, Examples
from pragmaprobe.interventions.origin import Origin
from pragmaprobe.models.capture import every_layer
from pragmaprobe.models.engine import engine
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.progress import Advance, Progress, ignore
from pragmaprobe.storage import write_atomically

FORMAT_VERSION = 1
_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False)
class Direction:
    """That a factor has a direction does not show that the model uses it."""

    vectors: Float[np.ndarray, "layer width"] = field(repr=False)
    """Of unit length, from layer 0. A vector is zero where the two centroids differ only by rounding."""
    spreads: Float[np.ndarray, "layer"] = field(repr=False)
    """The root mean square distance of the training prompts' states from their mean."""
    factor: str
    levels: tuple[str, ...]
    """It points from the first to the second."""
    origin: Origin
    centres: Float[np.ndarray, "layer width"] | None = field(default=None, repr=False)
    """The mean of those states. None in what version 0.1.0 saved."""
    further: Float[np.ndarray, "layer further width"] | None = field(default=None, repr=False)
    """For a subspace of several dimensions, the rest of its orthonormal basis."""

    def subspace(self, layer: int) -> Float[np.ndarray, "rank width"]:
        """The vector at this layer, and then any further dimensions."""
        if not self.vectors[layer : layer + 1].any():
            raise PragmaprobeError(f"{self.origin.model} had no {self.factor} direction at layer {layer}.")
        return np.vstack([self.vectors[layer], *([] if self.further is None else self.further[layer])])

    def save(self, path: Path | str) -> None:
        write_atomically(Path(path).expanduser(), self.as_bytes())

    def as_bytes(self) -> bytes:
        facts = {"factor": self.factor, "levels": self.levels, "origin": asdict(self.origin)}
        metadata = {"pragmaprobe_direction": json.dumps({"format_version": FORMAT_VERSION, **facts})}
        arrays = {name: np.ascontiguousarray(own) for name, own in vars(self).items() if isinstance(own, np.ndarray)}
        return safetensors.numpy.save(arrays, metadata)


def load_direction(path: Path | str) -> Direction:
    """Read what `Direction.save` wrote."""
    try:
        with safe_open(Path(path).expanduser(), "numpy") as file:
            facts = json.loads((file.metadata() or {}).get("pragmaprobe_direction", "{}"))
            if (version := facts.get("format_version")) != FORMAT_VERSION:
                newer = f"it is in direction format {version}, and this pragmaprobe knows {FORMAT_VERSION}; upgrade it"
                raise ValueError(newer if version else "Direction.save did not write it")
            names = {"vectors", "spreads"} | {"centres", "further"}.intersection(file.keys())
            arrays = {name: file.get_tensor(name) for name in names}
    except (OSError, ValueError, SafetensorError) as error:
        raise PragmaprobeError(f"Cannot read {path} as a direction ({first_line(error)}).") from error
    return Direction(**arrays, factor=facts["factor"], levels=tuple(facts["levels"]), origin=Origin(**facts["origin"]))


def fit_direction(
    model: ModelSource,
    data: Data = "scenarios",
    *,
    factor: str | None = None,
    shuffle: int | None = None,
    prompt_format: PromptFormat = "chat",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> Direction:
    """Fit on the prompts' last tokens. `factor` is one of a stimulus set's; the default is its last.

    `shuffle` is a seed, and gives the control: the direction of shuffled labels.
    """
    loaded = load_model(model)
    examples = Examples.of(Prompter(loaded, prompt_format, system, template_options), data, factor)
    with Progress() as progress:
        return directions(loaded, examples, [examples.labelled(shuffle)], progress.stage("fitting"))[0]


def last_tokens(model: Model, examples: Examples, advance: Advance = ignore) -> Float[np.ndarray, "prompt layer width"]:
    return engine.run(model, examples.prompts, every_layer(model), advance=advance).states


def directions(
    model: Model, examples: Examples, contrasts: Sequence[Contrast], advance: Advance = ignore
) -> list[Direction]:
    states = last_tokens(model, examples, advance)
    vectors, spreads = np.zeros((len(contrasts), *states.shape[1:]), dtype=np.float32), []
    for layer in range(states.shape[1]):
        rows = states[:, layer].astype(float)
        centred = rows - rows.mean(0)
        gaps = np.array(contrasts) @ centred
        lengths = np.linalg.norm(gaps, axis=1, keepdims=True)
        vectors[:, layer] = gaps / np.where(lengths > _ROUNDING * np.linalg.norm(rows[0]), lengths, np.inf)
        spreads.append(np.sqrt(centred.var(0).sum()))
    origin, factor, centres = Origin.of(model), examples.factor, np.array(states.mean(0))
    sizes = np.array(spreads, dtype=np.float32)
    return [Direction(own, sizes, factor.name, factor.levels, origin, centres) for own in vectors]
