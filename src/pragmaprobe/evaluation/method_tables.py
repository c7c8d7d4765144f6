"""The paired tests between methods, the paper's error patterns, and the correlations with length."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pragmaprobe.analysis.verdicts import significant_shares
from pragmaprobe.data.tidy import Tables
from pragmaprobe.evaluation.accuracy import contrast
from pragmaprobe.evaluation.theories import CONTROLS, INVENTED_SHORT, MAIN_METHODS, THEORIES

SETTING = ["model", "prompt_format", "dataset", "seed"]
PATTERNS = {
    "only the baselines fail": {"grice", "relevance", "grice_short", "relevance_short"},
    "only the summaries succeed": {"grice", "relevance"},
    "all fail": set(),
    "only Grice succeeds": {"grice", "grice_short"},
    "only Relevance succeeds": {"relevance", "relevance_short"},
}
"""Each pattern, with the main methods that are right in it."""

Row = dict[str, Any]


def method_tables(answers: pd.DataFrame, accuracy: pd.DataFrame) -> Tables:
    tests, patterns = [], []
    for values, rows in answers.groupby(SETTING, sort=False):
        setting = dict(zip(SETTING, values, strict=True))
        tests += [setting | row for row in _contrasts(rows)]
        patterns += [setting | row for row in _patterns(rows)]
    several = len(accuracy[["model", "prompt_format"]].drop_duplicates()) > 1
    tables = {
        "contrasts": significant_shares(pd.DataFrame(tests), [*SETTING, "family"]) if tests else pd.DataFrame(),
        "error_patterns": pd.DataFrame(patterns),
        "length_correlations": pd.DataFrame(_correlations(accuracy, SETTING)),
        "pooled_length_correlations": pd.DataFrame(_correlations(accuracy, ["dataset", "seed"]) if several else []),
    }
    return {name: table for name, table in tables.items() if len(table)}


def baseline_pairs(methods: Sequence[Any]) -> list[tuple[str, str]]:
    """Each method, with each baseline that it is tested against."""
    baselines = [name for name in ("simple", "cot") if name in methods]
    return [pair for pair in product(methods, baselines) if pair[0] not in ("simple", pair[1])]


def _contrasts(answers: pd.DataFrame) -> Iterator[Row]:
    """The families are fixed in advance, and each is corrected by itself."""
    of = dict(iter(answers.groupby("method", sort=False)))
    families = {
        "baselines": baseline_pairs(list(of)),
        "controls": list(product(THEORIES, CONTROLS)),
        "names": list(product((f"{theory}_short" for theory in THEORIES), INVENTED_SHORT)),
    }
    for family, pairs in families.items():
        for method, versus in pairs:
            if method in of and versus in of:
                yield {"family": family, "method": method, "versus": versus, **contrast(of[method], of[versus])}


def _patterns(answers: pd.DataFrame) -> Iterator[Row]:
    """The paper counts problems: an item once in each order and sample."""
    if not set(MAIN_METHODS) <= set(answers["method"]):
        return
    right = answers.pivot(index=["phenomenon", "item", "order", "sample"], columns="method", values="correct")
    for phenomenon, rows in right[list(MAIN_METHODS)].dropna().groupby("phenomenon"):
        for pattern, winners in PATTERNS.items():
            count = (rows == [int(method in winners) for method in MAIN_METHODS]).all(axis=1).sum()
            yield {"phenomenon": phenomenon, "pattern": pattern, "count": int(count), "problems": len(rows)}


def _correlations(accuracy: pd.DataFrame, keys: Sequence[str]) -> Iterator[Row]:
    """A point is one method's means. The points share their questions, so there is no test."""
    for (values, rows), length in product(accuracy.groupby(list(keys), sort=False), ("prompt_tokens", "reply_tokens")):
        points = rows[[length, "accuracy"]].dropna()
        if len(points) >= 3:
            varies = (np.ptp(points.to_numpy(), axis=0) > 1e-9).all()
            r = stats.pearsonr(points[length], points["accuracy"]).statistic if varies else np.nan
            yield {**dict(zip(keys, values, strict=True)), "length": length, "points": len(points), "r": r, "r2": r**2}
