"""The routes that many rows take, against those of few rows and against plain sums."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pragmaprobe as pp
from pragmaprobe.analysis import gram
from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.probes import Problem, fit_probes
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.data import mapped
from tests import planted

TABLES = {
    "groups": planted.labels(30),
    "tasks and frames": planted.labels(30, tasks=5, frames=5),
    "groups and frames": planted.labels(30, frames=5),
    "rows alone": planted.unbalanced([40, 9, 20, 31]),
}


@pytest.fixture
def in_pieces(monkeypatch):
    def switch():
        monkeypatch.setattr(gram, "LARGEST_GRAM", 10)
        monkeypatch.setattr(gram, "SLAB", 16)
        monkeypatch.setattr(mapped, "PIECE", 4000)
        monkeypatch.setattr("pragmaprobe.analysis.resampling.PIECE", 4000)

    return switch


@pytest.mark.parametrize("name", TABLES)
def test_slabs_count_each_dependent_pair_once(name, in_pieces):
    in_pieces()
    design, layer = crossed(TABLES[name]), planted.states(TABLES[name], width=5)[:, 0]
    resamples = resample(design, 0, 20)
    shared = np.any([design.units[unit][:, None] == design.units[unit] for unit in ("group", *resamples.units)], axis=0)
    weights = resamples.weights(resamples._atoms)[:, None] * np.eye(4)[:, design.cells]
    for slabs, mask in ((gram.dependent_slabs(resamples), shared), (None, True)):
        expected = weights @ (layer @ layer.T * mask) @ weights.transpose(0, 2, 1)
        np.testing.assert_allclose(gram.products(resamples, resamples.pooled(layer), slabs), expected, atol=1e-12)
    np.testing.assert_allclose(weights.sum(2), 1)


@pytest.mark.parametrize("analysis", [pp.crossover_from_states, pp.probe_from_states, pp.compare_from_states])
def test_states_on_disk_and_in_pieces_give_the_same_tables(analysis, in_pieces, tmp_path, monkeypatch):
    table = TABLES["tasks and frames"]
    states = {name: planted.states(table, [3, 1], [1, 3], seed=seed) for seed, name in enumerate("ab")}
    states = {
        name: pp.States(own.astype(np.float32), (0, 1), name, "raw", "last", False) for name, own in states.items()
    }
    expected = analysis(states, table).tables
    in_pieces()
    monkeypatch.setattr(mapped, "LARGEST_IN_MEMORY", 100)
    for name, own in states.items():
        own.save(tmp_path / name)
    stored = {name: pp.load_states(tmp_path / name) for name in states}
    assert isinstance(stored["a"].values, np.memmap)
    for name, found in analysis(stored, table).tables.items():
        numbers = [own.select_dtypes("number").astype(float) for own in (found, expected[name])]
        if name == "predictions":
            # A probability is as exact as the solver's tolerance, and the predicted level is exact.
            np.testing.assert_allclose(*(own.pop("probability") for own in numbers), atol=1e-3)
            assert found["predicted"].tolist() == expected[name]["predicted"].tolist()
        np.testing.assert_allclose(*numbers, rtol=1e-3 if "code" in name else 1e-7, atol=1e-9, err_msg=name)


def test_releasing_keeps_the_changes_of_a_users_own_map(tmp_path):
    np.save(tmp_path / "own.npy", np.zeros((3, 2, 4)))
    own = np.load(tmp_path / "own.npy", mmap_mode="c")
    own += 1
    assert all(layer.all() for layer in mapped.layers_of(own))


def test_probes_that_are_solved_together_equal_scikit_learns_at_its_tightest():
    generator = np.random.default_rng(0)
    layer = generator.normal(size=(90, 120)) @ generator.normal(size=(120, 120)) * np.geomspace(0.03, 1e3, 120)
    # Seen from the last rows, the first ones are all but constant in one dimension.
    layer[60:, 0] += 1e3
    problems = [
        Problem(generator.integers(2, size=90), 2, rows) for rows in (np.arange(60), np.arange(20, 90), np.arange(90))
    ]
    for problem, probe in zip(problems, fit_probes("linear", layer, problems, np.zeros(90, dtype=int)), strict=True):
        rows = layer[problem.rows]
        peer = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-10, max_iter=9999))
        expected = peer.fit(rows, problem.labels[problem.rows]).predict_proba(rows)[:, 1]
        np.testing.assert_allclose(expit(probe.scores(rows)[:, 1]), expected, atol=1e-3)
