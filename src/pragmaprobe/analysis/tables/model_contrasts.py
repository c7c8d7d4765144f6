"""Set conditions against the base and against each other, at equal steps, with seeds and items resampled together."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.intervals import ALPHA
from pragmaprobe.analysis.probing import SHARED_TRAINING
from pragmaprobe.analysis.resampling import Curve, resample
from pragmaprobe.analysis.seeds import joint_change, resampled_means
from pragmaprobe.analysis.tables.activations import change_columns
from pragmaprobe.analysis.tables.conditions import value_range
from pragmaprobe.analysis.tables.crossover import unpacked_curve
from pragmaprobe.analysis.tables.steps import RESAMPLED, Checkpoint, by_condition
from pragmaprobe.data.checkpoint_names import FINAL
from pragmaprobe.data.tidy import TEST_MEASURES, Tables, where

MOST_FOR_ALL_PAIRS = 6
"""With more conditions, each meets the first alone, so that the work grows no faster than they do."""
_ROUNDING = 1e-5
_CELL = ["measure", "factor", "dataset", "layer"]
_ENDS = ["low", "high", "band_low", "band_high"]

Steps = Mapping[int | None, Sequence[Checkpoint]]


@dataclass(frozen=True, eq=False)
class Family:
    """One checkpoint's changes from the base that one band covers: a measure at all layers, or one test set."""

    cells: pd.DataFrame
    change: Curve
    floor: float
    inflation: float = 1


def model_contrasts(
    base_name: str, base: Tables, checkpoints: Sequence[Checkpoint], design: Design, seed: int
) -> pd.DataFrame:
    """The bands between conditions share one 5% among all pairs and measures. Against the base, each has its own."""
    conditions = by_condition(checkpoints)
    families = {each: dict(_families(each.tables, base, design, seed)) for each in checkpoints}
    pairs = _pairs(list(conditions))
    pieces = [
        rows.assign(condition=name, against=rival)
        for name, rival in pairs
        for rows in _contrast(conditions[name], conditions[rival], families, ALPHA / len(pairs))
    ]
    pieces += [
        rows.assign(condition=name, against=base_name)
        for name, steps in conditions.items()
        for rows in _contrast(steps, None, families, ALPHA)
    ]
    if not pieces:
        return pd.DataFrame()
    table = pd.concat(pieces, ignore_index=True).astype(dict.fromkeys(("step", "against_step", "layer"), "Int64"))
    return table[["condition", "against", *table.columns.drop(["condition", "against"])]]


def _pairs(names: Sequence[str]) -> list[tuple[str, str]]:
    """Where two conditions each have a final model beside their checkpoints, like meets like."""

    def is_unlike(final: str, other: str) -> bool:
        return final.endswith(FINAL) and other + FINAL in names

    pairs = [pair for pair in combinations(names, 2) if not is_unlike(*pair) and not is_unlike(*pair[::-1])]
    return pairs if len(names) <= MOST_FOR_ALL_PAIRS else [pair for pair in pairs if names[0] in pair]


def _meetings(own: Steps, rival: Steps | None) -> list[tuple[int | None, int | None]]:
    """The steps that both have, and then their last ones if neither is among those."""
    steps = [(step, step) for step in own if rival is None or step in rival]
    if rival and (last := list(own)[-1]) not in rival and (other := list(rival)[-1]) not in own:
        steps.append((last, other))
    return steps


def _contrast(
    own: Steps, rival: Steps | None, families: Mapping[Checkpoint, Mapping[str, Family]], alpha: float
) -> Iterator[pd.DataFrame]:
    """No `rival` stands for the base. A measure is tested wherever all the runs have it."""
    measured: dict[str, list[tuple[int | None, int | None]]] = {}
    for step, other in _meetings(own, rival):
        every = [families[each] for each in (*own[step], *(rival[other] if rival else ()))]
        for name in (name for name in every[0] if all(name in each for each in every)):
            measured.setdefault(name, []).append((step, other))
    for name, steps in measured.items():
        sides = [own[step] for step, _ in steps], [rival[step] for _, step in steps] if rival else []
        first, second = (
            [_joined([families[each][name].change for each in path]) for path in zip(*side, strict=True)]
            for side in sides
        )
        family = families[sides[0][0][0]][name]
        found = joint_change(first, second, alpha / (len(measured) if rival else 1), family.floor, family.inflation)
        rows = pd.concat(
            [family.cells.assign(step=step, against_step=other if rival else 0) for step, other in steps],
            ignore_index=True,
        )
        against = rows["base_value"] + (np.mean([run.value for run in second], 0) if second else 0)
        rows = rows[["step", "against_step", *_CELL]].assign(
            runs=len(first), against_runs=max(len(second), 1), value=against + found.score.value, against_value=against
        )
        rows = rows.assign(**change_columns(found.score), detectable=found.detectable)
        yield _within_range(rows[rows["change"].notna()], from_base=not rival)


def _within_range(rows: pd.DataFrame, *, from_base: bool) -> pd.DataFrame:
    ranges = [value_range(*cell) for cell in zip(rows["measure"], rows["factor"], strict=True)]
    widths = np.array([highest - lowest for lowest, highest in ranges])
    least = np.where((rows["measure"] == "shift") & from_base, 0, -widths)
    return rows.assign(**{end: np.clip(rows[end].to_numpy(), least, widths) for end in _ENDS})


def _joined(path: Sequence[Curve]) -> Curve:
    """One run's curves at all the steps, end to end."""
    values, draws = [each.value for each in path], [each.draws for each in path]
    return Curve(np.concatenate(values), np.concatenate(draws, axis=-1), path[0].freedoms)


def _families(tables: Tables, base: Tables, design: Design, seed: int) -> Iterator[tuple[str, Family]]:
    for measure, rows in tables[RESAMPLED].groupby("measure", sort=False) if RESAMPLED in tables else ():
        cells, change = rows.assign(dataset="")[[*_CELL, "base_value"]], unpacked_curve(rows, resample(design, seed))
        noise = (1 / len(design), SHARED_TRAINING) if measure == "accuracy" else (_ROUNDING, 1)
        yield str(measure), Family(cells, change, *noise)
    for dataset, own in tables["answers"].groupby("dataset", sort=False) if "answers" in tables else ():
        before = where(base["answers"], dataset=dataset)
        columns = {measure: name for measure, name in TEST_MEASURES.items() if name in own and name in before}
        now, then = (each[list(columns.values())].to_numpy(dtype=float) for each in (own, before))
        cells = pd.DataFrame(
            {"measure": list(columns), "factor": "", "dataset": dataset, "layer": np.nan, "base_value": then.mean(0)}
        )
        clusters = own["cluster"].to_numpy()
        # One more group that could have changed keeps the interval from vanishing where none did.
        yield f"test {dataset}", Family(cells, resampled_means(now - then, clusters, seed), 1 / len(set(clusters)))
