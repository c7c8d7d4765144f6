"""Accuracy from answers that repeat each item over option orders and samples."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pragmaprobe.analysis.intervals import LEVEL, proportion_difference, proportion_interval, sign_flip_p, wilson
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.evaluation.multiple_choice import baselines

_TRIAL = ["item", "cluster", "order", "sample"]


def accuracy(answers: pd.DataFrame) -> dict[str, Any]:
    """Each item counts once, however many orders it has. `wilson_...` takes every answer as independent."""
    items = answers.groupby(["item", "cluster"], as_index=False, sort=False)["correct"].mean()
    estimate = proportion_interval(items["correct"].to_numpy(), items["cluster"].to_numpy(), trials=len(answers))
    parsed = float(answers["choice"].notna().groupby(answers["item"]).mean().mean())
    naive = wilson(estimate.value, len(answers), stats.norm.ppf((1 + LEVEL) / 2))
    return {
        "items": len(items),
        "answers": len(answers),
        "accuracy": estimate.value,
        "low": estimate.low,
        "high": estimate.high,
        "wilson_low": float(naive[0]),
        "wilson_high": float(naive[1]),
        "unparsed": 1 - parsed,
        "parsed_accuracy": estimate.value / parsed if parsed else np.nan,
    }


def order_sensitivity(answers: pd.DataFrame) -> dict[str, float]:
    """`consistency` is the share of items with one option chosen in all orders. The shares are of parsed answers."""
    picks = answers.groupby(["item", "sample"])["option"]
    steady = (picks.nunique() == 1) & (picks.count() == picks.size())
    # An item with fewer options has fewer orders, and the later orders would differ in their items.
    common = answers["order"] <= answers.groupby("item")["order"].max().min()
    by_order = answers[common].groupby("order")["correct"].mean()
    chosen = answers.dropna(subset="choice")
    if chosen.empty:
        favourite, shares = np.nan, (np.nan, np.nan)
    else:
        favourite = int(chosen["choice"].mode().iloc[0])
        shares = (chosen["choice"] == favourite).mean(), (chosen["gold"] == favourite).mean()
    return {
        "orders": answers["order"].nunique(),
        "worst_order": by_order.min(),
        "best_order": by_order.max(),
        "consistency": steady.mean() if len(by_order) > 1 else np.nan,
        "favourite": favourite,
        "favourite_share": shares[0],
        "gold_share": shares[1],
    }


def contrast(first: pd.DataFrame, second: pd.DataFrame) -> dict[str, Any]:
    """The first's accuracy minus the second's, on the orders and samples that both have."""
    both = first[[*_TRIAL, "correct"]].merge(second[[*_TRIAL, "correct"]], on=_TRIAL, validate="one_to_one")
    if both.empty:
        return {"difference": np.nan, "low": np.nan, "high": np.nan, "groups": np.nan, "p": 1.0}
    both["gain"] = both["correct_x"] - both["correct_y"]
    items = both.groupby(["item", "cluster"], as_index=False)["gain"].mean()
    change = proportion_difference(items["gain"].to_numpy(), items["cluster"].to_numpy())
    p = sign_flip_p(both["gain"].to_numpy(), both["cluster"].to_numpy())
    groups = items["cluster"].nunique()
    return {"difference": change.value, "low": change.low, "high": change.high, "groups": groups, "p": p}


def reference_levels(questions: QuestionSet, human: Mapping[str, float]) -> dict[str, pd.DataFrame]:
    """Chance, picking by length, and people, on these very items: for the whole set, and for each phenomenon."""

    def levels(part: QuestionSet) -> dict[str, float]:
        people = float(np.mean([human.get(question.item, np.nan) for question in part.questions]))
        return {"items": len(part), **baselines(part), "human": people}

    rows = [
        {"phenomenon": name, **levels(replace(questions, questions=own))}
        for name in dict.fromkeys(question.phenomenon for question in questions.questions)
        if name and (own := tuple(question for question in questions.questions if question.phenomenon == name))
    ]
    whole = {"levels": pd.DataFrame([levels(questions)])}
    return whole | {"phenomenon_levels": pd.DataFrame(rows)} if rows else whole
