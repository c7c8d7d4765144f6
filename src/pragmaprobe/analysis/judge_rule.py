"""The rule by which a judge passes its audit, fails it, or has not shown either."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy import stats

from pragmaprobe.analysis.intervals import ALPHA, UNDEFINED, Estimate, proportion_interval
from pragmaprobe.analysis.lnrs import relative_score
from pragmaprobe.analysis.power import POWER

LEAST_WINS, LEAST_GAP = 0.8, 0.1
"""Fixed before any judge was audited. Without the gap, a judge could pass whose scores hardly move."""
FEWEST = 4
"""On fewer questions, a good judge's bad luck would be called a failure too often."""

Scores = Float[np.ndarray, "question 2"]
"""An answer's score, and that of the gold beside it. NaN where the judge gave none."""


@dataclass(frozen=True)
class Audit:
    outcome: Literal["passed", "failed", "inconclusive"]
    wins: Estimate
    """The share of questions in which the paraphrase is ahead. A tie, or a question left unscored, is no win."""
    gap: Estimate
    """The paraphrase's relative score minus the distractor's."""


def audit_outcome(paraphrase: Scores, distractor: Scores) -> Audit:
    """A judge passes if both 95% intervals lie above their bars, and fails if either lies below its bar."""
    ahead = paraphrase[:, 0] / paraphrase[:, 1] - distractor[:, 0] / distractor[:, 1]
    wins = proportion_interval((ahead > 1e-9).astype(int), np.arange(len(ahead))) if len(ahead) else UNDEFINED
    scored = ~np.isnan(ahead)
    gap = _gap(paraphrase[scored], distractor[scored]) if scored.any() else UNDEFINED
    if len(ahead) >= FEWEST and (wins.high < LEAST_WINS or gap.high < LEAST_GAP):
        return Audit("failed", wins, gap)
    return Audit("passed" if wins.low >= LEAST_WINS and gap.low >= LEAST_GAP else "inconclusive", wins, gap)


def passable(questions: int) -> float:
    """The true share of wins at which a judge has an 80% chance to clear that bar. NaN if no judge can."""
    items = np.arange(questions)
    enough = [wins for wins in range(questions + 1) if proportion_interval(items < wins, items).low >= LEAST_WINS]
    return round(float(stats.beta.ppf(POWER, enough[0], questions - enough[0] + 1)), 3) if enough else np.nan


def _gap(paraphrase: Scores, distractor: Scores) -> Estimate:
    """A judge's scores can be alike in all but a few questions, which a sample may miss.

    So the interval is never narrower than the share of questions that could have gone unseen, each with a gap of 1.
    """
    gap = relative_score(*paraphrase.T).minus(relative_score(*distractor.T), np.arange(len(paraphrase)))
    unseen = 1 - ALPHA ** (1 / len(paraphrase))
    low, high = np.minimum(gap.low, gap.value - unseen), np.maximum(gap.high, gap.value + unseen)
    return Estimate(gap.value, float(low), float(high))
