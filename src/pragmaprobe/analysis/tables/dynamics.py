"""Each run's path through training: every measure, against the step."""

from collections.abc import Iterator, Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from pragmaprobe.analysis.intervals import proportion_difference
from pragmaprobe.analysis.tables.steps import CROSSOVER, Checkpoint
from pragmaprobe.data.tidy import HEADLINE_SPACE, TEST_MEASURES, Tables, where

_COLUMNS = ["step", "measure", "layer", "factor", "dataset", "value", "change", "low", "high"]
_CROSSOVERS = {"crossover": "layer", "descriptive_crossover": "descriptive"}


def dynamics(base: Tables, checkpoints: Sequence[Checkpoint]) -> pd.DataFrame:
    """A run's checkpoints stand together, in the order of their steps. Step 0 is the base, unless a run has its own."""
    pieces = []
    for _, together in groupby(checkpoints, lambda each: (each.condition, each.run)):
        run = list(together)
        path = [pd.concat(_readings(each.tables, base)).assign(**each.key, step=each.step) for each in run]
        if run[0].step != 0:
            start = path[-1].assign(step=0, value=path[-1]["base_value"], low=np.nan, high=np.nan)
            path.insert(0, start.assign(change=np.where(start["measure"].isin(list(_CROSSOVERS)), np.nan, 0.0)))
        pieces += path
    table = pd.concat(pieces, ignore_index=True).reindex(columns=[*checkpoints[0].key, *_COLUMNS])
    names = {name: table[name].astype("str").fillna("") for name in ("factor", "dataset")}
    return table.assign(**names).astype({"layer": "Int64"})


def _readings(tables: Tables, base: Tables) -> Iterator[pd.DataFrame]:
    if "distance_changes" in tables:
        rows = where(tables["distance_changes"], space=HEADLINE_SPACE)
        yield rows[rows["measure"] != "cross_validated"]
    if "probe_changes" in tables:
        rows = tables["probe_changes"]
        yield rows.assign(measure="accuracy", value=rows["accuracy"], base_value=rows["base_accuracy"])
    if "similarity" in tables:
        rows = tables["similarity"]
        yield rows.assign(measure="cka", value=rows["cka"], base_value=np.where(rows["cka"].isna(), np.nan, 1.0))
        ends = {"low": rows["shift_low"], "high": rows["shift_high"]}
        yield rows.assign(measure="shift", value=rows["shift"], base_value=0.0, change=rows["shift"], **ends)
    if CROSSOVER in tables and CROSSOVER in base:
        yield _crossovers(tables[CROSSOVER], base[CROSSOVER])
    if "answers" in tables:
        yield pd.DataFrame(_accuracies(tables["answers"], base["answers"]))


def _crossovers(own: pd.DataFrame, base: pd.DataFrame) -> pd.DataFrame:
    """`low` and `high` are those of the layer itself."""
    now, before = (each[list(_CROSSOVERS.values())].astype(float).iloc[0].to_numpy() for each in (own, base))
    ends = {end: own[[end, f"descriptive_{end}"]].astype(float).iloc[0].to_numpy() for end in ("low", "high")}
    return pd.DataFrame({"measure": list(_CROSSOVERS), "value": now, "base_value": before, **ends})


def _accuracies(answers: pd.DataFrame, base: pd.DataFrame) -> Iterator[dict[str, object]]:
    for dataset, own in answers.groupby("dataset", sort=False):
        before = where(base, dataset=dataset)
        for measure, column in TEST_MEASURES.items():
            if column in own and column in before:
                change = proportion_difference(
                    own[column].to_numpy() - before[column].to_numpy(), own["cluster"].to_numpy()
                )
                levels = {"value": own[column].mean(), "base_value": before[column].mean(), "change": change.value}
                yield {"measure": measure, "dataset": dataset, **levels, "low": change.low, "high": change.high}
