"""Effects over items, and correlations with people, against scipy and planted answers."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import pdist

import pragmaprobe as pp
from pragmaprobe.analysis.correlation import Rated, bounded
from pragmaprobe.analysis.design import crossed, without_factors
from pragmaprobe.analysis.item_effects import Pairing
from pragmaprobe.analysis.power import items_needed
from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.analysis.tables.rated_layers import SAMPLES, Ratings
from tests import planted


def assert_same_test(row, test):
    expected = [test.statistic, test.df, test.pvalue, *test.confidence_interval()]
    np.testing.assert_allclose([row[name] for name in ("t", "df", "p", "low", "high")], expected)


def test_effects_are_paired_t_tests_on_the_whole_items():
    values = np.random.default_rng(0).normal(size=(12, 4)) + 10 * np.arange(12)[:, None]
    design = crossed(planted.labels(12).drop(index=47))
    form, intent, both = Pairing(design).effects(values.ravel()[:-1])
    a, b, c, d = values[:-1].T
    assert_same_test(form, stats.ttest_rel((c + d) / 2, (a + b) / 2))
    assert_same_test(intent, stats.ttest_rel((b + d) / 2, (a + c) / 2))
    assert_same_test(both, stats.ttest_rel(d - c, b - a))
    assert both["contrast"] == "(interrogative − declarative) × (request − assertive)" and both["items"] == 11


def test_the_whole_items_are_tested_even_where_most_are_broken():
    design = crossed(pd.DataFrame({"word": ["x", "y"] * 6, "item": [0, 0, 1, 1, 2, 2, 3, 4, 5, 6, 7, 8]}), ["word"])
    [effect] = Pairing(design).effects(np.arange(12.0) ** 2)
    assert (effect["paired"], effect["items"], effect["difference"]) == (True, 3, 5)


def test_a_mean_that_is_repeated_for_each_participant_gives_no_ceiling():
    assert np.isnan(pp.stats.noise_ceiling(np.repeat(np.arange(9), 4), np.repeat(np.arange(9), 4)))


def test_a_factor_between_items_gets_welchs_test():
    labels = pd.DataFrame(
        {"list": np.repeat(["a", "b"], [10, 16]), "word": ["x", "y"] * 13, "item": np.arange(26) // 2}
    )
    values = np.random.default_rng(1).normal(size=(13, 2)) * np.repeat([1, 4], [5, 8])[:, None]
    between, within, both = Pairing(crossed(labels, ["list", "word"])).effects(values.ravel())
    gains = values[:, 1] - values[:, 0]
    assert_same_test(between, stats.ttest_ind(values[5:].mean(1), values[:5].mean(1), equal_var=False))
    assert_same_test(both, stats.ttest_ind(gains[5:], gains[:5], equal_var=False))
    assert within["difference"] == pytest.approx((gains[5:].mean() + gains[:5].mean()) / 2)
    assert (between["paired"], within["paired"]) == (False, True)


def test_the_items_needed_give_the_power_that_is_promised():
    def power(items):
        return stats.nct.sf(stats.t.isf(0.05 / 6, items - 1), items - 1, 0.5 * items**0.5)

    assert power(items_needed(0.5, 3) - 2) < 0.8 <= power(items_needed(0.5, 3)) + 0.005


def test_correlations_are_scipys():
    one, other = np.random.default_rng(2).lognormal(size=(2, 40)).round(1)
    assert pp.stats.correlation(one, other).value == pytest.approx(stats.pearsonr(one, other).statistic)
    assert pp.stats.correlation(one, other, ranks=True).value == pytest.approx(stats.spearmanr(one, other).statistic)
    assert np.isnan(pp.stats.correlation(5 + 1e-6 * one, other, ranks=True).value)


def test_copies_of_an_item_do_not_narrow_the_interval_and_pairing_does():
    generator = np.random.default_rng(3)
    people, noise, more = generator.normal(size=(3, 30))
    single = pp.stats.correlation(people + noise, people)
    copied = pp.stats.correlation(*np.repeat([people + noise, people, np.arange(30)], 10, axis=1))
    assert copied.high - copied.low > 0.7 * (single.high - single.low)
    change = pp.stats.correlation_difference(people + noise, 0.8 * people + noise + 0.01 * more, people)
    assert 0 < change.low < change.high < (single.high - single.low) / 2


@pytest.mark.parametrize("by_participant", [False, True])
def test_the_ceiling_is_the_correlation_of_the_truth_with_the_means(by_participant):
    generator = np.random.default_rng(4)
    truth = generator.normal(size=400)
    responses = truth[:, None] + 3 * generator.normal(size=(400, 10)) + 3 * by_participant * generator.normal(size=10)
    items, people = np.indices(responses.shape).reshape(2, -1)
    ceiling = pp.stats.noise_ceiling(responses.ravel(), items, people if by_participant else None)
    assert ceiling == pytest.approx(stats.pearsonr(truth, responses.mean(1)).statistic, abs=0.05)


def test_rsa_is_spearmans_correlation_over_pairs_from_different_items():
    generator = np.random.default_rng(5)
    ratings, groups = generator.integers(7, size=24).astype(float), np.arange(24) // 2
    layer = generator.normal(size=(24, 5)) + ratings[:, None]
    apart = pdist(groups[:, None]) > 0
    expected = stats.spearmanr(pdist(layer)[apart], pdist(ratings[:, None])[apart]).statistic
    assert Rated.of(ratings, {"group": groups}, 0).similarity([layer]).value[0] == pytest.approx(expected)


def test_only_the_layer_that_holds_the_rating_predicts_it():
    generator = np.random.default_rng(6)
    ratings, states = generator.normal(size=80), generator.normal(size=(80, 3, 20))
    states[:, 0], states[:, 2] = 1, states[:, 2] + ratings[:, None]
    ratings[:5] = np.nan
    design = without_factors({"group": np.arange(80) // 2})
    people = Ratings(design, {"r": ratings})
    samples = people.samples(Activations(states, (0, 1, 2), design, 0))[SAMPLES].assign(seed=0)
    for _, rows in samples.groupby(["measure", "statistic"]):
        score = bounded(people._of(rows))
        assert np.isnan(score.value[0]) and score.band_low[1] < 0 < score.band_high[1] and score.band_low[2] > 0.5
