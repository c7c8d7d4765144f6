"""Pick the best option, so that a tie favours none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pragmaprobe.storage import digest

_ROUNDING = 1e-6
"""Means of equal float32 values differ by less than this share of them."""


@dataclass(frozen=True)
class Pick:
    choice: int
    """The best option's place. Among tied ones it is drawn by lot, the same in every run."""
    correct: float
    """1 or 0; in a tie, the chance that a lot falls on the gold."""
    tied: int


def pick(scores: Sequence[float] | np.ndarray, gold: int, lot: object, size: float | None = None) -> Pick:
    """`size` is that of the log-probabilities, where the scores are differences of them."""
    values = np.asarray(scores)
    tolerance = _ROUNDING * abs(values.max() if size is None else size)
    best = np.flatnonzero(values >= values.max() - tolerance).tolist()
    if len(best) == 1:
        return Pick(best[0], int(best[0] == gold), tied=0)
    return Pick(best[int(digest(lot), 16) % len(best)], (gold in best) / len(best), tied=1)


def tie_sentences(answers: pd.DataFrame) -> list[str]:
    """For a study's finding. The counts cover all rules, orders and seeds."""
    return [
        f"The best options tie in {count} of the {scored} scored answers of {model}; a tie counts as a guess."
        for model, count, scored in counted(answers, "tied")
    ]


def counted(answers: pd.DataFrame, flag: str) -> list[tuple[str, int, int]]:
    """Each model with a flagged answer: how many are flagged, and of how many. Written replies have no flags."""
    if flag not in answers:
        return []
    flags = answers.groupby("model", sort=False)[flag]
    return [(str(model), int(own.sum()), int(own.count())) for model, own in flags if own.sum()]
