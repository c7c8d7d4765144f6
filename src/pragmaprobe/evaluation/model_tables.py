"""Set the models against each other, and the rules against each other."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pragmaprobe.analysis.verdicts import significant_shares
from pragmaprobe.data.tidy import Tables, where
from pragmaprobe.evaluation.accuracy import contrast

_SUBJECT = ["model", "prompt_format"]


def comparison_tables(answers: pd.DataFrame, accuracy: pd.DataFrame) -> Tables:
    # Means of the same answers in another order can differ in their last bit, and would break a tie.
    level = accuracy["accuracy"].round(12).groupby([accuracy[key] for key in ("dataset", "method", "seed")])
    tables = {"accuracy": accuracy.assign(rank=level.rank(method="min", ascending=False).astype(int))}
    if tests := list(_contrasts(answers)):
        tables["contrasts"] = significant_shares(pd.DataFrame(tests), ["dataset", "seed"])
    if pairs := list(_agreement(answers, tables["accuracy"])):
        tables["rule_agreement"] = pd.DataFrame(pairs)
    return tables


def _contrasts(answers: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for (dataset, method, seed), rows in answers.groupby(["dataset", "method", "seed"], sort=False):
        for (versus, earlier), (subject, later) in combinations(rows.groupby(_SUBJECT, sort=False), 2):
            names = zip([*_SUBJECT, "versus", "versus_format"], [*subject, *versus], strict=True)
            yield {**dict(names), "dataset": dataset, "method": method, "seed": seed, **contrast(later, earlier)}


def _agreement(answers: pd.DataFrame, accuracy: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """`same_option` is the share of questions, in their first order, on which a model picks alike under both rules."""
    first = answers[(answers["order"] == 0) & (answers["sample"] == 0)]
    for (dataset, seed), rows in accuracy.groupby(["dataset", "seed"], sort=False):
        picks = where(first, dataset=dataset, seed=seed)
        for method, other in combinations(rows["method"].unique(), 2):
            ranks = where(rows, method=method).merge(where(rows, method=other), on=_SUBJECT)
            if ranks.empty:
                continue
            both = where(picks, method=method).merge(where(picks, method=other), on=[*_SUBJECT, "item"])
            one, two = ranks["rank_x"].to_numpy(), ranks["rank_y"].to_numpy()
            yield {
                **{"dataset": dataset, "seed": seed, "method": method, "other_method": other, "models": len(ranks)},
                "kendall_tau": stats.kendalltau(one, two).statistic if len(ranks) > 1 else np.nan,
                "reversed_pairs": int(((one[:, None] - one) * (two[:, None] - two) < 0).sum() // 2),
                "same_option": (both["option_x"] == both["option_y"]).fillna(False).mean(),
            }
