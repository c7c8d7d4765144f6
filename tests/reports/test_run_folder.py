import errno
import os
import re
from dataclasses import dataclass

import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.caching import Store
from pragmaprobe.runs.facts import UNREPEATABLE, Added
from pragmaprobe.runs.folder import earlier_record, open_run


def test_a_folder_with_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(pp.PragmaprobeError, match="not a run folder"), open_run(tmp_path):
        pass
    assert [file.name for file in tmp_path.iterdir()] == ["thesis.tex"]


def test_a_second_writer_is_refused(tmp_path):
    with open_run(tmp_path), pytest.raises(pp.PragmaprobeError, match="Another process"), open_run(tmp_path):
        pass


def test_a_newer_format_is_refused_by_name(tmp_path):
    (tmp_path / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(pp.PragmaprobeError, match="format 99"), open_run(tmp_path):
        pass


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with open_run(tmp_path) as run:
        run.write("report.html", b"old")
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(OSError, match=f"{re.escape(str(tmp_path))}.report.html .No space.*same command resumes"):
            run.write("report.html", b"new")
    assert (tmp_path / "report.html").read_bytes() == b"old" and not list(tmp_path.glob(".*.partial"))


def test_text_that_looks_like_a_formula_stays_text_and_numbers_stay_numbers(tmp_path):
    with open_run(tmp_path) as run:
        run.write_table("t", pd.DataFrame({"item": ["=1+1", "9-30"], "value": [-1.5, 2.0]}))
    assert (tmp_path / "tables/t.csv").read_text() == "item,value\n'=1+1,-1.5\n9-30,2.0\n"


def claimed(folder, key=None, **facts):
    """Open the run, claim the facts, and save a part."""
    with open_run(folder) as run:
        run.pin(**facts)
        run.save_part(key or {"model": "m"}, {})
        return run.record


def test_a_folder_takes_new_settings_until_it_holds_a_result_and_keeps_its_replies(tmp_path):
    claimed(tmp_path, {"dataset": "old"}, settings={"limit": 1}, data="old")
    (tmp_path / "replies").mkdir()
    (tmp_path / "replies/paid.json").write_text("{}")
    assert earlier_record(tmp_path) == {}
    assert claimed(tmp_path, settings={"limit": 2}) == {"format_version": 1, "settings": {"limit": 2}}
    assert len(list(tmp_path.glob("parts/*"))) == 1 and (tmp_path / "replies/paid.json").exists()
    with pytest.raises(pp.PragmaprobeError, match="settings: limit is 2 there, and 3 here"):
        claimed(tmp_path, settings={"limit": 3})


def test_a_checkpoint_binds_the_settings_and_what_a_kill_left_of_one_is_removed(tmp_path):
    with open_run(tmp_path) as run:
        run.pin(rate=1)
        for name in ("last.safetensors", ".tmpG14WWC", ".last.safetensors.0123.partial"):
            run.write(f"checkpoints/{name}", b"weights")
    with pytest.raises(pp.PragmaprobeError, match="rate is 1 there"):
        claimed(tmp_path, rate=2)
    assert [file.name for file in tmp_path.glob("checkpoints/*")] == ["last.safetensors"]


@pytest.mark.parametrize("content", ["", "[]", "{}", '{"key": {"model": "another"}}'])
def test_a_damaged_part_is_named(tmp_path, content):
    claimed(tmp_path)
    [part] = tmp_path.glob("parts/*")
    part.write_text(content)
    with pytest.raises(pp.PragmaprobeError, match=f"{part.name} is damaged.*delete it"), open_run(tmp_path) as run:
        run.parts()


@dataclass
class Near:
    recorded: float

    def conflict(self, held):
        return "it moved" if held is not None and abs(held - self.recorded) > 1 else None


def test_a_fact_brings_its_own_comparison_and_cannot_drift(tmp_path):
    claimed(tmp_path, model={"hash": "a"})
    claimed(tmp_path, model={"hash": "a", "output": Near(5)})
    assert claimed(tmp_path, model={"hash": "a", "output": Near(5.9)})["model"] == {"hash": "a", "output": 5}
    with pytest.raises(pp.PragmaprobeError, match="model: output: it moved"):
        claimed(tmp_path, model={"hash": "a", "output": Near(6.5)})


def test_an_option_that_an_older_run_lacks_had_its_earlier_value(tmp_path):
    claimed(tmp_path, settings={})
    with pytest.raises(pp.PragmaprobeError, match="shuffles: it is 5 there, and 20 here"):
        claimed(tmp_path, settings={"shuffles": Added(20, before=5)})
    assert claimed(tmp_path, settings={"shuffles": Added(5, before=5)})["settings"] == {"shuffles": 5}


@pytest.mark.parametrize("later", [{"hooks": UNREPEATABLE}, {}])
def test_an_unrepeatable_fact_holds_only_while_the_folder_is_open(tmp_path, later):
    with open_run(tmp_path) as run:
        run.pin_entry("models", "m", {"hooks": UNREPEATABLE})
        run.save_part({"model": "m"}, {})
        run.pin_entry("models", "m", {"hooks": UNREPEATABLE})
    with open_run(tmp_path) as run, pytest.raises(pp.PragmaprobeError, match="m carries or carried hooks"):
        run.pin_entry("models", "m", later)


def test_a_refusal_quotes_no_request_option(tmp_path):
    claimed(tmp_path, judge={"request_options": {"api_key": "sk-secret"}})
    with pytest.raises(pp.PragmaprobeError, match="api_key differs") as refusal:
        claimed(tmp_path, judge={"request_options": {}})
    assert "sk-secret" not in str(refusal.value)


@pytest.mark.parametrize("number", [errno.EACCES, errno.EROFS, errno.ENOSPC])
def test_a_cache_that_cannot_be_written_names_its_variable(cache_folder, monkeypatch, number):
    def refuse(*arguments, **options):
        raise OSError(number, os.strerror(number))

    # To root, no folder is read-only.
    monkeypatch.setattr("pathlib.Path.mkdir", refuse)
    with pytest.raises(pp.PragmaprobeError, match=f"{os.strerror(number)}.*PRAGMAPROBE_CACHE"):
        Store(cache_folder / "batches").put("key", {})
