"""Choose a learning rate from its trials on dev data, and tabulate them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.intervals import proportion_interval
from pragmaprobe.data.tidy import without
from pragmaprobe.errors import PragmaprobeError

SEARCH_SEED = 0
"""Not `--seed`, so that a run that gains seeds keeps its rates."""
Trial = Mapping[str, Any]
"""A part whose `answers` hold each dev item's `correct`, `margin` and `cluster`, or None if training diverged."""


def best_rate(trials: Sequence[Trial]) -> float:
    """By dev accuracy; a tie goes to the wider mean margin."""
    if not (finished := [trial for trial in trials if trial["answers"]]):
        raise PragmaprobeError("Training diverged at every rate; give lower ones in --search-rate, with a new --out.")

    def merit(trial: Trial) -> list[float]:
        return [*(np.mean(trial["answers"][name]) for name in ("correct", "margin")), -trial["key"]["learning_rate"]]

    return float(max(finished, key=merit)["key"]["learning_rate"])


def search_table(trials: Sequence[Trial], arms: pd.DataFrame, arm: Sequence[str]) -> pd.DataFrame:
    """`arm` names the columns that one search's trials share, also with the `arms` that took its rate."""
    rows = []
    for trial in trials:
        rivals = [other for other in trials if all(other["key"][name] == trial["key"][name] for name in arm)]
        rates = [each["key"]["learning_rate"] for each in rivals]
        rate, answers = trial["key"]["learning_rate"], trial["answers"]
        row = without(trial["key"], "stage") | {name: trial[name] for name in ("steps", "inside_warmup")}
        row["diverged"] = not answers
        if answers:
            level = asdict(proportion_interval(np.array(answers["correct"]), np.array(answers["cluster"])))
            row |= {"n": len(answers["correct"]), "accuracy": level.pop("value"), **level}
            row["margin"] = np.mean(answers["margin"])
        chosen = bool(answers) and rate == best_rate(rivals)
        rows.append(row | {"chosen": chosen, "at_an_end": chosen and rate in (min(rates), max(rates))})
    search = pd.DataFrame(rows)
    _require_chosen_rates(search, arms, list(arm))
    return search


def _require_chosen_rates(search: pd.DataFrame, arms: pd.DataFrame, arm: list[str]) -> None:
    """Runs that were made apart each search, and on a GPU rounding can give them different winners."""
    both = arms.merge(search.loc[search["chosen"], [*arm, "learning_rate"]], on=arm, suffixes=("", "_chosen"))
    for row in both[both["learning_rate"] != both["learning_rate_chosen"]].itertuples():
        raise PragmaprobeError(
            f"Seed {row.seed} of {row.objective} was tuned at a rate of {row.learning_rate:g}, and the search that the "
            f"run holds chose {row.learning_rate_chosen:g}. Give all seeds one --learning-rate, in a new --out."
        )
