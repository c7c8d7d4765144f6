"""Which model a direction or an eraser belongs to."""

from dataclasses import dataclass
from pathlib import Path

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.devices import dtype_name
from pragmaprobe.models.fingerprint import adapters_hash, weights_hash
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model


@dataclass(frozen=True)
class Origin:
    model: str
    width: int
    storage: str
    """How the weights are held. Only where that is the same can their hashes be compared."""
    weights_hash: str | None
    adapters_hash: str | None = None
    """Which of the adapters among those weights are on. None without any, and in what version 0.1.0 saved."""

    @classmethod
    def of(cls, model: Model) -> "Origin":
        library = type(model.blocks[0]).__module__.partition(".")[0]
        storage = f"{library} {dtype_name(model.weight_dtype)}" + (" quantised" if model.quantized else "")
        absent = any(weight.is_meta for weight in model.network.parameters()) or (model.tracer and model.tracer.remote)
        return cls(model.name, model.width, storage, None if absent else weights_hash(model), adapters_hash(model))

    def require(self, model: Model, what: str, *, transfer: bool) -> None:
        if self.width != model.width:
            raise PragmaprobeError(
                f"This {what} is from {self.model}, of width {self.width}, and {model.name} has width {model.width}. "
                "Fit one on this model."
            )
        if transfer:
            return
        here = Origin.of(model)
        comparable = self.weights_hash and here.weights_hash and self.storage == here.storage
        other_weights = self.weights_hash != here.weights_hash if comparable else self.model != here.model
        other_adapters = self.adapters_hash and here.adapters_hash and self.adapters_hash != here.adapters_hash
        if other_weights or other_adapters:
            raise PragmaprobeError(
                f"This {what} is from {self.model}, and {model.name} has other weights or adapters. Fit one on "
                "this model, or pass transfer=True to test whether it carries over."
            )


def held(model: ModelSource) -> Model:
    """A name would load a second copy, and leave the caller's model unedited."""
    if isinstance(model, str | Path):
        raise PragmaprobeError(f"An edit needs a loaded model; pass the result of load_model({str(model)!r}).")
    return load_model(model)


def require_layer(model: Model, layer: int, first: int = 0) -> None:
    if layer not in range(first, model.depth + 1):
        raise PragmaprobeError(
            f"{model.name} has no {'block' if first else 'layer'} {layer}; use {first} to {model.depth}."
        )
