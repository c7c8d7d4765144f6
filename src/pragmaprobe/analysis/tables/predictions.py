"""What each probe made of each held-out row: packed small in a run's parts, and spelled out in `predictions`."""

from base64 import b64decode, b64encode
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.probing import Predictions
from pragmaprobe.analysis.tables.activations import Activations, Piece
from pragmaprobe.data.tidy import Tables

MOST_FOR_EVERY_LAYER = 3000
"""Of sentences. With more, the table would fill gigabytes, and holds the last layer alone."""
PACKED = "packed_predictions"
_ROW = np.dtype([("fold", "i1"), ("level", "i1"), ("probability", "<i2")])
_STEPS = 10_000


def packed_predictions(activations: Activations, keys: Mapping[str, Any], found: Predictions) -> Piece:
    rows = np.empty(found.levels.T.shape, _ROW)
    rows["fold"], rows["level"] = found.folds, found.levels.T
    rows["probability"] = np.nan_to_num(np.rint(_STEPS * found.probabilities.T), nan=-1)
    table = activations.by_layer(keys, packed=[b64encode(layer.tobytes()).decode() for layer in rows])
    return PACKED, table if len(activations.design) <= MOST_FOR_EVERY_LAYER else table.tail(1)


def with_predictions(tables: Tables, design: Design, ids: Sequence[str], groups: Sequence[str]) -> Tables:
    """The table `predictions` takes the place of its packed form. `ids` and `groups` name the design's rows."""
    if PACKED not in tables:
        return tables
    others, packed = {name: table for name, table in tables.items() if name != PACKED}, tables[PACKED]
    rows = np.array([np.frombuffer(b64decode(text), _ROW) for text in packed["packed"]])
    probes, items = np.nonzero(rows["fold"] >= 0)
    rows = rows[probes, items]
    factors = pd.Index([factor.name for factor in design.factors]).get_indexer(pd.Index(packed["factor"]))[probes]
    starts = np.cumsum([0, *design.shape])[factors]
    levels = pd.array([level for factor in design.factors for level in factor.levels], dtype="str")
    table = packed.drop(columns="packed").iloc[probes].reset_index(drop=True)
    table = table.assign(
        fold=rows["fold"].astype(int) + 1,
        id=pd.array(list(ids), dtype="str")[items],
        group=pd.array(list(groups), dtype="str")[items],
        level=levels[starts + np.array([factor.codes for factor in design.factors])[factors, items]],
        predicted=levels[starts + rows["level"]],
        probability=np.where(rows["probability"] < 0, np.nan, rows["probability"] / _STEPS),
    )
    return others | {"predictions": table}


def prediction_notes(design: Design) -> list[str]:
    if len(design) <= MOST_FOR_EVERY_LAYER:
        return []
    return [f"With over {MOST_FOR_EVERY_LAYER:,} sentences, predictions.csv holds the last layer alone."]
