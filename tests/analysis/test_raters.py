import numpy as np
import pytest

from pragmaprobe.analysis.intervals import mean_interval
from pragmaprobe.analysis.raters import Ratings, rated_interval

WIDE = (-np.inf, np.inf)


def ratings(chance, raters, each, taste, questions=64):
    """The true mean is 0. A rater adds their own taste to every question."""
    rater = chance.permuted(np.tile(np.arange(raters), (questions, 1)), axis=1)[:, :each]
    given = (
        taste * chance.normal(size=raters)[rater] + chance.normal(size=(questions, 1)) + chance.normal(size=rater.shape)
    )
    without = (given.sum(axis=1, keepdims=True) - given) / (each - 1 or np.nan)
    question = np.repeat(np.arange(questions), each)
    return Ratings(given.mean(axis=1)[question], without.ravel(), question, question, rater.ravel())


@pytest.mark.parametrize(("raters", "each"), [(12, 3), (3, 3), (4, 1)])
def test_the_interval_holds_its_level_where_one_over_questions_does_not(raters, each):
    chance, covered = np.random.default_rng(0), []
    for _ in range(200):
        drawn = ratings(chance, raters, each, taste=1)
        both = rated_interval(drawn, WIDE), mean_interval(drawn.value, drawn.question)
        covered.append([estimate.low <= 0 <= estimate.high for estimate in both])
    with_raters, without = np.mean(covered, axis=0)
    assert with_raters >= 0.92 and without < 0.8


def test_raters_who_share_their_taste_cost_little_width():
    chance = np.random.default_rng(0)
    drawn = [ratings(chance, 12, 3, taste=0) for _ in range(30)]
    ratios = [
        (rated_interval(each, WIDE).high - each.value.mean())
        / (mean_interval(each.value, each.question).high - each.value.mean())
        for each in drawn
    ]
    assert min(ratios) > 1 - 1e-9 and np.mean(ratios) < 1.15
