"""Test each arm against the base, and against its rival."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.intervals import mean_interval, proportion_difference, sign_flip_p
from pragmaprobe.analysis.verdicts import significant_after_holm
from pragmaprobe.data.arm_key import ARM, UNTUNED
from pragmaprobe.data.pairs import KINDS
from pragmaprobe.evaluation.multiple_choice import Metric, metrics

TESTED_METRICS = ("accuracy", "pair_accuracy")

BySeed = Mapping[int, Metric]


def contrasts(answers: pd.DataFrame, arms: pd.DataFrame, varied: str) -> pd.DataFrame:
    """A rival differs only in `varied`: it is the range with the most weights, or SFT."""
    runs: dict[tuple[Any, ...], dict[int, Metric]] = {}
    for (*arm, dataset, seed), graded in answers.groupby([*ARM, "dataset", "seed"], sort=False):
        for metric in metrics(graded):
            if metric.name in TESTED_METRICS:
                runs.setdefault((*arm, dataset, metric.name), {})[seed] = metric
    rows, columns = [], [*ARM, "dataset", "metric"]
    for values, own in runs.items():
        key = dict(zip(columns, values, strict=True))
        for versus in () if key["layers"] == "base" else ("base", _rival(key, arms, varied)):
            other = key | (UNTUNED if versus == "base" else {varied: versus})
            if versus != key[varied] and (theirs := runs.get(tuple(other[name] for name in columns))):
                rows.append({name: key[name] for name in ARM} | {"versus": versus} | key | _contrast(own, theirs))
    table = pd.DataFrame(rows)
    return significant_after_holm(table, family=table["versus"] == "base")


def context_tests(answers: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Test pairs with both questions right against pairs with both wrong. Counts are means over the seeds.

    A pair shares its utterance, so a model that ignores the context gets neither. One whose answers move with the
    context at random gets both equally often.
    """
    keys, rows = [*ARM, "dataset"], []
    for values, own in answers.groupby(keys, sort=False):
        sides = own[own["gold_type"].isin(KINDS)].drop_duplicates(["seed", "cluster", "gold_type"], keep=False)
        pairs = sides.pivot(index=["cluster", "seed"], columns="gold_type", values="correct")
        if len(pairs := pairs.reindex(columns=list(KINDS)).dropna()):
            right, wrong = (side.prod(axis=1).groupby("cluster").mean() for side in (pairs, 1 - pairs))
            counts = {"pairs": len(right), "both_right": right.sum(), "both_wrong": wrong.sum()}
            p = sign_flip_p((right - wrong).to_numpy(), right.index.to_numpy())
            rows.append(dict(zip(keys, values, strict=True)) | counts | {"p": p})
    return {"pair_tests": significant_after_holm(pd.DataFrame(rows))} if rows else {}


def _rival(key: Mapping[str, Any], arms: pd.DataFrame, varied: str) -> str:
    if varied == "objective":
        return "sft"
    alike = arms[np.logical_and.reduce([arms[name] == key[name] for name in ARM if name != varied])]
    return str(alike.loc[alike["trainable_parameters"].idxmax(), varied])


def _contrast(first: BySeed, second: BySeed) -> dict[str, Any]:
    """`low` and `high` cover the draw of the items. The seeds' ends cover that of the seeds, for these very items.

    Two arms are compared on the seeds that both have, if there are any.
    """
    if shared := sorted(first.keys() & second.keys()):
        first, second = ({seed: side[seed] for seed in shared} for side in (first, second))
    totals = [np.sum([metric.values for metric in side.values()], 0) for side in (first, second)]
    # Scaled by both numbers of seeds, the differences are whole numbers, as the exact test needs.
    scaled, clusters = len(second) * totals[0] - len(first) * totals[1], next(iter(first.values())).clusters
    change = proportion_difference(scaled / (len(first) * len(second)), clusters)
    row = {"seeds": len(first), "difference": change.value, "low": change.low, "high": change.high}
    row |= {"seed_low": np.nan, "seed_high": np.nan}
    if len(shared) > 1:
        each = np.array([first[seed].values.mean() - second[seed].values.mean() for seed in first])
        across = mean_interval(each, np.arange(len(each)))
        row |= {"seed_low": max(across.low, -1), "seed_high": min(across.high, 1)}
    return row | {"p": sign_flip_p(scaled, clusters)}
