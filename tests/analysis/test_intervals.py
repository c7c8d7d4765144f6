from dataclasses import astuple

import numpy as np
import pytest
from scipy import stats

from pragmaprobe.analysis.intervals import holm, mean_interval, proportion_difference, proportion_interval, sign_flip_p
from pragmaprobe.analysis.jackknife import jackknife
from pragmaprobe.analysis.shift import relative_shift


def test_without_clusters_the_intervals_are_students_and_wilsons():
    values = 3 + np.outer([1, -1], np.random.default_rng(0).normal(size=15)).ravel()
    assert astuple(mean_interval(values, np.arange(30)))[1:] == pytest.approx(
        tuple(stats.ttest_1samp(values, 0).confidence_interval())
    )
    for hits in (0, 7, 30):
        wilson = stats.binomtest(hits, 30).proportion_ci(method="wilson")
        estimate = proportion_interval((np.arange(30) < hits).astype(int), np.arange(30))
        assert astuple(estimate) == pytest.approx((hits / 30, *wilson))


def test_repeating_each_item_within_its_cluster_does_not_narrow_an_interval():
    values, clusters = np.random.default_rng(0).normal(size=30), np.arange(30)
    assert astuple(mean_interval(values.repeat(4), clusters.repeat(4))) == pytest.approx(
        astuple(mean_interval(values, clusters))
    )
    hits = (values > 0).astype(int)
    once, repeated = proportion_interval(hits, clusters), proportion_interval(hits.repeat(4), clusters.repeat(4))
    assert once.low - 0.01 < repeated.low <= once.low and once.high <= repeated.high < once.high + 0.01


def test_intervals_cover_a_planted_value_in_clustered_data():
    rng, clusters, covered = np.random.default_rng(0), np.arange(60).repeat(2), []
    for _ in range(600):
        before, after = ((rng.random(120) < rng.beta(*shape, 60).repeat(2)).astype(int) for shape in ((1, 2), (1, 1)))
        level, change = proportion_interval(before, clusters), proportion_difference(after - before, clusters)
        covered.append((level.low <= 1 / 3 <= level.high, change.low <= 1 / 6 <= change.high))
    assert np.mean(covered, axis=0) == pytest.approx([0.95, 0.95], abs=0.025)


def test_the_jackknife_is_that_of_leaving_each_cluster_out_with_satterthwaites_freedom():
    sizes = np.array([30, 4, 4, 9, 1])
    values, clusters = np.random.default_rng(0).normal(size=48), np.arange(5).repeat(sizes)
    moves = np.array([values[clusters != left].mean() - values.mean() for left in range(5)])
    # Each move as a linear function of the clusters' means.
    linear = np.array([np.where(np.arange(5) == left, 0, sizes) / (48 - sizes[left]) - sizes / 48 for left in range(5)])
    form, found = linear.T @ linear, jackknife(values, clusters)
    assert found.error**2 == pytest.approx(moves @ moves / np.trace(form) * np.sum((sizes / 48) ** 2))
    assert found.freedom == pytest.approx(np.trace(form) ** 2 / np.trace(form @ form))


def test_one_huge_group_among_small_ones_keeps_the_level():
    rng, clusters, missed = np.random.default_rng(0), np.arange(21).repeat([340] + [4] * 20), []
    for _ in range(100):
        hits, values = (rng.random(21) < 0.5)[clusters].astype(int), rng.normal(size=21)[clusters]
        share, mean = proportion_interval(hits, clusters), mean_interval(values, clusters)
        missed.append((not share.low <= 0.5 <= share.high, not mean.low <= 0 <= mean.high))
    assert np.mean(missed, axis=0).max() <= 0.05


def test_two_questions_on_twenty_rows_each_show_nothing():
    clusters = np.arange(2).repeat(20)
    assert proportion_interval(np.ones(40), clusters).low < 0.25 and sign_flip_p(np.ones(40), clusters) == 0.5


@pytest.mark.parametrize("points", [[4, 4, 4, 4, 3, 1], [4, 2], [4, 4, 4]])
def test_an_interval_on_a_scale_stays_within_it_and_has_a_width(points):
    found = mean_interval(np.array(points, dtype=float), np.arange(len(points)), bounds=(1, 4))
    assert 1 <= found.low < found.value - 0.5 and found.value <= found.high <= 4


def test_no_observed_change_still_has_an_interval_and_one_cluster_has_none():
    bound = stats.binomtest(0, 20).proportion_ci().high
    assert astuple(proportion_difference(np.zeros(20), np.arange(20))) == pytest.approx((0, -bound, bound))
    assert np.isnan(mean_interval(np.array([1.0, 2.0]), np.zeros(2)).low)


def test_the_sign_flip_test_is_mcnemars_and_a_full_enumeration_over_clusters():
    differences = np.array([1] * 14 + [-1] * 5 + [0] * 30)
    assert sign_flip_p(differences, np.arange(49)) == pytest.approx(stats.binomtest(14, 19).pvalue)
    pairs = np.array([[1, 1], [1, 0], [1, -1], [-1, 0], [1, 1], [0, 1], [1, 1]])
    exact = stats.permutation_test((pairs.sum(1),), np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    assert sign_flip_p(pairs.ravel(), np.arange(7).repeat(2)) == pytest.approx(exact)
    assert sign_flip_p(pairs.ravel() / 3, np.arange(7).repeat(2)) == pytest.approx(exact)
    assert sign_flip_p(np.zeros(5), np.arange(5)) == 1


def test_holm_on_a_worked_example():
    assert holm([0.04, 0.01, 0.03, 0.005, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.025, 0.6])


def test_shift_is_the_mean_of_each_items_relative_distance():
    base = np.array([[[0, 0], [3, 4]], [[1, 0], [0, 10]]], dtype=np.float32)
    tuned = np.array([[[0, 0], [3, 5]], [[1, 0], [6, 2]]], dtype=np.float32)
    assert [estimate.value for estimate in relative_shift(base, tuned, np.arange(2))] == pytest.approx([0, 0.6])
