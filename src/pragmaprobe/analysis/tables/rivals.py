"""Set each model's gap against that of its words, of an untrained model and of its base, paired by resample."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.analysis.crossing import advantage
from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.probing import scored
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.tables.activations import change_columns
from pragmaprobe.analysis.tables.changes import paired_layers
from pragmaprobe.analysis.tables.crossover import unpacked_curve
from pragmaprobe.data.tidy import Tables, headlines, rows_of

BASE = "base"
_KEY = ["model", "prompt_format", "seed"]


def with_advantages(tables: Tables, design: Design) -> Tables:
    """The table `advantages` takes the place of the resamples that it is computed from."""
    kept = {name: table for name, table in tables.items() if name not in ("gaps", "baseline_gaps")}
    found = list(_advantages(tables, design)) if "gaps" in tables else []
    return kept | {"advantages": pd.concat(found, ignore_index=True)} if found else kept


def _advantages(tables: Tables, design: Design) -> Iterator[pd.DataFrame]:
    base = tables["crossovers"]["model"].iloc[0]
    for values, own in headlines(tables["gaps"]).groupby(_KEY, sort=False):
        key = dict(zip(_KEY, values, strict=True))
        baselines = rows_of(tables, "baseline_gaps", **key)
        rivals = list(baselines.groupby("baseline", sort=False)) if len(baselines) else []
        if key["model"] != base and len(rows := rows_of(tables, "gaps", **key | {"model": base})):
            rivals.append((BASE, rows))
        resamples = resample(design, key["seed"])
        gap = unpacked_curve(own, resamples)
        for name, rows in rivals:
            rival = unpacked_curve(rows, resamples).at(paired_layers(len(own), len(rows)))
            columns = change_columns(scored(advantage(gap, rival)), "advantage")
            yield pd.DataFrame({**key, "rival": name, "layer": own["layer"], "rival_gap": rival.value, **columns})
