import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest, mutual_info_classif
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, StratifiedKFold, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import ExtraTreeClassifier

import pragmaprobe as pp
from pragmaprobe.analysis.classifiers import classifier
from tests import planted

LABELS = planted.labels(24, frames=6)
STATES = (planted.states(LABELS, [2], [1.5], width=8) * np.geomspace(0.01, 100, 8)).astype(np.float32)


@pytest.mark.parametrize("probe", [LinearSVC(), KNeighborsClassifier(3), make_pipeline(PCA(4), LogisticRegression())])
def test_a_classifier_scores_as_scikit_learn_does_on_the_folds_and_stays_unfitted(probe):
    found = pp.stats.probe_accuracy(STATES, LABELS, probe=probe).set_index("factor")["accuracy"]
    assert not hasattr(probe, "classes_")
    peer = make_pipeline(StandardScaler(), probe)
    predicted = cross_val_predict(peer, STATES[:, 0], LABELS["intent"], cv=pp.stats.folds(LABELS))
    assert found["intent"] == pytest.approx(np.mean(predicted == LABELS["intent"])) and 0.55 < found["intent"] < 0.95


def test_a_classifier_reads_nothing_from_rounding():
    states = 1 + 1e-6 * planted.states(LABELS, [9], [9]).astype(np.float32)
    assert pp.stats.probe_accuracy(states, LABELS, probe=LinearSVC())["accuracy"].tolist() == [0.5, 0.5]


def test_a_random_classifier_follows_the_seed_unless_it_has_its_own():
    unset, same, other = (
        pp.stats.probe_accuracy(STATES, LABELS, probe=ExtraTreeClassifier(random_state=state), split="group", seed=4)
        for state in (None, 4, 5)
    )
    assert unset.equals(same) and not unset.equals(other)


def test_a_warning_is_given_once():
    with pytest.warns(match="converge") as caught:
        pp.stats.probe_accuracy(STATES, LABELS, probe=LogisticRegression(max_iter=1), split="group")
    assert len(caught) == 1


def test_the_text_shows_what_differs_from_the_defaults_and_makes_the_classifier_again():
    assert classifier(LinearSVC(C=0.1, tol=1e-4)).text == "sklearn.svm.LinearSVC(C=0.1)"
    assert classifier("sklearn.svm.LinearSVC").text == classifier(LinearSVC()).text
    search = GridSearchCV(LinearSVC(class_weight={0: 2}), {"C": np.logspace(-1, 0, 2)}, cv=StratifiedKFold(3))
    first = classifier(make_pipeline(SelectKBest(mutual_info_classif, k=4), search))
    again = classifier(first.text)
    assert (again.name, again.text) == ("SelectKBest + GridSearchCV", first.text)
    selection, search = again.estimator
    assert selection.score_func is mutual_info_classif and search.estimator.class_weight == {0: 2}
    assert (search.param_grid, search.cv.n_splits) == ({"C": [0.1, 1]}, 3)


def own_class(body, threshold):
    names = {"__name__": "__main__", "bases": (ClassifierMixin, BaseEstimator), "threshold": threshold}
    exec(f"class Mine(*bases):\n def predict(self, X): return {body}", names)
    return names["Mine"]()


def own_function(power):
    return make_pipeline(FunctionTransformer(lambda rows: rows**power), LinearSVC())


@pytest.mark.parametrize(
    "make",
    [
        lambda value: own_class(f"X[:, {value}] > threshold", 0),
        lambda value: own_class("X[:, 0] > threshold", value),
        own_function,
        lambda value: FrozenEstimator(LogisticRegression().fit([[0], [value]], [0, 1])),
    ],
    ids=["code", "global", "closure", "fitted"],
)
def test_the_text_changes_with_what_a_call_cannot_show(make):
    assert classifier(make(1)).text == classifier(make(1)).text != classifier(make(2)).text


@pytest.mark.parametrize(
    ("probe", "message"),
    [
        (LinearSVC, "with its brackets"),
        (Ridge(), "not a scikit-learn classifier"),
        (3, "not a scikit-learn classifier"),
        ("LinearSVC", "Name its class in full"),
        ("sklearn.svm.LinearSVC(c=1)", "unexpected keyword"),
        ("sklearn.svm.LinearSVC(C=math.sqrt(2))", "sqrt is not an estimator"),
        (make_pipeline(PCA(50), LinearSVC()), r"PCA \+ LinearSVC fails on \d+ standardised rows of width 8"),
    ],
)
def test_a_probe_that_cannot_work_is_refused_in_a_sentence(probe, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.stats.probe_accuracy(STATES, LABELS, probe=probe)
