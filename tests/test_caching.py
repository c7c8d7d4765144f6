import os
import time

import numpy as np
import pytest
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe import caching
from pragmaprobe.cli import app
from pragmaprobe.experiments.crossover import study
from tests import pages, tiny


@pytest.fixture
def filled(cache_folder):
    """Three entries of 1 MB, last used 1, 10 and 100 days ago, beside files that are not ours to prune."""
    store = caching.Store(cache_folder / "batches-v1" / "model")
    for days in (1, 10, 100):
        store.put(days, {"values": np.zeros(10**6, np.uint8)})
        os.utime(store._path(days), (time.time() - days * 24 * 3600,) * 2)
    for name in ("thesis.tex", "data/set/file.csv", "batches-v1/model/.new.partial"):
        (cache_folder / name).parent.mkdir(parents=True, exist_ok=True)
        (cache_folder / name).write_text("mine")
    return store


@pytest.mark.parametrize(
    ("flags", "left"),
    [([], [1, 10, 100]), (["--max-gb", "0.0025"], [1, 10]), (["--max-days", "5"], [1]), (["--clear"], [])],
)
def test_the_command_shows_the_size_and_prunes_the_longest_unused(filled, cache_folder, flags, left):
    assert f"holds {len(left)}.0 MB" in CliRunner().invoke(app, ["cache", *flags]).stdout
    assert [days for days in (1, 10, 100) if filled.get(days)] == left
    assert list(pages.files(cache_folder).values()).count(b"mine") == 3


def test_a_hit_counts_as_a_use(filled):
    filled.get(100)
    caching.prune(most_days=0.5)
    assert [days for days in (1, 10, 100) if filled.get(days)] == [100]


def test_another_version_of_the_code_gets_no_earlier_result(monkeypatch):
    assert caching.remembered("key", lambda: {"a": b"old"}) == caching.remembered("key", lambda: {"a": b"new"})
    monkeypatch.setattr(caching, "_code", lambda: ["other"])
    assert caching.remembered("key", lambda: {"a": b"new"}) == {"a": b"new"}


def test_a_study_in_a_new_folder_measures_again_only_what_differs(tmp_path, monkeypatch):
    measured, real, model = [], study.measure, tiny.model()
    monkeypatch.setattr(study, "measure", lambda *readings: measured.append(1) or real(*readings))

    def run(out, **options):
        pp.crossover(model, out=tmp_path / out, prompt_format="raw", **{"limit": 16} | options)
        return pages.files(tmp_path / out, "tables/*")

    first = run("first")
    assert run("again") == first and len(measured) == 1
    others = [run("seed", seed=1), run("norm", final_norm=True), run("factors", factor=["intent", "form"])]
    model.network.model.layers[1].mlp.down_proj.weight.data *= 2
    assert first not in [*others, run("weights")] and len(measured) == 5
