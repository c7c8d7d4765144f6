"""Turn raters' ranks into points and agreement."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from pragmaprobe.evaluation.ranking_design import ITEM, SHEET_QUESTION


def with_points(ranked: pd.DataFrame) -> pd.DataFrame:
    """Of n answers, the first earns n points and the last 1. Answers with the same text share theirs."""
    earned = ranked.groupby(SHEET_QUESTION)["rank"].transform("size") + 1 - ranked["rank"]
    same_text = [ranked[name] for name in (*SHEET_QUESTION, "answer")]
    return ranked.assign(points=earned.groupby(same_text).transform("mean"))


def agreement_by_rater(ranked: pd.DataFrame) -> pd.DataFrame:
    """A row for each rater of each question that has two raters or more, and answers that differ.

    It holds the question's measures, and under `..._without` what they would be with another rater in this one's place.
    """
    rows = []
    for (dataset, item, cluster), own in ranked.groupby([*ITEM, "cluster"], sort=False):
        table = own.pivot(index="rater", columns="system", values="points")
        points, count = table.to_numpy(), len(table)
        if count < 2 or not np.ptp(points, axis=1).all():
            continue
        with_others = np.corrcoef(points).sum(axis=1) - 1
        spearman, w = with_others.sum() / (count * (count - 1)), kendall_w(points)
        for rater, own_sum in zip(table.index, with_others, strict=True):
            without = (with_others.sum() - 2 * own_sum) / ((count - 1) * (count - 2)) if count > 2 else np.nan
            # W depends on the number of raters, as (1 + (count - 1) * spearman) / count, so that number is held fixed.
            w_without = w + (count - 1) / count * (without - spearman)
            rows.append((dataset, item, cluster, rater, count, w, w_without, spearman, without))
    measures = ["kendall_w", "kendall_w_without", "spearman", "spearman_without"]
    return pd.DataFrame(rows, columns=[*ITEM, "cluster", "rater", "raters", *measures])


def kendall_w(ranks: Float[np.ndarray, "rater answer"]) -> float:
    """The share of the ranks' variance that lies between the answers. Tied answers must have their mean rank."""
    return float(ranks.mean(axis=0).var() / ranks.var())
