import pandas as pd
import pytest
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pragmaprobe as pp
from pragmaprobe.data.tidy import where
from tests import pages, planted, tiny


@pytest.fixture
def run(tmp_path):
    model, stimuli = tiny.save(tmp_path / "model"), planted.sentences(4)[["text", "form", "intent", "group"]]
    options = {"stimuli": stimuli, "prompt_format": "raw", **tiny.EXACT}
    return model, stimuli, lambda out, **more: pp.probe(model, out=tmp_path / out, **options, **more)


def test_the_finding_and_the_baselines_rest_on_the_users_probe_whose_numbers_are_scikit_learns(run):
    model, stimuli, probe = run
    result = probe("run", probe=KNeighborsClassifier(3))
    states = pp.capture(pp.load_model(model, **tiny.EXACT), stimuli["text"].tolist(), prompt_format="raw").values
    plain = make_pipeline(StandardScaler(), KNeighborsClassifier(3))
    predicted = cross_val_predict(plain, states[:, -1], stimuli["intent"], cv=pp.stats.folds(stimuli))
    rows = where(result.tables["probes"], probe="KNeighborsClassifier", factor="intent", split="group")
    assert rows["accuracy"].iloc[-1] == pytest.approx((predicted == stimuli["intent"]).mean())
    assert set(result.tables["advantages"]["probe"]) == {"KNeighborsClassifier"}
    assert "the probe KNeighborsClassifier for intent" in result.finding
    pages.assert_presentable(result)


def test_other_parameters_are_another_run_and_the_settings_file_holds_them(run, tmp_path):
    *_, probe = run
    first = probe("run", probe=KNeighborsClassifier(3)).tables["probes"]
    with pytest.raises(pp.PragmaprobeError, match="a different run"):
        probe("run", probe=KNeighborsClassifier(1))
    other = probe("other", probe="sklearn.neighbors.KNeighborsClassifier(1)").tables["probes"]
    assert not other["accuracy"].equals(first["accuracy"])
    again = pp.probe(config=tmp_path / "run/settings.toml", out=tmp_path / "again")
    pd.testing.assert_frame_equal(again.tables["probes"], first)
