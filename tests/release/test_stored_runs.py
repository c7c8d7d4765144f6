"""Runs of every study that version 0.1.0 stored, finished and interrupted. `make_archive.py` says how."""

import json
import re
import shutil
import socket
import tarfile
from contextlib import chdir
from pathlib import Path

import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.data import licences
from tests import pages
from tests.release.conftest import judge_script, study_function
from tests.server import serving

HERE = Path(__file__).parent
LATER = ("surprisal", "trace")
STUDIES = [name for name in json.loads((HERE / "promised.json").read_text())["tables"] if name not in LATER]
INFERENCE = re.compile(
    r"(.*_)?(low|high)|p(_.*)?|reliable|verdict|above_chance|beats_form|(judge_)?passes|survives|claim.*|detail"
)
"""The columns that a later version may correct: intervals, tests, and what follows from them."""
VERDICT_TABLES = ("controls", "crossovers")


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(HERE / "studies-0.1.0.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    shutil.copytree(folder / "finished", folder / "expected")
    return folder


@pytest.fixture
def server(unpacked, monkeypatch):
    """The stored judge's port is no longer ours, so every connection goes to a new server with the same script."""
    monkeypatch.chdir(unpacked)
    connect = socket.create_connection
    with serving(judge_script) as served:
        monkeypatch.setattr(socket, "create_connection", lambda _, *a, **k: connect(served.server_address, *a, **k))
        yield served


def resume(study, out, **changes):
    return study_function(study)(**json.loads(Path("options.json").read_text())[study] | changes, out=out)


def assert_stored_values(study, out):
    """Each stored row is there, in its place among the stored ones, up to another CPU's rounding."""
    for file in Path("expected", study, "tables").glob("*.csv"):
        if file.stem in VERDICT_TABLES:
            continue
        stored, now = (pd.read_csv(path) for path in (file, Path(out, "tables", file.name)))
        stored = stored[[column for column in stored if not INFERENCE.fullmatch(column)]]
        # Requests that are sent today also name top_p.
        now = now[stored.columns].replace({"applied": {', "top_p": 1': ""}}, regex=True)
        if len(now) > len(stored):
            names = stored.select_dtypes(exclude="number").drop_duplicates()
            now = now.merge(names, on=list(names))
        pd.testing.assert_frame_equal(now, stored, check_dtype=False, rtol=2e-3, atol=2e-3, obj=f"{study}: {file.name}")


@pytest.mark.parametrize("study", STUDIES)
def test_a_finished_run_is_drawn_again_and_then_resumes_without_a_request(study, server):
    out = Path("finished", study)
    result = pp.report(out)
    assert json.loads(Path("expected", study, "page.json").read_text())["finding"] in pages.words(result.page.html)
    assert pages.files(out, "tables/*") == pages.files(Path("expected", study), "tables/*")
    resume(study, out)
    assert_stored_values(study, out)
    assert not server.requests


@pytest.mark.parametrize("study", STUDIES)
def test_an_interrupted_run_resumes_to_the_finished_ones_values(study, server):
    out = Path("interrupted", study)
    unasked = len(list(Path("expected", study).glob("replies/*"))) - len(list(out.glob("replies/*")))
    resume(study, out)
    assert_stored_values(study, out)
    assert len(server.requests) == (unasked if study == "lnrs" else 0)


def test_stored_tuned_models_load_over_their_base(server):
    base = pp.capture(pp.load_model("model", device="cpu"), ["It is cold."]).values
    for folder in (Path("expected/tune/model"), *Path("expected").glob("*/weights/*")):
        tuned = pp.capture(pp.load_model(folder, device="cpu"), ["It is cold."]).values
        assert 1e-4 < abs(tuned - base).max() < abs(base).max(), folder


@pytest.mark.parametrize(
    ("study", "text"),
    [("crossover", "window.broken = 1"), ("lnrs", "It is cold"), ("intervene", "It is cold"), ("refgame", "/9j/")],
)
def test_drawing_a_stored_run_again_takes_a_closed_sets_texts_off_all_that_is_shared(
    study, text, server, tmp_path, monkeypatch
):
    """`/9j/` opens a JPEG file in base64."""
    monkeypatch.setattr(licences, "CLOSED", ("test.jsonl", "sentences.csv", "scenes"))
    out = shutil.copytree(Path("expected", study), tmp_path / "run")

    def holders():
        shared = pages.files(out).items()
        return [
            name for name, content in shared if name.parts[0] not in ("parts", "replies") and text.encode() in content
        ]

    assert holders()
    result = pp.report(out, latex=True)
    assert not holders() and "--show-texts" in result.page.html
    with pytest.raises(pp.PragmaprobeError, match="command again with --show-texts"):
        pp.report(out, hide_texts=False)
    resume(study, out, hide_texts=False)
    assert holders() and not list(out.glob("latex/*"))


@pytest.mark.parametrize("study", ["layer-depth", "compare", "evaluate", "intervene", "tune", "refgame"])
def test_from_another_folder_the_same_files_are_the_same_run(study, server, tmp_path):
    def from_below(value):
        if isinstance(value, list):
            return list(map(from_below, value))
        return f"../{value}" if isinstance(value, str) and Path(value).exists() else value

    out = shutil.copytree(Path("expected", study), tmp_path / "run")
    options = {name: from_below(value) for name, value in json.loads(Path("options.json").read_text())[study].items()}
    with chdir("returned"):
        study_function(study)(**options, out=out)
    assert_stored_values(study, out)
    assert pages.files(out, "parts/*").keys() == pages.files(Path("expected", study), "parts/*").keys()


def test_a_stored_human_studys_key_loses_its_texts_by_choice_and_regains_them(server, tmp_path):
    out = shutil.copytree("expected/human-study", tmp_path / "run")
    pp.report(out, hide_texts=True)
    assert not {"question", "answer"} & set(pd.read_csv(out / "tables/key.csv"))
    resume("human-study", out, hide_texts=False)
    assert_stored_values("human-study", out)


def test_another_spelling_is_the_same_model_and_another_model_under_it_is_refused(server, tmp_path):
    out = shutil.copytree("expected/probe", tmp_path / "run")
    resume("probe", out, model="./model/", stimuli=Path("sentences.csv").resolve())
    assert_stored_values("probe", out)
    shutil.copytree("other", tmp_path / "elsewhere/model")
    stimuli = Path("sentences.csv").resolve()
    with chdir(tmp_path), pytest.raises(pp.PragmaprobeError, match=r"a different run \(model: "):
        pp.probe("elsewhere/model", stimuli=stimuli, device="cpu", out=out)
