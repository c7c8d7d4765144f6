import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats as scipy_stats
from scipy.spatial.distance import pdist, squareform
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pragmaprobe as pp
from pragmaprobe import stats
from tests import planted

LABELS = planted.labels(24, tasks=6, frames=6)
STATES = planted.states(LABELS, [2, 1], [0, 1.5], width=8).astype(np.float32)
NOISE = np.random.default_rng(0).normal(size=(2, 30))


def captured(values, layers, texts=()):
    return pp.States(values, layers, "model", "raw", "last", False, texts)


def test_the_statistics_import_no_torch():
    code = "import sys, pragmaprobe as pp; pp.stats.mean_interval([1, 2]); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    "held",
    [list, np.array, pd.Series, lambda x: pd.Series(x, dtype="Int64"), lambda x: torch.tensor(x).bfloat16()],
)
def test_a_mean_has_students_interval_on_the_groups_means(held):
    values = [1, 3, 2, 6, 5, 7, 9, 11]
    alone = stats.mean_interval(held(values[:5]))
    assert (alone.low, alone.high) == pytest.approx(scipy_stats.ttest_1samp(values[:5], 0).confidence_interval())
    for groups in (list("aabbccdd"), held([5, 5, 1, 1, 2, 2, 0, 0])):
        found = stats.mean_interval(held(values), groups)
        assert (found.low, found.high) == pytest.approx(scipy_stats.ttest_1samp([2, 4, 6, 10], 0).confidence_interval())


def test_a_proportion_has_wilsons_interval_which_groups_widen():
    hits = np.arange(40) < 28
    found, grouped = stats.proportion_interval(hits), stats.proportion_interval(hits, np.arange(40) // 4)
    assert (found.low, found.high) == pytest.approx(scipy_stats.binomtest(28, 40).proportion_ci(method="wilson"))
    assert grouped.value == 0.7 and grouped.low < found.low - 0.1


def test_a_paired_difference_is_first_less_second_and_equal_answers_leave_doubt():
    first, second = NOISE[:, :5]
    found, same = stats.paired_difference(first, second), stats.paired_difference([1, 0] * 5, [1, 0] * 5)
    assert (found.low, found.high) == pytest.approx(scipy_stats.ttest_rel(first, second).confidence_interval())
    assert same.low < 0 < same.high


def test_the_paired_test_of_answers_is_mcnemars():
    first, second = [1] * 25 + [0] * 10 + [1] * 9, [0] * 25 + [1] * 19
    assert stats.paired_test(first, second) == pytest.approx(scipy_stats.binomtest(25, 35).pvalue)


@pytest.mark.parametrize("unit", [1e-12, 1, 1e9])
@pytest.mark.parametrize(("size", "tolerance"), [(3, 1e-9), (2, 0.01)])
def test_the_paired_test_flips_whole_groups_in_any_unit(unit, size, tolerance):
    first, second = NOISE[0] + 0.5, NOISE[1]
    totals = (first - second).reshape(-1, size).sum(1)
    exact = scipy_stats.permutation_test([totals], np.sum, permutation_type="samples", n_resamples=np.inf).pvalue
    found = stats.paired_test(unit * first, unit * second, np.arange(30) // size)
    assert found == pytest.approx(exact, abs=tolerance) and 0.02 < exact < 0.98


def test_holm_keeps_the_order():
    assert stats.holm(pd.Series([0.04, 0.01, 0.03], index=[2, 0, 1])) == pytest.approx([0.06, 0.03, 0.06])


@pytest.mark.parametrize("metric", ["correlation", "cosine", "euclidean"])
def test_rsa_is_spearmans_correlation_of_the_distances(metric):
    first, second = STATES[:, 0], STATES[:, 0, :5] + STATES[:, 1, :5]
    expected = scipy_stats.spearmanr(pdist(first, metric), pdist(second, metric)).statistic
    assert stats.rsa(first, torch.tensor(second), metric=metric) == pytest.approx(expected) and 0.1 < expected < 0.9
    by_layer = stats.rsa(STATES, squareform(pdist(second, metric)), metric=(metric, "precomputed"))
    assert by_layer[0] == pytest.approx(expected) != by_layer[1]


@pytest.mark.parametrize("measure", [stats.cka, stats.rsa])
def test_similarity_goes_by_the_layers_numbers_and_is_undefined_on_rounding(measure):
    values = np.stack([STATES[:, 0], 1 + np.arange(8) + 1e-6 * STATES[:, 1]], 1)
    found = measure(captured(values, (7, 3)), captured(3 * values[:, ::-1], (3, 7)))
    assert found.index.tolist() == [3, 7] and np.isnan(found[3]) and found[7] == pytest.approx(1)


@pytest.mark.parametrize("space", ["full", "pca"])
def test_distances_and_nulls_are_those_of_the_crossover_study(space, crossover):
    for name, measure in (("distances", stats.centroid_distances), ("nulls", stats.permutation_null)):
        found = measure(STATES, LABELS, space=space, seed=3)
        study = (
            crossover[name].query("space == @space").rename(columns={"low": "relative_low", "high": "relative_high"})
        )
        pd.testing.assert_frame_equal(found, study[list(found)].reset_index(drop=True))


@pytest.fixture(scope="module")
def crossover():
    return pp.crossover_from_states(STATES, LABELS, seed=3).tables


def test_a_single_column_of_labels_is_one_factor():
    request = LABELS["intent"] == "request"
    found = stats.centroid_distances(torch.tensor(STATES[:, 1]), LABELS["intent"], LABELS["group"])
    expected = np.linalg.norm(STATES[request, 1].mean(0) - STATES[~request, 1].mean(0))
    assert found["factor"].tolist() == ["intent"] and found["distance"].item() == pytest.approx(expected)


def test_labels_that_cannot_move_have_no_null():
    # Each group has a mix of forms that no other has.
    labels = pd.DataFrame([(form, g % 2, g) for g in range(6) for form in ["a"] * (g + 1) + ["b"]])
    labels.columns = ["form", "intent", "group"]
    found = stats.permutation_null(STATES[: len(labels), 0], labels)
    assert found["p"].isna().tolist() == [False, True] and found["distance"].notna().all()


def test_scikit_learn_on_the_folds_reproduces_the_probe_study():
    study = pp.probe_from_states(STATES, LABELS, seed=3).tables["probes"].query("probe == 'linear'")
    peer = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8))
    for split in ("group", "task"):
        predicted = cross_val_predict(peer, STATES[:, 1], LABELS["intent"], cv=stats.folds(LABELS, split=split, seed=3))
        own = study.query("split == @split and factor == 'intent'")["accuracy"]
        assert own.iloc[-1] == pytest.approx(np.mean(predicted == LABELS["intent"]))
    for split, shown in ((None, "frame"), ("across form=declarative",) * 2):
        found = stats.probe_accuracy(STATES, LABELS, split=split, seed=3)
        pd.testing.assert_frame_equal(found, study.loc[study["split"] == shown, list(found)].reset_index(drop=True))


def test_repeated_texts_stay_in_one_fold():
    labels = pd.DataFrame({"mood": list("ab") * 20, "text": [f"Sentence {row % 20}." for row in range(40)]})
    for train, test in stats.folds(labels):
        assert not set(labels["text"][train]) & set(labels["text"][test])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: stats.mean_interval([1, None, 2]), "values is nan at index 1"),
        (lambda: stats.mean_interval(pd.Series([1, pd.NA], dtype="Int64")), "values is nan at index 1"),
        (lambda: stats.mean_interval([]), "one number for each item"),
        (lambda: stats.mean_interval(["yes"]), "must be numbers"),
        (lambda: stats.mean_interval([1, 2], "group"), "groups must hold one entry"),
        (lambda: stats.mean_interval([1, 2], ["a", np.nan]), "groups is empty at index 1"),
        (lambda: stats.mean_interval([1, 2], [1]), "values has 2 items and groups has 1"),
        (lambda: stats.proportion_interval([0, 55]), "between 0 and 1, and is 55 at index 1"),
        (lambda: stats.paired_difference([1, 2], [1]), "first has 2 items and second has 1"),
        (lambda: stats.paired_test(LABELS["group"], LABELS["task"][::-1]), "different orders"),
        (lambda: stats.holm([0.1, np.nan]), "p_values is nan"),
        (lambda: stats.cka(STATES, STATES[1:]), "first has 96 items and second has 95"),
        (lambda: stats.cka(STATES, STATES[:, :1]), "Pass the same layers"),
        (lambda: stats.cka(*(captured(STATES, (0, 1), (text,)) for text in "ab")), "the states are of 'a'"),
        (lambda: stats.rsa(STATES, STATES * np.nan), "second states hold NaN"),
        (lambda: stats.rsa(STATES, STATES[:, 0, :1]), "use the metric euclidean"),
        (lambda: stats.rsa(STATES, STATES, metric="precomputed"), "symmetric matrix"),
        (lambda: stats.centroid_distances(STATES[1:], LABELS), "each of the 96 rows"),
        (lambda: stats.centroid_distances(STATES, LABELS, space="raw"), "space must be one of"),
        (lambda: stats.folds(LABELS, LABELS["task"]), "name that column group"),
        (lambda: stats.folds(planted.labels(), split="frame"), "no frame column"),
        (lambda: stats.folds(LABELS, split="groups"), "split must be one of 'group', 'task'"),
    ],
)
def test_bad_input_is_refused_in_a_sentence(call, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        call()
