"""Measure one checkpoint, so that it can be set on a path through training, and against checkpoints measured later."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.resampling import Curve
from pragmaprobe.analysis.shift import item_shifts
from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.analysis.tables.changes import all_changes, moved_layers, predictions, same_basis
from pragmaprobe.analysis.tables.crossover import crossover_row, packed_curve
from pragmaprobe.data.tidy import Tables

RESAMPLED, CROSSOVER = "resampled_changes", "step_crossover"
"""The tables that only paths and contrasts are made from, and that a run does not publish."""


@dataclass(frozen=True, eq=False)
class Checkpoint:
    condition: str
    run: Hashable
    step: int | None
    key: Mapping[str, Any]
    """The columns that name it in a table, apart from the step."""
    tables: Tables
    """Those of `step_tables`, and its graded `answers` if it was tested."""


def step_tables(own: Activations, base: Activations | None) -> Tables:
    """With no `base`, these are the base's own."""
    tables = all_changes(own, base) if base else predictions(own)
    if len(own.design.factors) > 1:
        tables[CROSSOVER] = crossover_row(own, "standardised")
    if base and own.layers == base.layers and (changes := list(resampled_changes(own, base))):
        tables[RESAMPLED] = pd.concat(changes, ignore_index=True)
    return tables


def without_resamples(tables: Tables) -> Tables:
    return {name: table for name, table in tables.items() if name not in (RESAMPLED, CROSSOVER)}


def by_step(checkpoints: Sequence[Checkpoint]) -> dict[int | None, list[Checkpoint]]:
    """One condition's checkpoints at each step that all its runs have. If there is none, each run's last."""
    runs: dict[Hashable, dict[int | None, Checkpoint]] = {}
    for each in sorted(checkpoints, key=lambda each: each.step or 0):
        runs.setdefault(each.run, {})[each.step] = each
    steps = [step for step in next(iter(runs.values())) if all(step in own for own in runs.values())]
    ordered = [runs[run] for run in dict.fromkeys(each.run for each in checkpoints)]
    lasts = [list(own.values())[-1] for own in ordered]
    return {step: [own[step] for own in ordered] for step in steps} or {None: lasts}


def by_condition(checkpoints: Sequence[Checkpoint]) -> dict[str, dict[int | None, list[Checkpoint]]]:
    names = dict.fromkeys(each.condition for each in checkpoints)
    return {name: by_step([each for each in checkpoints if each.condition == name]) for name in names}


def resampled_changes(tuned: Activations, base: Activations) -> Iterator[pd.DataFrame]:
    """Each change from the base, in every resample. The difference of two such changes is that of their models."""

    def rows(measure: str, factor: str, change: Curve, before: np.ndarray | float) -> pd.DataFrame:
        samples = packed_curve(change * moved)
        return tuned.by_layer({"measure": measure, "factor": factor}, base_value=before, samples=samples)

    moved, resamples, names = moved_layers(tuned, base), tuned.resamples, [each.name for each in tuned.design.factors]
    after, before = tuned.standardised, base.standardised
    measure = "relative" if len(names) > 1 else "distance"
    for name in names if len(names) > 1 or same_basis(tuned, base) else ():
        new, old = (getattr(each.separations[name], measure) for each in (after, before))
        yield rows(measure, name, new - old, old.value)
    if len(names) > 1:
        old = before.lead(measure)
        yield rows(measure, f"{names[1]} - {names[0]}", after.lead(measure) - old, old.value)
    for name, found in base.predictions.items():
        change = resamples.cell_mean(tuned.predictions[name].hits - found.hits)
        yield rows("accuracy", name, change, resamples.cell_mean(found.hits).value)
    if same_basis(tuned, base):
        yield rows("shift", "", resamples.item_mean(item_shifts(base.values, tuned.values)), 0.0)
