"""Set one tuned model's answers against another's, question by question, over their seeds."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.effects import share_of
from pragmaprobe.analysis.intervals import mean_interval, sign_flip_p
from pragmaprobe.analysis.jackknife import cluster_sums
from pragmaprobe.analysis.seeds import widened_by_seeds
from pragmaprobe.analysis.verdicts import significant_shares
from pragmaprobe.data.pairs import KINDS
from pragmaprobe.data.tidy import FROM_CONTEXT, WITHOUT_CONTEXT
from pragmaprobe.evaluation.multiple_choice import metrics

BySeed = Mapping[Any, pd.DataFrame]
"""Graded answers to one test set."""
Row = dict[str, Any]
_TESTED = ("accuracy", "pair_accuracy", WITHOUT_CONTEXT, FROM_CONTEXT)


def answer_contrasts(first: BySeed, second: BySeed) -> Iterator[Row]:
    """A row for each metric that both have. Two arms are compared on the seeds that both have, if there are any."""
    (ours, clusters), (theirs, _) = _values(first), _values(second)
    for metric in (metric for metric in _TESTED if metric in ours and metric in theirs):
        row = {"metric": metric} | _contrast(
            ours[metric], theirs[metric], clusters[metric], 1 + (metric == FROM_CONTEXT)
        )
        if metric == WITHOUT_CONTEXT:
            row |= _share_of_gain(ours, theirs, clusters[metric])
        yield row


def corrected(contrasts: pd.DataFrame, is_against_base: pd.Series) -> pd.DataFrame:
    """Comparisons with the base are corrected apart from those between arms, and the controls apart from both."""
    family = 2 * is_against_base + contrasts["metric"].isin([WITHOUT_CONTEXT, FROM_CONTEXT])
    return significant_shares(contrasts, family, "joint_")


def pair_tests(answers: pd.DataFrame, keys: Sequence[str], seed: str = "seed") -> dict[str, pd.DataFrame]:
    """Test pairs with both questions right against pairs with both wrong. Counts are means over the seeds.

    A pair shares its utterance, so a model that ignores the context gets neither. One whose answers move with the
    context at random gets both equally often.
    """
    rows = []
    for values, own in answers.groupby(list(keys), sort=False, dropna=False):
        sides = own[own["gold_type"].isin(KINDS)].drop_duplicates([seed, "cluster", "gold_type"], keep=False)
        pairs = sides.pivot(index=["cluster", seed], columns="gold_type", values="correct")
        if len(pairs := pairs.reindex(columns=list(KINDS)).dropna()):
            right, wrong = (side.prod(axis=1).groupby("cluster").mean() for side in (pairs, 1 - pairs))
            lead, clusters = (right - wrong).to_numpy(), right.index.to_numpy()
            change = mean_interval(lead, clusters, bounds=(-1, 1))
            leads = (pairs.prod(axis=1) - (1 - pairs).prod(axis=1)).groupby(seed).mean()
            joint = widened_by_seeds(change, [leads.to_numpy(dtype=float)])
            rows.append(
                dict(zip(keys, values, strict=True))
                | {"pairs": len(right), "both_right": right.sum(), "both_wrong": wrong.sum()}
                | {"difference": change.value, "low": change.low, "high": change.high}
                | {"joint_low": np.maximum(joint.low, -1), "joint_high": np.minimum(joint.high, 1)}
                | {"groups": len(right), "p": sign_flip_p(lead, clusters)}
            )
    return (
        {"pair_tests": significant_shares(pd.DataFrame(rows), prefix="joint_").drop(columns="groups")} if rows else {}
    )


def _values(answers: BySeed) -> tuple[dict[str, dict[Hashable, np.ndarray]], dict[str, np.ndarray]]:
    """By metric: each seed's values, and their clusters."""
    values: dict[str, dict[Hashable, np.ndarray]] = {}
    clusters = {}
    for seed, graded in answers.items():
        for metric in metrics(graded):
            values.setdefault(metric.name, {})[seed], clusters[metric.name] = metric.values, metric.clusters
    if blind := values.get(WITHOUT_CONTEXT):
        values[FROM_CONTEXT] = {seed: values["accuracy"][seed] - own for seed, own in blind.items()}
        clusters[FROM_CONTEXT] = clusters[WITHOUT_CONTEXT]
    return values, clusters


def _sides(first: Mapping[Any, np.ndarray], second: Mapping[Any, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    shared = sorted(first.keys() & second.keys())
    ours, theirs = (np.array([side[seed] for seed in shared or side], dtype=float) for side in (first, second))
    return ours, theirs


def _contrast(
    first: Mapping[Any, np.ndarray], second: Mapping[Any, np.ndarray], clusters: np.ndarray, most: int
) -> Row:
    """`low` and `high` cover the draw of the items, the seeds' ends that of the seeds, and the joint ends both."""
    ours, theirs = _sides(first, second)
    are_paired = bool(first.keys() & second.keys())
    # Scaled by both numbers of seeds, the differences are whole numbers, as the exact test needs.
    scaled = len(theirs) * ours.sum(0) - len(ours) * theirs.sum(0)
    change = mean_interval(scaled / (len(ours) * len(theirs)), clusters, bounds=(-most, most))
    joint = widened_by_seeds(change, [side.mean(1) for side in ([ours - theirs] if are_paired else [ours, theirs])])
    row = {"seeds": len(ours), "difference": change.value, "low": change.low, "high": change.high}
    row |= {"seed_low": np.nan, "seed_high": np.nan}
    if len(ours) > 1 and (are_paired or len(theirs) == 1):
        across = mean_interval((ours - theirs).mean(1), np.arange(len(ours)))
        row |= {"seed_low": max(across.low, -most), "seed_high": min(across.high, most)}
    row |= {"joint_low": np.maximum(joint.low, -most), "joint_high": np.minimum(joint.high, most)}
    return row | {"groups": len(set(clusters)), "p": sign_flip_p(scaled, clusters)}


def _share_of_gain(ours: Mapping[str, Any], theirs: Mapping[str, Any], clusters: np.ndarray) -> Row:
    """The gain without the context, over the whole gain of the same seeds. There is none where that gain may be 0."""

    def gains(metric: str) -> np.ndarray:
        first, second = _sides(
            *({seed: side[metric][seed] for seed in side[WITHOUT_CONTEXT]} for side in (ours, theirs))
        )
        return cluster_sums(first.mean(0) - second.mean(0), clusters)

    part, whole = gains(WITHOUT_CONTEXT), gains("accuracy")
    if len(whole) < 2 or np.isclose(whole.sum(), 0) or np.isnan((share := share_of(part, whole)).low):
        return dict.fromkeys(("share", "share_low", "share_high"), np.nan)
    return {"share": share.value, "share_low": share.low, "share_high": share.high}
