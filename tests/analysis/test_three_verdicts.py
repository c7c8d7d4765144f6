import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pragmaprobe as pp
from pragmaprobe.analysis.intervals import Estimate, mean_interval, proportion_difference, sign_flip_p
from pragmaprobe.analysis.power import CHANGED, planned_accuracy, planned_difference
from pragmaprobe.analysis.seeds import joint_change, resampled_means, widened_by_seeds
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.analysis.verdicts import significant_shares
from pragmaprobe.data.pairs import KINDS
from pragmaprobe.evaluation.answer_contrasts import answer_contrasts, corrected, pair_tests
from pragmaprobe.findings.context import gain_sentences
from tests import planted


def contrast(gains):
    items = np.arange(len(gains))
    change = proportion_difference(gains, items)
    row = {"low": change.low, "high": change.high, "groups": len(gains), "p": sign_flip_p(gains, items)}
    return significant_shares(pd.DataFrame([row]))


def gains(fixed, broken, count):
    return np.repeat([1.0, -1.0, 0.0], [fixed, broken, count - fixed - broken])


@pytest.mark.parametrize(
    ("counts", "bound", "verdict"),
    [
        ((40, 10, 200), 0.05, "effect"),
        ((100, 100, 2000), 0.05, "no effect"),
        ((100, 100, 2000), 0.01, "inconclusive"),
        ((12, 10, 100), 0.05, "inconclusive"),
        ((0, 0, 20), 0.05, "inconclusive"),
    ],
)
def test_no_effect_needs_an_interval_within_the_bound(counts, bound, verdict):
    assert with_verdicts({"contrasts": contrast(gains(*counts))}, bound)["contrasts"]["verdict"].item() == verdict


@pytest.mark.parametrize("source", ["a run", "a dry run"])
def test_the_detectable_effect_is_found_in_about_four_runs_of_five(source):
    count, generator = 400, np.random.default_rng(0)
    size = (contrast(gains(50, 50, count)) if source == "a run" else planned_accuracy({"set": count}, 1))[
        "detectable"
    ].item()
    draws = generator.multinomial(count, [(CHANGED + size) / 2, (CHANGED - size) / 2, 1 - CHANGED], 1000)
    power = np.mean([stats.binomtest(fixed, fixed + broken).pvalue < 0.05 for fixed, broken, _ in draws])
    assert 0.73 < power < 0.87


def test_a_planned_difference_has_that_power_in_students_test():
    size = planned_difference({"set": 16}, 3, "a score")["detectable"].item()
    assert stats.nct.sf(stats.t.ppf(1 - 0.05 / 6, 15), 15, size * 4) == pytest.approx(0.8, abs=0.02)


def test_seeds_that_disagree_widen_an_interval_to_students_and_seeds_that_agree_leave_it():
    items, noise = np.arange(5000), np.random.default_rng(0).normal(0, 0.01, (3, 5000))
    values = noise + np.array([[0.1], [0.2], [0.6]])
    joint = widened_by_seeds(mean_interval(values.mean(0), items), [values.mean(1)])
    assert (joint.low, joint.high) == pytest.approx(
        stats.ttest_1samp(values.mean(1), 0).confidence_interval(), abs=1e-3
    )
    assert widened_by_seeds(Estimate(1, 0, 2), [np.ones(3)]) == Estimate(1, 0, 2)


def graded(right, blind):
    numbers = dict.fromkeys(("margin", "gold_logprob", "correct_by_sum"), 0.0)
    rows = np.arange(400)
    columns = {"correct": 1.0 * (rows < right), "correct_without_context": 1.0 * (rows < blind)}
    return pd.DataFrame({"cluster": rows, "gold_type": "", **numbers, **columns})


def verdicts(tuned):
    rows = pd.DataFrame(answer_contrasts(tuned, {None: graded(100, 100)})).assign(versus="base")
    return with_verdicts({"contrasts": corrected(rows, rows["versus"] == "base")}, 0.05)["contrasts"].set_index(
        "metric"
    )


@pytest.mark.parametrize(("blind", "share", "verdict"), [(200, 1, "no effect"), (125, 0.25, "effect")])
def test_a_gain_that_the_options_alone_give_does_not_need_the_context(blind, share, verdict):
    rows = verdicts({0: graded(200, blind)})
    assert rows.loc["accuracy_without_context", "share"] == pytest.approx(share)
    assert rows.loc["accuracy_from_context", "difference"] == pytest.approx(0.25 * (1 - share))
    assert rows["verdict"].tolist() == ["effect", "effect", verdict]
    said = " ".join(gain_sentences(rows.reset_index().assign(series="DPO"), "the set"))
    assert f"DPO keeps {25 * share:+.1f} of its +25.0 points ({share:.0%}," in said
    assert ("is significant after correction for DPO" if verdict == "effect" else "is under 5 points for DPO") in said


def test_a_gain_that_one_seed_of_three_brings_is_inconclusive():
    row = verdicts({0: graded(100, 100), 1: graded(100, 100), 2: graded(300, 100)}).loc["accuracy"]
    assert row["reliable"] and row["verdict"] == "inconclusive" and row["detectable"] > row["difference"]


@pytest.mark.parametrize(
    ("intent", "groups", "verdict"),
    [((1, 4, 8), 40, "effect"), ((0, 0, 0), 40, "no effect"), ((4, 4, 4), 6, "inconclusive")],
)
def test_a_crossover_has_three_verdicts(intent, groups, verdict):
    labels = planted.labels(groups)
    rows = pp.crossover_from_states(planted.states(labels, (4, 4, 4), intent), labels).tables["crossovers"]
    assert rows.query("space == 'standardised'")["verdict"].item() == verdict


def test_a_band_over_two_seeds_stays_within_its_measures_range():
    labels = planted.labels(10)
    states = {"base": planted.states(labels, [2], [2])}
    for seed, intent in enumerate((0, 9)):
        states |= {f"{name}, run {seed}": planted.states(labels, [2], [intent], seed=ord(name) + seed) for name in "AB"}
    tables = pp.compare_from_states(states, labels).tables
    contrasts, pooled = (
        tables["model_contrasts"],
        tables["conditions"].query("measure == 'relative' and factor == 'intent'"),
    )
    assert contrasts.query("measure == 'accuracy'")[["band_low", "band_high"]].abs().max(axis=None) == 1
    assert contrasts.query("measure == 'shift' and against == 'base'")["band_low"].min() >= 0
    assert set(pooled["low"]) == {0} and set(pooled["high"]) == {2}


def test_a_bound_in_points_is_refused():
    with pytest.raises(pp.PragmaprobeError, match=r"0\.05 is 5 points"):
        with_verdicts({}, 5)


def test_pairs_that_one_seed_gets_right_and_another_wrong_are_inconclusive():
    hits = {0: lambda pair: (1, pair < 60), 1: lambda pair: (pair >= 20, 0)}
    rows = [
        (seed, pair, *each)
        for seed in hits
        for pair in range(100)
        for each in zip(KINDS, hits[seed](pair), strict=True)
    ]
    answers = pd.DataFrame(rows, columns=["seed", "cluster", "gold_type", "correct"]).astype({"correct": float})
    [row] = with_verdicts(pair_tests(answers.assign(model="m"), ["model"]), 0.05)["pair_tests"].itertuples()
    assert (row.difference, row.reliable, row.verdict) == (pytest.approx(0.2), True, "inconclusive")


def test_seeds_that_differ_at_a_quiet_layer_do_not_blow_up_the_band_of_a_noisy_one():
    generator, items = np.random.default_rng(0), np.arange(100)
    # The first layer's items hardly vary, and its seeds lie 0.1 apart. The second's differ by 1, and its seeds by luck.
    runs = [
        resampled_means(generator.normal([luck, gain], [0.001, 1], size=(100, 2)), items, 0)
        for gain in (3, 0)
        for luck in (0, 0.1)
    ]
    score = joint_change(runs[:2], runs[2:], 0.05, 1e-5).score
    assert 1 < score.band_low[1] < 3 < score.band_high[1] < 5
    assert score.band_low[0] < -0.1 and score.band_high[0] > 0.1
