"""Hidden states with their metadata, in memory and in a safetensors file."""

import json
import math
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from jaxtyping import Float
from safetensors import SafetensorError, safe_open

from pragmaprobe.data import mapped
from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.storage import replacing

FORMAT_VERSION = 1


@dataclass(frozen=True)
class States:
    """Hidden states, a row for each text in input order."""

    values: Float[np.ndarray, "item layer width"] = field(repr=False)
    layers: tuple[int, ...]
    model: str
    prompt_format: str
    position: str
    final_norm: bool
    texts: tuple[str, ...] = field(default=(), repr=False)
    revision: str | None = None
    dtype: str | None = None
    """The dtype that the model computed in. The values are float32 whatever it was."""
    site: str = "residual"

    def save(self, path: Path | str) -> None:
        """Write one tensor, `values`, with the other fields as JSON under the metadata key `pragmaprobe`."""
        facts = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "values"}
        metadata = {"pragmaprobe": json.dumps({"format_version": FORMAT_VERSION, **facts})}
        with replacing(Path(path).expanduser()) as partial:
            try:
                safetensors.numpy.save_file({"values": np.ascontiguousarray(self.values)}, partial, metadata)
            except SafetensorError as error:
                raise PragmaprobeError(f"Cannot save the states to {path} ({first_line(error)}).") from error


def load_states(path: Path | str) -> States:
    """Read what `States.save` wrote."""
    try:
        with safe_open(Path(path).expanduser(), "numpy") as file:
            facts = json.loads((file.metadata() or {}).get("pragmaprobe", "{}"))
            version = facts.pop("format_version", None)
            values = _values(Path(path).expanduser(), file) if version == FORMAT_VERSION else None
    except (OSError, ValueError, SafetensorError) as error:
        raise PragmaprobeError(f"Cannot read {path} as saved states ({first_line(error)}).") from error
    if version is None:
        raise PragmaprobeError(
            f"{path} was not written by States.save. Load its array with safetensors, and pass that."
        )
    if values is None:
        raise PragmaprobeError(
            f"{path} is in format {version}, and this pragmaprobe knows {FORMAT_VERSION}; upgrade it."
        )
    return States(values, **facts | {"layers": tuple(facts["layers"]), "texts": tuple(facts["texts"])})


def _values(path: Path, file: Any) -> np.ndarray:
    """The one tensor is the end of the file, so a large one can be mapped from there."""
    stored = file.get_slice("values")
    size = 4 * math.prod(shape := tuple(stored.get_shape()))
    if size <= mapped.LARGEST_IN_MEMORY or stored.get_dtype() != "F32" or len(file.keys()) > 1:
        return file.get_tensor("values")
    return np.memmap(path, "<f4", "r", path.stat().st_size - size, shape)
