import os
import time
from unittest.mock import Mock

import numpy as np
import pytest
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe import caching
from pragmaprobe.cli import app
from pragmaprobe.data import mapped
from pragmaprobe.experiments.stimuli import crossover as study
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


def test_code_that_changed_on_disk_after_its_import_caches_nothing(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(caching, "_IMPORTED", 0)
        caching.remembered("key", lambda: {"a": b"old"})
    assert caching.remembered("key", lambda: {"a": b"new"}) == {"a": b"new"}


def test_a_cache_that_cannot_be_written_costs_no_result(monkeypatch):
    monkeypatch.setattr(caching, "write_atomically", Mock(side_effect=PermissionError))
    assert caching.remembered("key", lambda: {"a": b"new"}) == {"a": b"new"}


@pytest.mark.parametrize("use", ["batches", "large states", "downloads"])
def test_every_use_of_a_cache_that_cannot_be_made_names_its_variable(use, tmp_path, monkeypatch):
    # To root, no folder is read-only.
    (tmp_path / "file").touch()
    monkeypatch.setenv("PRAGMAPROBE_CACHE", str(tmp_path / "file/cache"))
    monkeypatch.setattr("pooch.retrieve", Mock(side_effect=AssertionError))
    with pytest.raises(pp.PragmaprobeError, match="set PRAGMAPROBE_CACHE"):
        {
            "batches": lambda: pp.capture(tiny.model(), ["Yes."]),
            "large states": lambda: mapped.on_disk((2, 2)),
            "downloads": lambda: pp.load_questions("social_iqa:dev"),
        }[use]()


def test_a_study_in_a_new_folder_measures_again_only_what_differs(tmp_path, monkeypatch):
    measured, baselines, model = Mock(wraps=study.measure), Mock(wraps=study.measure_baseline), tiny.model()
    monkeypatch.setattr(study, "measure", measured)
    monkeypatch.setattr(study, "measure_baseline", baselines)

    def run(out, model=model, **options):
        """The tables, and how many of the model's and of the baselines' readings were measured."""
        before = measured.call_count, baselines.call_count
        pp.crossover(model, out=tmp_path / out, prompt_format="raw", **{"limit": 16} | options)
        return pages.files(tmp_path / out, "tables/*"), (
            measured.call_count - before[0],
            baselines.call_count - before[1],
        )

    first, _ = run("first")
    assert run("again") == (first, (0, 0))
    others = [run("seed", seed=1), run("norm", final_norm=True), run("factors", factor=["intent", "form"])]
    others.append(run("shape", tiny.model(intermediate_size=24)))
    assert all(tables != first and counts == (1, 2) for tables, counts in others)
    model.network.model.layers[1].mlp.down_proj.weight.data *= 2
    tables, counts = run("weights")
    assert tables != first and counts == (1, 0)
