import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

import pragmaprobe as pp
from pragmaprobe.analysis.tables import predictions
from pragmaprobe.data.tidy import where
from tests import planted

LABELS = planted.labels(10, frames=2).assign(group=lambda table: "item " + table["group"].astype(str))
STATES = planted.states(LABELS, (1, 2), (0, 2))


@pytest.fixture(scope="module")
def tables():
    return pp.probe_from_states(STATES, LABELS, probe=LinearSVC()).tables


def test_every_probes_score_is_the_mean_of_its_predictions(tables):
    keys, rows = ["probe", "split", "factor", "layer"], tables["predictions"]
    hits = rows.assign(hit=rows["level"] == rows["predicted"]).groupby(keys)["hit"].mean()
    scores = tables["probes"].set_index(keys)["accuracy"]
    assert set(rows["probe"]) == {"LinearSVC", "linear", "mass_mean"} and not rows.duplicated([*keys, "id"]).any()
    np.testing.assert_allclose(hits[scores.index], scores)
    assert rows.groupby("probe")["probability"].count().gt(0).to_dict() == {"LinearSVC": 0, "linear": 1, "mass_mean": 0}


def test_a_folds_probabilities_are_those_of_scikit_learn_trained_on_the_other_folds(tables):
    rows = where(tables["predictions"], probe="linear", split="group", factor="intent", layer=1)
    assert rows["group"].tolist() == LABELS["group"].tolist() and rows.groupby("group")["fold"].nunique().max() == 1
    held, intent = (rows["fold"] == 2).to_numpy(), LABELS["intent"].to_numpy()
    fitted = make_pipeline(StandardScaler(), LogisticRegression(tol=1e-8)).fit(STATES[~held, 1], intent[~held])
    expected = fitted.predict_proba(STATES[held, 1])[np.arange(held.sum()), 1 * (intent[held] == "request")]
    np.testing.assert_allclose(rows.loc[held, "probability"], expected, atol=2e-3)


def test_a_large_set_keeps_the_last_layer_and_its_page_says_so(monkeypatch):
    monkeypatch.setattr(predictions, "MOST_FOR_EVERY_LAYER", 10)
    result = pp.probe_from_states(STATES, LABELS)
    assert set(result.tables["predictions"]["layer"]) == {1} and "the last layer alone" in result.page.html
