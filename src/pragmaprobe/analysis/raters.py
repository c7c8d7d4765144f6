"""A 95% interval for a mean over questions that a pool of people rated, each of them several."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Shaped
from scipy import sparse, stats

from pragmaprobe.analysis.intervals import LEVEL, Estimate, mean_interval


@dataclass(frozen=True)
class Ratings:
    """One entry for each rater of each question."""

    value: Float[np.ndarray, "rating"]
    """The question's, from all its raters."""
    without: Float[np.ndarray, "rating"]
    """The question's without this rater, or NaN where it would have none."""
    question: Shaped[np.ndarray, "rating"]
    cluster: Shaped[np.ndarray, "rating"]
    rater: Shaped[np.ndarray, "rating"]


def rated_interval(ratings: Ratings, bounds: tuple[float, float]) -> Estimate:
    """The mean over questions, with an interval within `bounds` that covers the choice of questions and of raters.

    A rater brings the same taste to every question, which an interval over questions takes for a fact about the
    answers. So that interval is widened by what a jackknife over raters finds beyond the noise that it already holds.
    """
    first = np.unique(ratings.question, return_index=True)[1]
    over_questions = mean_interval(ratings.value[first], ratings.cluster[first], bounds=bounds)
    mean = float(np.clip(over_questions.value, *bounds))
    added = _squared_reach_of_raters(ratings, mean, len(first))
    low = mean - np.sqrt((mean - over_questions.low) ** 2 + added)
    high = mean + np.sqrt((over_questions.high - mean) ** 2 + added)
    return Estimate(mean, *np.clip([low, high], *bounds).tolist())


def _squared_reach_of_raters(ratings: Ratings, mean: float, questions: int) -> float:
    """NaN where one rater's leaving would leave nothing."""
    raters, clusters = (np.unique(each, return_inverse=True)[1] for each in (ratings.rater, ratings.cluster))
    dropped = np.isnan(ratings.without)
    left = questions - np.bincount(raters, weights=dropped)
    if not left.all():
        return np.nan
    # A rater's shifts add up to the change in the mean when that rater is left out.
    shifts = (np.where(dropped, mean, ratings.without) - ratings.value) / left[raters]
    by_cluster = sparse.csr_array((shifts, (raters, clusters)))
    shrink = (len(left) - 1) / len(left)
    variance, noise = shrink * np.sum(by_cluster.sum(axis=1) ** 2), shrink * np.sum(by_cluster.data**2)

    # Where a few raters did most of the work, the others add little to what is known about raters.
    loads = np.bincount(raters, weights=1 / _raters_of_question(ratings.question))
    freedom = max(np.sum(loads**2) ** 2 / np.sum(loads**4) - 1, 1)
    upper = (1 + LEVEL) / 2
    return max(float(stats.t.ppf(upper, freedom) ** 2 * variance - stats.norm.ppf(upper) ** 2 * noise), 0)


def _raters_of_question(questions: np.ndarray) -> np.ndarray:
    _, places, counts = np.unique(questions, return_inverse=True, return_counts=True)
    return counts[places]
