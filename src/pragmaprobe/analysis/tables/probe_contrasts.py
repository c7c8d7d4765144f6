"""Set each probe against its baselines, and against the same probe before its region, paired by row."""

from collections.abc import Iterator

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
    for values, own in hits.groupby(keys, sort=False):
        key = dict(zip(keys, values, strict=True))
        resamples = resample(test if test and key["split"] == TEST else design, key["seed"])
        rivals = [] if baselines is None else where(baselines, **key).groupby("baseline", sort=False)
        for baseline, rival in rivals:
            columns = change_columns(accuracy_change(unpacked_hits(own), unpacked_hits(rival), resamples), "advantage")
            yield "advantages", pd.DataFrame({**key, "baseline": baseline, "layer": own["layer"], **columns})
        if "region" in key and len(rival := where(hits, **key | {"region": before(key["region"])})):
            columns = change_columns(accuracy_change(unpacked_hits(own), unpacked_hits(rival), resamples))
            against = before(key["region"])
            yield "region_contrasts", pd.DataFrame({**key, "against": against, "layer": own["layer"], **columns})
