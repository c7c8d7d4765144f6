"""The intervals and verdicts on values for each question: accuracies, margins, judges' scores and edits' effects."""

import numpy as np
import pandas as pd
from scipy.special import expit

from pragmaprobe.analysis.effects import mean_of, share_of
from pragmaprobe.analysis.intervals import (
    ALPHA,
    Estimate,
    holm,
    mean_interval,
    proportion_difference,
    proportion_interval,
    sign_flip_p,
)
from pragmaprobe.analysis.judge_rule import LEAST_GAP, LEAST_WINS, audit_outcome
from pragmaprobe.analysis.lnrs import length_factor, relative_score
from pragmaprobe.interventions.effects.tests import effect_tests

DESIGNS = {
    "equal groups": [2] * 48,
    "unequal groups": [48, 32, 24, 16, 12, 8, 8, 8] + [4] * 20,
    "one huge group": [340] + [4] * 20,
    "repeated rows": [20] * 12,
    "few groups": [8] * 5,
    "heavy tails": [1] * 24,
    "skewed": [1] * 24,
}
"""The size of each group."""
SHUFFLES, TESTS = 20, 4

Outcome = dict[str, float]


def noise(kind: str, shape: int | tuple[int, ...], generator: np.random.Generator) -> np.ndarray:
    """With a mean of 0: Student's t with 3 degrees of freedom, a log-normal, or a normal."""
    if kind == "heavy tails":
        return generator.standard_t(3, shape)
    if kind == "skewed":
        return generator.lognormal(size=shape) - np.exp(0.5)
    return generator.normal(size=shape)


def covered(estimate: Estimate, truth: float) -> float:
    return np.nan if np.isnan(estimate.low) else estimate.low <= truth <= estimate.high


def question_run(kind: str, seed: int) -> Outcome:
    generator = np.random.default_rng([seed, 500])
    count = len(DESIGNS[kind])
    groups = np.arange(count).repeat(DESIGNS[kind])

    def rows(draw) -> np.ndarray:
        return draw(count)[groups] if kind == "repeated rows" else draw(len(groups))

    def values() -> np.ndarray:
        return noise(kind, count, generator)[groups] + 0.5 * rows(lambda size: noise(kind, size, generator))

    def hits(share: float) -> np.ndarray:
        return (rows(generator.random) < generator.beta(2 * share, 2 * (1 - share), count)[groups]).astype(int)

    def scores(mean: float) -> np.ndarray:
        return 1 + 3 * np.sum([hits((mean - 1) / 9) for _ in range(3)], axis=0)

    base, gold = hits(0.5), scores(8)
    model, twin = relative_score(scores(6), gold), relative_score(scores(6), gold)
    lnrs = model * length_factor(60 + 20 * values(), np.full(len(groups), 10.0), 100)
    family = holm([sign_flip_p(hits(0.5) - base, groups) for _ in range(3)])
    return {
        "covers: an accuracy of 50%": covered(proportion_interval(base, groups), 0.5),
        "covers: an accuracy of 90%": covered(proportion_interval(hits(0.9), groups), 0.9),
        "covers: no change in accuracy": covered(proportion_difference(hits(0.5) - base, groups), 0),
        "covers: a change of 20 points": covered(proportion_difference(hits(0.7) - base, groups), 0.2),
        "covers: a rare change of 5 points": covered(proportion_difference(hits(0.05), groups), 0.05),
        "covers: a mean margin": covered(mean_interval(1 + values(), groups), 1),
        "covers: points on a scale": covered(mean_interval(scores(9), groups, bounds=(1, 10)), 9),
        "covers: RS": covered(model.interval(groups), 6 / 8),
        "covers: LNRS": covered(lnrs.interval(groups), 6 / 8 * expit(-0.5)),
        "covers: a difference in RS": covered(model.minus(twin, groups), 0),
        "false: a change in accuracy, in three arms": family.min() < ALPHA,
        "finds: a change of 40 points": sign_flip_p(hits(0.9) - base, groups) < ALPHA,
    }


def edit_run(kind: str, seed: int) -> Outcome:
    """An edit is measured in pairs, each of which is a group of its own, so only their number and noise vary."""
    if kind in ("unequal groups", "one huge group", "repeated rows"):
        return {}
    generator = np.random.default_rng([seed, 600])
    pairs = 5 if kind == "few groups" else 12

    def claimed(between: float, planted: float = 0, tests: int = TESTS) -> pd.DataFrame:
        effects = noise(kind, (tests, SHUFFLES + 2, pairs), generator)
        effects += between * noise(kind, (tests, SHUFFLES + 2, 1), generator)
        effects[0, 0] += planted
        return effect_tests([({}, own) for own in effects])

    wholes, alone = 0.5 + generator.exponential(size=pairs), claimed(0)
    parts = 0.4 * wholes + 0.3 * noise(kind, pairs, generator)
    return {
        "false: an edit's effect, with noise from pairs alone": alone["reliable"].any(),
        "false: an edit's uncorrected p": (alone["p"] <= ALPHA).mean(),
        "false: an edit's effect, where any direction moves all pairs": claimed(2)["reliable"].any(),
        "false: intent outdoes form": alone["beats_form"].mean(),
        "finds: an edit's effect": claimed(0.5, 4)["reliable"].iloc[0],
        "covers: an edit's mean effect": covered(mean_of(parts), 0.6),
        "covers: a share of a gain": covered(share_of(parts, wholes), 0.4),
    }


def audit_run(kind: str, seed: int) -> Outcome:
    """A judge's audit takes one question from each group, so only their number varies. Judges lie right on a bar."""
    if kind not in ("equal groups", "few groups"):
        return {}
    generator = np.random.default_rng([seed, 700])
    count = 12 if kind == "few groups" else 60

    def outcome(wins: float, gap: float) -> str:
        ahead = np.where(generator.random(count) < wins, gap / wins * generator.uniform(0.5, 1.5, count), 0)
        gold = np.full(count, 10.0)
        return audit_outcome(np.c_[2 + 10 * ahead, gold], np.c_[np.full(count, 2), gold]).outcome

    at_bars = outcome(LEAST_WINS, 0.4), outcome(1, LEAST_GAP)
    return {
        "false: a pass or a failure, at the bar for wins": at_bars[0] != "inconclusive",
        "false: a pass or a failure, at the bar for the gap": at_bars[1] != "inconclusive",
        "finds: a good judge": outcome(0.98, 0.5) == "passed",
        "finds: a judge at chance": outcome(0.5, 0.1) == "failed",
    }
