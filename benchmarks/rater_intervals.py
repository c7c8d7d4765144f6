"""How often human-study's 95% intervals cover the truth, on simulated raters.

python benchmarks/rater_intervals.py [RUNS]
"""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pragmaprobe.analysis.intervals import mean_interval
from pragmaprobe.data.arm_key import ARM
from pragmaprobe.evaluation.ranking_tables import ranking_tables

QUALITY = np.array([1.0, 0.0, 0.0])


@dataclass(frozen=True)
class Design:
    questions: int = 64
    raters: int = 12
    each: int = 3
    taste: float = 0.7
    """The spread of a rater's liking for a system. The answers' own spread, and the noise, are 1."""
    busiest: float = 1
    """How much likelier two of the raters are to rank a question."""
    grouped: int = 0
    """This many of the questions form one group."""


DESIGNS = {
    "the default, raters alike": Design(taste=0),
    "the default": Design(),
    "three raters": Design(raters=3),
    "one rater a question": Design(raters=4, each=1),
    "two raters do most": Design(each=2, busiest=15),
    "one large group": Design(grouped=40),
    "six questions": Design(questions=6, raters=3),
}


def points_of(liking: np.ndarray) -> np.ndarray:
    return liking.argsort(axis=-1).argsort(axis=-1) + 1.0


def truth(design: Design, chance: np.random.Generator) -> dict[str, float]:
    """From a million questions, each with two raters of its own."""
    shared = QUALITY + chance.normal(size=(10**6, 1, 3))
    points = points_of(shared + np.hypot(design.taste, 1) * chance.normal(size=(10**6, 2, 3)))
    spearman = np.mean(np.sum((points[:, 0] - 2) * (points[:, 1] - 2), axis=1)) / 2
    measures = {"points": points[..., 0].mean(), "difference": 0.0, "spearman": spearman}
    return measures | {"kendall_w": (1 + (design.each - 1) * spearman) / design.each}


def ranked(design: Design, chance: np.random.Generator) -> pd.DataFrame:
    tastes, answers = design.taste * chance.normal(size=(design.raters, 3)), chance.normal(size=(design.questions, 3))
    odds = np.where(np.arange(design.raters) < 2, design.busiest, 1)
    rows = []
    for item in range(design.questions):
        cluster = 0 if item < design.grouped else item
        for rater in chance.choice(design.raters, design.each, replace=False, p=odds / odds.sum()):
            points = points_of(QUALITY + answers[cluster] + tastes[rater] + chance.normal(size=3))
            rows += [(item, item, cluster, rater, *pair) for pair in zip("abc", points, strict=True)]
    table = pd.DataFrame(rows, columns=["item", "question", "cluster", "rater", "system", "points"])
    return table.assign(**dict.fromkeys([*ARM, "dataset"], ""))


def coverage(design: Design, runs: int) -> pd.Series:
    chance = np.random.default_rng(0)
    true, outcomes = truth(design, chance), []
    for _ in range(runs):
        table = ranked(design, chance)
        tables = ranking_tables(table)
        row = tables["points"].iloc[0].to_dict() | tables["differences"].iloc[-1].to_dict()
        row |= tables["agreement"].iloc[0].to_dict() if "agreement" in tables else {}
        given = [name for name in true if pd.notna(row.get(f"{name}_low"))]
        outcome = {name: row[f"{name}_low"] <= true[name] <= row[f"{name}_high"] for name in given}
        first = table[table["system"] == "a"]
        alone = mean_interval(first["points"].to_numpy(), first["cluster"].to_numpy(), bounds=(1, 3))
        outcomes.append(outcome | {"points, over questions alone": alone.low <= true["points"] <= alone.high})
    return pd.DataFrame(outcomes).astype(float).mean()


if __name__ == "__main__":
    runs = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    print(pd.DataFrame({name: coverage(design, runs) for name, design in DESIGNS.items()}).T.round(3).to_string())
