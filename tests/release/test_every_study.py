"""What holds for all studies alike. It is one file, so that each study's unbroken run is made once."""

import errno
import json
import os
import pickle
import random
import shutil
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import pytest
from tqdm import auto, std

import pragmaprobe as pp
from pragmaprobe.runs.folder import open_run
from tests import pages, tiny
from tests.release.conftest import HOSTILE

PROMISED = json.loads((Path(__file__).parent / "promised.json").read_text())
STUDIES = list(PROMISED["tables"])
needs_fork = pytest.mark.skipif(tiny.DEVICE != "cpu" or not hasattr(os, "fork"), reason="needs fork, without CUDA")


@pytest.fixture(params=STUDIES)
def study(request):
    return request.param


@pytest.mark.drawn
def test_the_page_is_drawn_again_from_the_tables_alone(study, unbroken, tmp_path, monkeypatch):
    result = unbroken(study)
    pages.assert_presentable(result)
    assert result.page.checks and (result.page.example or study in ("human-study", "trace"))
    assert all((result.report.parent / name).read_text() for name in ("methods.md", "references.bib"))
    shutil.copytree(result.report.parent / "tables", tmp_path / "tables")
    for name in ("run.json", "page.json"):
        shutil.copy(result.report.parent / name, tmp_path)
    # The words, and the points of each figure, are compared. Pixels take the longest, and one study stands for all.
    if study != "evaluate":
        monkeypatch.setattr("pragmaprobe.reports.page.render", lambda figure, kind, **options: b"")
    again = pp.report(tmp_path, latex=True)
    assert pages.words(again.report.read_text()) == pages.words(result.report.read_text())
    assert pages.plotted(again) == pages.plotted(result)
    assert study != "evaluate" or pages.files(tmp_path, "figures/*") == pages.files(result.report.parent, "figures/*")
    assert {path.stem for path in tmp_path.glob("latex/*.tex")} > {"page-01", *result.tables} - {"page-01"}


@pytest.mark.drawn
def test_the_promised_columns_are_there_and_no_cell_is_a_formula(study, unbroken):
    result = unbroken(study)
    for name, columns in PROMISED["tables"][study].items():
        assert set(columns.split()) <= set(result.tables[name]), name
    cells = (cell for path in result.report.parent.glob("tables/*.csv") for cell in pages.cells(path))
    assert not [cell for cell in cells if cell.startswith(("=", "@", "+"))]


@pytest.fixture(scope="module")
def browser():
    with pages.chromium() as launched:
        yield launched


@pytest.mark.drawn
def test_in_a_browser_the_page_fits_asks_for_nothing_and_runs_no_users_text(study, unbroken, browser):
    folder = unbroken(study).report.parent
    for file in folder.rglob("*.html"):
        tab, faults, asked = browser.new_page(), [], []
        tab.on("console", lambda message, faults=faults: faults.append(message.text))
        tab.on("pageerror", faults.append)
        tab.on("request", lambda request, asked=asked: asked.append(request.url))
        tab.goto(file.as_uri())
        if study == "crossover":
            tab.fill("#layer", "1")
            assert tab.inner_text("#shown") == "1" and HOSTILE[0] in tab.text_content("#planes")
        elif study == "lnrs":
            tab.fill("#find", f'"{HOSTILE[2]}"')
            assert tab.inner_text("#count") == "2 questions" and HOSTILE[0] in tab.text_content("#questions")
        pages.assert_readable(tab)
        assert tab.evaluate("[...document.images].every(image => image.naturalWidth > 0) && !window.broken")
        assert not faults and [url for url in asked if not url.startswith("data:")] == [file.as_uri()]
        tab.close()


def forked(work):
    """A real process, which need not import the libraries again."""
    if pid := os.fork():
        return pid
    try:
        signal.alarm(120)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


def ending(pid):
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@needs_fork
def test_a_fork_that_is_killed_while_it_draws_a_bar_leaves_the_lock_free():
    lock = auto.tqdm.get_lock()
    assert not isinstance(lock, std.TqdmDefaultWriteLock)
    assert ending(forked(lambda: lock.acquire() and os.kill(os.getpid(), signal.SIGKILL))) == -9
    assert lock.acquire(blocking=False)
    lock.release()


@needs_fork
@pytest.mark.drawn
@pytest.mark.harness
def test_after_kills_a_full_disk_and_a_damaged_cache_the_tables_are_those_of_an_unbroken_run(
    study, unbroken, run, tmp_path, cache_folder, monkeypatch
):
    expected, out = unbroken(study).report.parent, tmp_path / "run"
    monkeypatch.setattr("pragmaprobe.runs.publishing.remembered", lambda key, draw: {})
    chance = random.Random(study)
    writes = len(list(expected.glob("parts/*"))) + len(list(expected.parent.glob("cache/batches*/*/*")))

    def until(count, fault):
        """The fault comes in the middle of a write: the file is there, and has not been given its name."""
        left, real = [count], os.fsync

        def failing(descriptor):
            if not left[0]:
                fault()
            left[0] -= 1
            real(descriptor)

        with monkeypatch.context() as patch:
            patch.setattr(os, "fsync", failing)
            run(study, out)

    def full():
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    for _ in range(2):
        count = chance.randint(1, writes // 2 + 2)
        assert ending(forked(lambda count=count: until(count, lambda: os.kill(os.getpid(), signal.SIGKILL)))) == -9
    with pytest.raises(OSError, match=r"Cannot write .*\(No space left on device\).*the same command resumes"):
        until(chance.randint(1, writes // 2 + 2), full)
    for entry in sorted(cache_folder.rglob("*.safetensors"))[::2]:
        os.truncate(entry, entry.stat().st_size // 2)

    # The resumed run shares its cache with a new one, which a third, aimed at the same folder, cannot disturb.
    beside = forked(lambda: run(study, tmp_path / "beside"))
    with open_run(out), pytest.raises(pp.PragmaprobeError, match="Another process is writing"):
        run(study, out)
    # This kill comes at no moment of our choosing.
    killed = forked(lambda: run(study, out))
    time.sleep(chance.uniform(0, 0.3))
    os.kill(killed, signal.SIGKILL)
    assert ending(killed) in (0, -9)
    run(study, out)
    assert ending(beside) == 0 and not list(out.rglob("*.partial"))
    for folder in (out, tmp_path / "beside"):
        assert pages.files(folder, "tables/*") == pages.files(expected, "tables/*")


@pytest.fixture
def copied(study, unbroken, tmp_path, monkeypatch):
    """The unbroken run's folder, with its cache, and without the cost of drawing."""
    expected = unbroken(study).report.parent
    monkeypatch.setattr("pragmaprobe.runs.publishing.remembered", lambda key, draw: {})
    monkeypatch.setenv("PRAGMAPROBE_CACHE", str(expected.parent / "cache"))
    return expected, shutil.copytree(expected, tmp_path / "run")


def kind_of(part):
    """Parts of one kind are made by the same code."""
    key = json.loads(part.read_bytes())["key"]
    named = [key.get(name) for name in ("kind", "stage", "baseline", "method", "layers")]
    return json.dumps([sorted(key), named, Path(key.get("model", "")).name])


@pytest.mark.drawn
@pytest.mark.harness
def test_a_deleted_part_of_any_kind_is_made_again_and_strays_are_ignored(study, copied, run):
    expected, out = copied
    parts = sorted(out.glob("parts/*"))
    for part in parts:
        shutil.copy(part, part.with_name(f"{part.stem} (1).json"))
        part.with_name(f"._{part.name}").write_bytes(b"\0\5\26\7")
    for kind, part in {kind_of(part): part for part in parts}.items():
        part.unlink()
        run(study, out)
        assert part.exists() and pages.files(out, "tables/*") == pages.files(expected, "tables/*"), kind


WITH_TEXTS = {
    "layer-depth": "free_answers answer",
    "crossover": "texts",
    "prompting": "replies reply",
    "lnrs": "verdicts reason",
    "surprisal": "words word",
    "intervene": "sample_answers answer",
    "trace": "pairs ask",
    "refgame": "captions caption",
}


@pytest.mark.drawn
@pytest.mark.parametrize("study", WITH_TEXTS)
def test_a_run_remembers_that_its_texts_are_hidden(study, copied, run):
    _, out = copied

    def shows_texts(**choice):
        tables = run(study, out, **choice).tables
        table, _, column = WITH_TEXTS[study].partition(" ")
        return (
            column in tables.get(table, ()) if column else json.loads((out / "page.json").read_text())["facts"][table]
        )

    assert not shows_texts(hide_texts=True) and not shows_texts() and shows_texts(hide_texts=False)


def test_exported_latex_goes_when_the_study_runs_again_and_the_users_own_stays(run, tmp_path):
    run("human-study", tmp_path)
    pp.report(tmp_path, latex=True)
    (tmp_path / "latex" / "mine.tex").write_text("mine")
    assert len(pages.files(tmp_path, "latex/*")) > 1
    (tmp_path / "latex" / "data.tex").write_text("edited")
    pp.report(tmp_path, latex=True)
    (tmp_path / "latex" / "data.tex").write_text("edited again")
    run("human-study", tmp_path)
    assert sorted(pages.files(tmp_path, "latex/*").values()) == [b"edited", b"edited again", b"mine"]


COMPARISONS = {
    **dict.fromkeys(("layer-depth", "tuning-study", "evaluate", "prompting"), "contrasts"),
    **{"crossover": "crossovers", "probe": "advantages", "compare": "model_contrasts"},
    **{"intervene": "claims", "refgame": "wins", "surprisal": "correlations", "trace": "trace"},
}


@pytest.mark.parametrize(("study", "table"), COMPARISONS.items())
def test_each_comparison_has_a_verdict_and_a_finished_run_takes_another_bound(study, table, unbroken, run, tmp_path):
    before = unbroken(study)
    rows = run(study, shutil.copytree(before.report.parent, tmp_path / "run"), bound=0.5).tables[table]
    assert len(rows) and set(rows["verdict"]) <= {"effect", "no effect", "inconclusive"} and "detectable" in rows
    tiny.assert_close(rows["bound"], 10 * before.tables[table]["bound"])


@pytest.mark.parametrize("study", [study for study in STUDIES if study != "tune"])
def test_a_dry_run_gives_the_smallest_detectable_effect(study, run, tmp_path):
    """Four questions are too few for any judge to pass."""
    sizes = run(study, tmp_path / "run", dry_run=True, **{"limit": 60} if study == "judge-audit" else {})
    assert (sizes.tables["detectable"]["detectable"] > 0).all() and not (tmp_path / "run").exists()


@pytest.mark.drawn
@pytest.mark.skipif(tiny.DEVICE != "cpu", reason="the other tests ran on a real second device")
def test_on_a_simulated_second_device(inputs, unbroken, tmp_path):
    studies = {study: (inputs[study], dict(unbroken(study).tables)) for study in STUDIES if study != "human-study"}
    (tmp_path / "studies").write_bytes(pickle.dumps(studies))
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", Path(__file__).parents[1] / "simulated/checks.py"]
    environment = os.environ | {"STUDIES_ON_THE_CPU": str(tmp_path / "studies"), "OMP_NUM_THREADS": "1"}
    done = subprocess.run(
        [*command, f"--basetemp={tmp_path / 'work'}"], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
