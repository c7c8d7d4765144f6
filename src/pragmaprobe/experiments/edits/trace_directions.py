"""Write the subspaces that `trace` found, each as a `Direction`."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.data.tidy import TRACE_METHODS, short_names
from pragmaprobe.experiments.edits.trace_inputs import TraceRun
from pragmaprobe.interventions.directions import Direction
from pragmaprobe.interventions.origin import Origin

_LONGEST_NAME = 60


def write_directions(run: TraceRun) -> pd.DataFrame:
    """A file for each model, region and method, which holds all its layers. The table has a row for each layer."""
    parts, found, rows = run.folder.parts(), defaultdict(list), []
    origins = {part["key"]["model"]: Origin(**part["origin"]) for part in parts if "origin" in part}
    for part in parts:
        for each in part.get("subspaces", ()):
            found[part["key"]["model"], each["region"], each["method"]].append(each)
    models, regions = (
        _file_names(short_names(run.record["models"])),
        _file_names({own: own for own in run.record["regions"]}),
    )
    for key in ((model, region, method) for model in models for region in regions for method in TRACE_METHODS):
        if layers := sorted(found[key], key=lambda each: each["layer"]):
            model, region, method = key
            file = f"directions/{models[model]}-{regions[region]}-{method}.safetensors"
            run.folder.write(file, _direction(run, layers, origins[model]).as_bytes())
            columns = ("region", "layer", "method", "cosine", "token")
            rows += [{"model": model, **{name: each[name] for name in columns}, "file": file} for each in layers]
    return pd.DataFrame(rows).astype({"token": "Int64"} if rows else {})


def _direction(run: TraceRun, layers: Sequence[Mapping[str, Any]], origin: Origin) -> Direction:
    def by_layer(name: str) -> np.ndarray:
        values = np.zeros((layers[-1]["layer"] + 1, *np.shape(layers[0][name])), dtype=np.float32)
        values[[each["layer"] for each in layers]] = [each[name] for each in layers]
        return values

    bases, crossed = by_layer("basis"), run.inputs.crossed
    others = bases[:, 1:] if bases.shape[1] > 1 else None
    return Direction(
        bases[:, 0], by_layer("spread"), crossed.meaning, crossed.levels, origin, by_layer("centre"), others
    )


def _file_names(names: Mapping[str, str]) -> dict[str, str]:
    """Safe on any system, and apart also where letter case does not count."""
    safe = [re.sub(r"[^\w.]+", "-", name)[-_LONGEST_NAME:].strip(".-") for name in names.values()]
    is_clear = len({name.casefold() for name in safe if name}) == len(safe)
    return {
        key: name if is_clear else f"{at}-{name}" for at, (key, name) in enumerate(zip(names, safe, strict=True), 1)
    }
