"""Runs that are made again from their settings file, or made apart and merged."""

import re
import shutil
from functools import cache
from pathlib import Path

import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.runs import models
from tests import pages, planted, tiny
from tests.release.conftest import study_function
from tests.release.test_every_study import STUDIES
from tests.server import serving

APART = {
    "layer-depth": ("layers", ["2-3", "1-1"]),
    "tuning-study": ("seed", [0, 1]),
    "crossover": ("seed", [0, 1]),
    "probe": ("seed", [0, 1]),
    "compare": ("seed", [0, 1]),
    "surprisal": ("prompt_format", ["raw", "chat"]),
    "evaluate": ("method", ["symbol", "sum"]),
    "prompting": ("method", ["simple", "cot"]),
    "lnrs": ("seed", [0, 1]),
    "intervene": ("method", ["patch", "lens"]),
    "refgame": ("objective", ["dpo", "sft"]),
}


@pytest.fixture(scope="module")
def first(run, tmp_path_factory):
    """Each study's result, made once for this file, with the cache of the test that first asks for it."""
    return cache(lambda study: run(study, tmp_path_factory.mktemp(study) / "run"))


def tables(folder):
    return pages.files(folder, "tables/*")


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.harness
def test_the_settings_file_makes_the_run_again_from_another_folder(study, first, tmp_path, monkeypatch):
    shutil.copytree(first(study).report.parent, tmp_path / "first")
    monkeypatch.chdir(tmp_path)
    study_function(study)(config="first/settings.toml", out="again")
    assert tables(tmp_path / "again") == tables(tmp_path / "first") != {}


@pytest.mark.parametrize("study", APART)
@pytest.mark.harness
def test_runs_made_apart_merge_into_one_runs_tables(study, run, tmp_path):
    option, values = APART[study]
    more = {"tuned": None} if study == "intervene" else {}
    whole = run(study, tmp_path / "whole", **{option: values}, **more)
    for value in values:
        run(study, tmp_path / str(value), **{option: value}, **more)
    merged = pp.merge([tmp_path / str(value) for value in values], tmp_path / "merged")
    assert tables(tmp_path / "merged") == tables(tmp_path / "whole") and merged.finding == whole.finding
    assert merged.report.is_file()


def test_merged_models_are_tested_against_each_other_under_their_labels(run, inputs, tmp_path):
    models = dict(zip(["A", "B"], inputs["evaluate"]["model"], strict=True))
    run("evaluate", tmp_path / "whole", model=models)
    for label, model in models.items():
        run("evaluate", tmp_path / label, model=f"{label}={model}")
    merged = pp.merge([tmp_path / "A", tmp_path / "B"], tmp_path / "merged")
    assert set(merged.tables["accuracy"]["model"]) == {"A", "B"}
    pp.evaluate(config=tmp_path / "merged/settings.toml", out=tmp_path / "again")
    assert tables(tmp_path / "merged") == tables(tmp_path / "whole") == tables(tmp_path / "again")


def test_lengths_are_counted_by_a_labelled_model_of_an_earlier_command(run, inputs, tmp_path):
    models = dict(zip(["A", "B"], inputs["evaluate"]["model"], strict=True))
    run("lnrs", tmp_path / "whole", model=models)
    for label, model in models.items():
        run("lnrs", tmp_path / "resumed", model={label: model})
    assert tables(tmp_path / "resumed") == tables(tmp_path / "whole")


def test_the_settings_file_hides_the_texts_that_the_run_hides(run, tmp_path):
    for name, choice in (("hidden", True), ("shown", False)):
        run("evaluate", tmp_path / name, method="generate", max_new_tokens=1, hide_texts=choice)
    pp.merge([tmp_path / "hidden", tmp_path / "shown"], tmp_path / "merged")
    pp.report(tmp_path / "shown", hide_texts=True)
    for name in ("merged", "shown"):
        again = pp.evaluate(config=tmp_path / name / "settings.toml", out=tmp_path / f"{name} again")
        assert "reply" not in again.tables["replies"]


def test_the_home_folder_is_not_named_and_the_run_can_be_made_again_from_another(inputs, tmp_path, monkeypatch):
    home = tmp_path / "someone"
    shutil.copytree(inputs["evaluate"]["model"][0], home / "model")
    shutil.copy(inputs["evaluate"]["test"], home)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    pp.evaluate("A=model", test="test.jsonl", data_dir=".", method="sum", out=tmp_path / "first", **tiny.EXACT)
    assert not [name for name, content in pages.files(tmp_path / "first").items() if b"someone" in content]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(home.rename(tmp_path / "another")))
    pp.evaluate(config="first/settings.toml", out="again")
    assert tables(tmp_path / "again") == tables(tmp_path / "first")


def test_a_label_whose_folder_is_gone_is_not_taken_for_another_models_name(run, inputs, tmp_path, monkeypatch):
    one, other = inputs["evaluate"]["model"]
    monkeypatch.chdir(tmp_path)
    run("evaluate", "first", model={"A": shutil.copytree(one, tmp_path / "mine")})
    shutil.rmtree("mine")
    shutil.copytree(other, "A")
    with pytest.raises(pp.PragmaprobeError, match="mine"):
        pp.evaluate(config="first/settings.toml", out="again")


def test_runs_that_do_not_belong_together_are_refused_and_leave_nothing(run, inputs, tmp_path):
    one, other = inputs["evaluate"]["model"]
    run("evaluate", tmp_path / "first", model=f"A={one}")
    run("evaluate", tmp_path / "model", model=f"A={other}")
    run("evaluate", tmp_path / "settings", model=f"B={other}", system="Yes.")
    run("evaluate", tmp_path / "data", model=f"B={other}", limit=4)
    run("probe", tmp_path / "study")
    run("evaluate", tmp_path / "label", model=f"B={one}")
    run("evaluate", tmp_path / "copy", model=f"B={other}", test=shutil.copy(inputs["evaluate"]["test"], tmp_path))
    causes = {"model": "A", "settings": "system", "data": "limit", "study": "study|probe", "nothing": "no run.json"}
    causes |= {"label": "B is called A there", "copy": "test.jsonl is called"}
    for name, cause in causes.items():
        with pytest.raises(pp.PragmaprobeError, match=cause):
            pp.merge([tmp_path / "first", tmp_path / name], tmp_path / "merged")
    assert not list(tmp_path.glob("*merged*"))


def test_a_served_models_runs_merge_without_its_key(inputs, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OWN_KEY", "a-key-of-some-length")
    with serving(lambda request: "A") as server:
        options = {"test": inputs["evaluate"]["test"], "limit": 2, "base_url": server.url, "api_key_env": "OWN_KEY"}
        pp.evaluate("A=/served/one", **options, out="first")
        pp.evaluate(config="first/settings.toml", out="again")
    monkeypatch.delenv("OWN_KEY")
    pp.merge(["first", "again"], "merged")
    assert 'api_key_env = "OWN_KEY"' in Path("merged/settings.toml").read_text()


def test_a_moved_model_is_found_by_its_edited_source_and_never_by_its_label(run, inputs, tmp_path):
    one, other = inputs["evaluate"]["model"]
    copy = shutil.copytree(one, tmp_path / "copy/gpt2")
    run("lnrs", tmp_path / "run", model=f"gpt2={copy}")
    shutil.rmtree(copy)
    with pytest.raises(pp.PragmaprobeError, match="copy"):
        pp.lnrs_study(config=tmp_path / "run/settings.toml", dry_run=True)
    with pytest.raises(pp.PragmaprobeError, match=r"Lengths are counted.*copy"):
        run("lnrs", tmp_path / "run", model=f"B={other}")
    file = tmp_path / "run/settings.toml"
    file.write_text(re.sub(r'"gpt2" = .*', f'"gpt2" = "{one}"', file.read_text()))
    pp.merge([tmp_path / "run"], tmp_path / "merged")
    assert tables(tmp_path / "merged") == tables(tmp_path / "run")


def test_a_dataframe_under_its_own_names_gives_the_files_numbers_and_travels_with_the_run(run, inputs, tmp_path):
    expected = run("probe", tmp_path / "file").tables["probes"]
    frame = pd.read_csv(inputs["probe"]["stimuli"], keep_default_na=False).rename(columns={"text": "Sentence"})
    own = {"column": {"text": "Sentence"}}
    pd.testing.assert_frame_equal(run("probe", tmp_path / "frame", stimuli=frame, **own).tables["probes"], expected)
    with pytest.raises(pp.PragmaprobeError, match="a different run"):
        run("probe", tmp_path / "frame", stimuli=frame.assign(Sentence=frame["Sentence"] + " No."), **own)
    moved = Path(shutil.move(tmp_path / "frame", tmp_path / "moved"))
    pp.probe(config=moved / "settings.toml", out=tmp_path / "again")
    pp.merge([moved, tmp_path / "again"], tmp_path / "merged")
    assert tables(tmp_path / "again") == tables(moved) == tables(tmp_path / "merged")


@pytest.mark.parametrize("study", STUDIES)
@pytest.mark.harness
def test_every_file_can_be_a_dataframe(study, first, run, inputs, tmp_path):
    readers = {
        ".csv": lambda path: pd.read_csv(path, keep_default_na=False),
        ".jsonl": lambda path: pd.read_json(path, lines=True, dtype=False),
    }
    files = {name: path for name, path in inputs[study].items() if getattr(path, "suffix", "") in readers}
    if not files:
        pytest.skip("This study is run on no file.")
    frames = {name: readers[path.suffix](path) for name, path in files.items()}
    expected, found = first(study).tables, run(study, tmp_path / "frames", **frames).tables
    for name, table in expected.items():
        pd.testing.assert_frame_equal(found[name].select_dtypes("number"), table.select_dtypes("number"), obj=name)


@pytest.mark.parametrize("name", ["crossover", "probe", "compare"])
def test_an_analysis_of_given_states_writes_a_run_folder(name, tmp_path):
    labels = planted.sentences(4)
    model = pp.load_model(tiny.save(tmp_path / "model"), **tiny.EXACT)
    values = pp.capture(model, labels["text"].tolist(), prompt_format="raw").values
    analyse, out = getattr(pp, f"{name}_from_states"), tmp_path / "run"
    result = analyse({"base": values, "tuned": values**2}, labels, out=out)
    again = pp.report(out)
    assert again.finding == result.finding and again.tables.keys() == result.tables.keys()
    with pytest.raises(pp.PragmaprobeError, match="a different run"):
        analyse({"base": values, "tuned": values**3}, labels, out=out)


def test_a_merge_shows_a_closed_sets_texts_only_if_every_run_did(run, tmp_path, monkeypatch):
    monkeypatch.setattr("pragmaprobe.reports.texts.is_closed", lambda name: True)
    for name, choice in (("shown", False), ("also", False), ("default", None)):
        run("prompting", tmp_path / name, method="simple", states=False, hide_texts=choice)
    for other, shows in (("also", True), ("default", False)):
        merged = pp.merge([tmp_path / "shown", tmp_path / other], tmp_path / f"with {other}")
        assert ("reply" in merged.tables["replies"]) == shows


def test_a_merge_does_not_take_over_a_runs_trust_in_remote_code(run, tmp_path, monkeypatch):
    run("probe", tmp_path / "run", trust_remote_code=True)
    trusted, load = [], models.load_model
    monkeypatch.setattr(models, "load_model", lambda *a, **k: trusted.append(k["trust_remote_code"]) or load(*a, **k))
    pp.merge([tmp_path / "run"], tmp_path / "plain")
    assert set(trusted) == {False}
    pp.merge([tmp_path / "run"], tmp_path / "trusting", trust_remote_code=True)
    assert trusted[-1]
