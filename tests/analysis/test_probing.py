import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import softmax
from scipy.stats import zscore
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.probes import KINDS, fit_probe
from pragmaprobe.analysis.probing import accuracy, code_length, fit, online_folds
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.splits import control_labels, holding_out, obstacle, splits
from pragmaprobe.analysis.words import bag_of_words
from tests import planted


def scored(kind, design, states, factor=-1):
    hits = fit(kind, states, design.factors[factor].codes, design.cells, holding_out(design, "group", 0)).hits(states)
    return hits, accuracy(hits, resample(design))


def test_the_linear_probe_minimises_the_penalised_loss_with_cells_weighed_alike():
    table = planted.unbalanced([30, 8, 12, 20])
    design, layer = crossed(table), planted.states(table, [2], [1.5], width=6)[:, 0] * [1, 10, 100, 1, 1, 1]
    signs, weights = 2 * design.factors[1].codes - 1, 70 / 4 / design.cell_sizes[design.cells]

    def loss(theta):
        return weights @ np.logaddexp(0, -signs * (zscore(layer) @ theta[1:] + theta[0])) + theta[1:] @ theta[1:] / 2

    theta = minimize(loss, np.zeros(7)).x
    logits = np.diff(fit_probe("linear", layer, design.factors[1].codes, design.cells, 2).scores(layer))
    np.testing.assert_allclose(logits.ravel(), zscore(layer) @ theta[1:] + theta[0], atol=0.01)


AWKWARD = {
    "two directions": lambda noise, labels: noise[:, :2] @ noise[:2] + 1e-3 * noise + 0.3 * labels[:, None],
    "an outlier": lambda noise, _: noise * np.r_[1000, np.ones(len(noise) - 1)][:, None],
    "mixed scales": lambda noise, _: noise * np.geomspace(0.03, 300, noise.shape[1]),
    "far apart": lambda noise, labels: noise + 20 * labels[:, None],
    "large counts": lambda noise, _: np.round(100 + 10 * noise) * (1 + np.arange(len(noise))[:, None] % 9),
}


@pytest.mark.parametrize("scale", [True, False])
@pytest.mark.parametrize("shape", [(4, 3), (9, 3), (9, 200), (400, 31)])
@pytest.mark.parametrize("kind", AWKWARD)
def test_the_linear_probe_reaches_newtons_optimum_on_awkward_states(kind, shape, scale):
    for seed in range(6):
        labels = np.arange(shape[0]) % 2 if seed % 2 else (np.arange(shape[0]) <= shape[0] // 20).astype(int)
        layer = AWKWARD[kind](np.random.default_rng(seed).normal(size=shape), labels).astype(np.float32)
        rows = StandardScaler(with_std=scale).fit_transform(layer.astype(float))
        exact = LogisticRegression(solver="newton-cholesky", class_weight="balanced", tol=1e-9).fit(rows, labels)
        logits = fit_probe("linear", layer, labels, labels, 2, scale=scale).scores(layer)
        np.testing.assert_allclose(softmax(logits, axis=1), exact.predict_proba(rows), atol=0.005)


@pytest.mark.parametrize("levels", [2, 3])
@pytest.mark.parametrize(("kind", "peer"), [("linear", LogisticRegression()), ("mass_mean", NearestCentroid())])
def test_accuracy_equals_a_scikit_learn_pipeline_on_the_same_folds(kind, peer, levels):
    generator = np.random.default_rng(0)
    labels = np.arange(120) % levels
    design = crossed({"mood": labels, "group": np.arange(120) // 6})
    layer = (generator.normal(size=(120, 10)) + 0.4 * generator.normal(size=(levels, 10))[labels]) * np.arange(1, 11)
    folds = [(fold.train, fold.test) for fold in holding_out(design, "group", 0)]
    expected = cross_val_predict(make_pipeline(StandardScaler(), peer), layer, labels, cv=folds)
    hits, score = scored(kind, design, layer[:, None])
    assert hits[:, 0].tolist() == (expected == labels).tolist() and 1 / levels < score.value < 1
    assert score.value == pytest.approx([balanced_accuracy_score(labels, expected)])


@pytest.mark.parametrize("kind", KINDS)
def test_rows_repeated_within_their_groups_score_chance(kind):
    generator = np.random.default_rng(0)
    labels, states = generator.integers(2, size=60).repeat(4), generator.normal(size=(60, 12, 80)).repeat(4, axis=0)
    _, score = scored(kind, crossed({"mood": labels, "group": np.arange(240) // 4}), states)
    assert score.value.mean() == pytest.approx(0.5, abs=0.06) and (score.band_low < 0.5).all()
    assert scored(kind, crossed({"mood": labels}), states)[1].value.mean() > 0.75


@pytest.mark.parametrize("kind", KINDS)
def test_reading_a_correlated_factor_earns_nothing(kind):
    table = planted.unbalanced([150, 20, 20, 150])
    assert scored(kind, crossed(table), planted.states(table, [9] * 8))[1].value.mean() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_no_split_shows_a_probe_the_group_task_frame_or_level_that_it_is_tested_on(seed):
    design = crossed(planted.labels(40, tasks=5, frames=5))
    found = splits(design, design.factors[1], seed)
    assert list(found) == ["group", "task", "frame", "across form=declarative", "across form=interrogative"]
    for name, folds in found.items():
        held = design.units.get(name, design.factors[0].codes)
        for fold in folds:
            assert not any(set(codes[fold.train]) & set(codes[fold.test]) for codes in (held, design.groups))
        tested = np.concatenate([fold.test for fold in folds])
        assert len(tested) == len(set(tested)) == (80 if name.startswith("across") else 160)
    assert not design.factors[0].codes[found["across form=declarative"][0].train].any()


@pytest.mark.parametrize(
    ("table", "unit", "why"),
    [
        (planted.labels(), "task", "no task column"),
        (planted.labels(tasks=1), "task", "only one task"),
        (planted.labels(frames=20), "frame", "no frame is used in more than one group"),
    ],
)
def test_a_split_that_the_design_cannot_support_says_why(table, unit, why):
    assert why in obstacle(crossed(table), unit)


def test_control_labels_belong_to_frames_and_say_nothing_about_the_cell():
    table = planted.labels(frames=4)
    design = crossed(table)
    table["control"] = control_labels(design, design.factors[1], 0)
    assert table.groupby("frame")["control"].nunique().eq(1).all()
    assert table.groupby(["form", "intent"])["control"].mean().eq(0.5).all()


def test_the_code_length_is_the_log_loss_of_each_block_given_those_before():
    table = planted.labels(32)
    design, states = crossed(table), planted.states(table, 0, [0, 3], width=8)
    labels, place = design.factors[1].codes, np.random.default_rng([0, 4]).permutation(32)[design.groups]
    expected = np.full(2, 4.0)
    for start in (1, 2, 4, 8, 16):
        train, test = place < start, (place >= start) & (place < 2 * start)
        for layer in range(2):
            peer = make_pipeline(StandardScaler(), LogisticRegression()).fit(states[train, layer], labels[train])
            expected[layer] += log_loss(
                labels[test], peer.predict_proba(states[test, layer]), normalize=False
            ) / np.log(2)
    bits = code_length(states, design, fit("linear", states, labels, design.cells, online_folds(design, 0)))
    assert bits == pytest.approx(expected, rel=1e-3) and bits[1] < 128 < bits[0]


def test_the_bag_counts_words_marks_and_the_characters_of_unspaced_scripts():
    counts = bag_of_words(["Go, go home?", "GO away?", "窓を閉めて", "窓が", "खिड़की बंद", "खिड़की"])[:, 0]
    assert counts.tolist() == [[2, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 0], [0, 0, 1, 0], [0, 0, 0, 1], [0, 0, 0, 1]]
