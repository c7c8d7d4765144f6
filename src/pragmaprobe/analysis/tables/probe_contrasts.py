"""Set each probe against its baselines, and against the same probe before its region, paired by row."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.probing import accuracy_change
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.tables.activations import Piece, change_columns
from pragmaprobe.analysis.tables.probes import unpacked_hits
from pragmaprobe.data.tidy import TEST, before, where

_KEY = ["model", "prompt_format", "seed", "region", "probe", "split", "factor"]


def probe_contrasts(
    hits: pd.DataFrame, baselines: pd.DataFrame | None, design: Design, test: Design | None
) -> Iterator[Piece]:
    """A bag of words has one row of hits, which every layer is set against."""
    keys = list(filter(hits.__contains__, _KEY))

    def change(key: dict[str, Any], rival: pd.DataFrame, name: str, **against: object) -> pd.DataFrame:
        own, resamples = where(hits, **key), resample(test if test and key["split"] == TEST else design, key["seed"])
        columns = change_columns(accuracy_change(unpacked_hits(own), unpacked_hits(rival), resamples), name)
        return pd.DataFrame({**key, **against, "layer": own["layer"], **columns})

    for (*values, baseline), rival in () if baselines is None else baselines.groupby([*keys, "baseline"], sort=False):
        yield "advantages", change(dict(zip(keys, values, strict=True)), rival, "advantage", baseline=baseline)
    for key in hits[keys].drop_duplicates().to_dict("records") if "region" in keys else ():
        if len(rival := where(hits, **key | {"region": before(key["region"])})):
            yield "region_contrasts", change(key, rival, "change", against=before(key["region"]))
