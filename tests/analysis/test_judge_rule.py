from collections import Counter

import numpy as np
import pytest

from pragmaprobe.analysis.judge_rule import audit_outcome


def outcomes(questions, gaps, chances, runs):
    """A judge that gives the gold 10, and the paraphrase one of `gaps` more than the distractor."""
    drawn = np.random.default_rng(questions).choice(gaps, (runs, questions), p=chances)
    gold = np.full(questions, 10.0)
    found = [audit_outcome(np.c_[5.5 + gap / 2, gold], np.c_[5.5 - gap / 2, gold]).outcome for gap in drawn]
    return {outcome: count / runs for outcome, count in Counter(found).items()}


@pytest.mark.parametrize("questions", [4, 12, 20, 60])
@pytest.mark.parametrize(
    ("gaps", "chances"),
    [([6, 0], [0.8, 0.2]), ([0.2, 8.2], [0.9, 0.1]), ([2, -8], [0.9, 0.1])],
    ids=["80% wins", "a gap of 0.1 from rare leaps", "a gap of 0.1 with rare blunders"],
)
def test_a_judge_on_the_bar_seldom_passes_or_fails(questions, gaps, chances):
    shares = outcomes(questions, gaps, chances, runs=150)
    assert shares.get("passed", 0) <= 0.07 and shares.get("failed", 0) <= 0.07


@pytest.mark.parametrize(
    ("gaps", "chances", "outcome"),
    [([6, 0], [0.98, 0.02], "passed"), ([6, -6], [0.5, 0.5], "failed"), ([0.1, 0.3], [0.5, 0.5], "failed")],
)
def test_sixty_questions_settle_a_good_or_a_useless_judge(gaps, chances, outcome):
    assert outcomes(60, gaps, chances, runs=50)[outcome] >= 0.9


def test_twelve_right_of_twelve_is_not_yet_a_pass():
    assert outcomes(12, [6], [1], runs=1) == {"inconclusive": 1}
