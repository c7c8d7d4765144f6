"""The study in docs/architecture.md, as a file outside the package."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure
from scipy import stats
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.runs.commands import new_app, study_command
from tests import pages, planted, tiny

MANUAL = (Path(__file__).parents[2] / "docs/architecture.md").read_text(encoding="utf-8")
[SOURCE] = re.findall(r"(?ms)^```python\n(.*?)^```", MANUAL)


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tiny.save(tmp_path / "one")
    tiny.save(tmp_path / "other", initializer_range=0.3)
    planted.sentences(4)[["text", "form", "intent", "group"]].to_csv("items.csv", index=False)
    (path := tmp_path / "politeness.py").write_text(SOURCE)
    return path


def study_in(file, *edit):
    file.write_text(SOURCE.replace(*edit) if edit else SOURCE)
    return runpy.run_path(str(file))["study"]


def test_it_is_short_and_runs_as_a_program_with_flags(file):
    flags = ["--model", "one", "--stimuli", "items.csv", "--lead-in", "Yes:"]
    done = subprocess.run([sys.executable, file, *flags], capture_output=True, text=True, check=True)
    assert len(SOURCE.splitlines()) < 60
    assert "runs/politeness/report.html" in done.stdout
    assert 'lead_in = "Yes:"' in Path("runs/politeness/settings.toml").read_text()


def test_its_numbers_are_those_of_a_plain_pass_and_reach_the_page(file):
    items, model = pd.read_csv("items.csv"), pp.load_model("one", **tiny.EXACT)
    result = study_in(file)(model, stimuli=items, lead_in="It is")

    def logprob(lead_in, text):
        start, ids = len(model.tokenizer(lead_in).input_ids), model.tokenizer(f"{lead_in} {text}").input_ids
        logits = model.network(torch.tensor([ids], device=model.device)).logits[0].log_softmax(-1)
        return sum(logits[place - 1, ids[place]].item() for place in range(start, len(ids)))

    items["gain"] = [logprob("It is", text) - logprob("She said:", text) for text in items["text"]]
    assert result.tables["gains"]["gain"].tolist() == pytest.approx(items["gain"].tolist(), abs=1e-3)
    first = result.tables["means"].iloc[0]
    by_group = items[items["intent"] == first["intent"]].groupby("group")["gain"].mean()
    interval = stats.ttest_1samp(by_group, 0).confidence_interval()
    assert (first["low"], first["high"]) == pytest.approx(interval, abs=1e-3)
    assert f"{first['gain']:.4g}".lstrip("-") in pages.words(result.report.read_text())


def test_a_dry_run_counts_the_work_and_writes_nothing(file):
    result = study_in(file)("one", stimuli="items.csv", dry_run=True)
    assert result.tables["workload"]["prompts"].item() == 16 and not Path("runs").exists()


def test_a_later_command_does_only_the_new_work_and_so_does_a_merge(file, monkeypatch):
    study, scored, score = study_in(file), [], pp.score
    monkeypatch.setattr(pp, "score", lambda model, *a, **k: scored.append(model.name) or score(model, *a, **k))
    for model, out in (("one", "a"), ("other", "b")):
        study(model, stimuli="items.csv", out=out)
    merged = pp.merge(["a", "b"], "merged", study=study)
    resumed = study(["one", "other"], stimuli="items.csv", out="a")
    assert scored == ["one", "other", "other"]
    pd.testing.assert_frame_equal(merged.tables["means"], resumed.tables["means"])


def test_another_option_or_measure_is_refused_and_another_analysis_is_not(file):
    study_in(file)("one", stimuli="items.csv")
    with pytest.raises(pp.PragmaprobeError, match="lead_in"):
        study_in(file)("one", stimuli="items.csv", lead_in="No:")
    with pytest.raises(pp.PragmaprobeError, match="a different run"):
        study_in(file, "(polite, plain)", "(plain, polite)")("one", stimuli="items.csv")
    assert "in all nats" in study_in(file, "in nats", "in all nats")("one", stimuli="items.csv").finding


@pytest.mark.parametrize(
    ("definition", "use"),
    [
        ('LEAD_INS = ["She said:"]', "LEAD_INS[0]"),
        ('WORDS = {"plain": lambda: "She said:"}', 'WORDS["plain"]()'),
        ('class Words:\n    plain = "She said:"', "Words.plain"),
        ("import wording", "wording.plain()"),
        ("from wording import plain as usual", "usual()"),
    ],
)
def test_a_change_to_a_list_a_class_or_a_file_beside_the_study_is_refused(file, monkeypatch, definition, use):
    monkeypatch.syspath_prepend(file.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def run(words):
        Path("wording.py").write_text(f"def plain():\n    return {words!r}\n")
        monkeypatch.delitem(sys.modules, "wording", raising=False)
        file.write_text(definition.replace("She said:", words) + "\n" + SOURCE.replace('"She said:"', use))
        runpy.run_path(str(file))["study"]("one", stimuli="items.csv")

    run("She said:")
    run("She said:")
    with pytest.raises(pp.PragmaprobeError, match="a different run"):
        run("It is:")


def test_a_page_shows_the_users_figures_under_their_captions(file):
    names = runpy.run_path(str(file))

    def page(tables):
        (figure := Figure()).subplots().hist(tables["gains"]["gain"])
        return {"All <gains>": figure}

    study = pp.Study(name="own", settings=names["Settings"], load=names["load"], stages=[names["jobs"]], page=page)
    result = study("one", stimuli="items.csv")
    assert "All &lt;gains&gt;" in result.report.read_text() and Path("runs/own/figures/figure-1.pdf").is_file()


class Draws(pp.Settings):
    word: list[str] = pp.option(["a"], "Words.", resume="extend")
    scale: float = pp.option(1.0, "A factor.", resume="extend")
    weights: dict[str, float] = pp.option({}, "Weights.")
    span: tuple[int, int] = pp.option((1, 2), "A range.")


SCORES = pd.DataFrame({"level": ["x", "y"], "score": [1.0, 2.0]})


def saving(key, tables):
    return pp.Job([key], lambda context: context.save(key, tables))


def draws(run):
    for word in run.settings.word:
        for seed in run.settings.seed:
            key = {"word": word, "seed": seed, "scale": run.settings.scale}
            yield saving(key, {"draws": SCORES.assign(score=seed * run.settings.scale)})


def best(run):
    for word, own in run.tables()["draws"].groupby("word"):

        def save(context, own=own):
            print(context.missing[0]["word"])
            context.save(context.missing[0], {"best": own[["score"]].nlargest(1, "score")})

        yield pp.Job([{"word": word}], save)


def test_a_later_stage_follows_the_earlier_ones_new_results(tmp_path, capsys):
    study = pp.Study(name="own", settings=Draws, stages=[draws, best])
    for name, options in (("a", {}), ("b", {"word": "b"}), ("seed", {"seed": 3})):
        study(**options, out=tmp_path / name)
    assert len(pp.merge([tmp_path / "a", tmp_path / "b"], tmp_path / "both", study=study).tables["best"]) == 2
    with pytest.raises(pp.PragmaprobeError, match="only some of an earlier stage"):
        pp.merge([tmp_path / "a", tmp_path / "seed"], tmp_path / "refused", study=study)
    capsys.readouterr()
    assert study(seed=3, out=tmp_path / "both").tables["best"]["score"].tolist() == [3, 0]
    assert capsys.readouterr().out == "a\n"


def test_plain_types_serve_as_flags_and_reach_the_settings_file(tmp_path):
    study, app = pp.Study(name="own", settings=Draws, stages=[draws]), new_app()
    app.command()(study_command("own", Draws, study))
    flags = ["--weights", "x=2", "--span", "3", "--span", "4", "--seed", "1", "--out", str(tmp_path / "run")]
    for scale in ("2", "3"):
        assert CliRunner().invoke(app, [*flags, "--scale", scale]).exit_code == 0
    again = study(config=tmp_path / "run/settings.toml", out=tmp_path / "again")
    assert again.tables["draws"]["score"].tolist() == [2, 2, 3, 3]


def test_any_key_and_a_named_index_become_columns(tmp_path):
    key = {"kind": "irony", "baseline": True, "layer": np.int64(2)}
    study = pp.Study(
        name="own",
        settings=Draws,
        stages=[lambda run: [saving(key, {"scores": SCORES.set_index("level")})]],
        analyse=lambda run: {"means": run.tables()["scores"].groupby([*key, "level"]).mean()},
        page=lambda tables: {"A panel": Figure().subplots()},
    )
    result = study(out=tmp_path / "run")
    assert result.tables["means"].to_dict("records") == [key | row for row in SCORES.to_dict("records")]
    assert isinstance(result.figures["figure-1"], Figure)


@pytest.mark.parametrize(
    ("jobs", "words"),
    [
        (lambda run: [saving({"a": 1}, SCORES)], "a dict of DataFrames"),
        (lambda run: [saving({"a": 1}, {"../up": SCORES})], "cannot name"),
        (lambda run: [saving({"a": 1}, {"cut": pd.cut(SCORES["score"], 2).to_frame()})], "only texts, numbers"),
        (lambda run: [saving({"a": (1, 2)}, {"scores": SCORES})], "only texts and numbers"),
        (lambda run: [saving({"a": 1}, {"scores": SCORES})] * 2, "Two outputs"),
        (lambda run: [pp.Job({"a": 1}, print)], "a list of keys"),
        (lambda run: [pp.Job([{"a": 1}], print, "gpt2")], "run.models"),
    ],
)
def test_a_slip_in_a_job_gets_a_plain_message(jobs, words, tmp_path):
    with pytest.raises(pp.PragmaprobeError, match=words):
        pp.Study(name="own", settings=Draws, stages=[jobs])(out=tmp_path / "run")


def test_a_resumed_stage_sees_only_the_stages_before_it(tmp_path):
    def refine(run):
        top = run.tables()["draws"]["score"].max()
        yield saving({"word": "a", "from": top}, {"draws": SCORES.assign(score=top + 1)})

    study = pp.Study(name="own", settings=Draws, stages=[draws, refine])
    first, again = (study(out=tmp_path / "run").tables["draws"] for _ in range(2))
    pd.testing.assert_frame_equal(first, again)


def test_a_closed_sets_texts_are_hidden_in_whatever_form_load_returns_them(file, monkeypatch):
    def jobs(run):
        yield pp.Job([{"part": 1}], lambda context: context.save({"part": 1}, {"rows": run.inputs}))

    def load(run):
        return pd.DataFrame({"text": pp.load_stimuli("items.csv").texts, "length": 1})

    study = pp.Study(name="own", settings=pp.Settings, load=load, stages=[jobs])
    assert "text" in study(out="open").tables["rows"]
    monkeypatch.setattr("pragmaprobe.data.licences.CLOSED", ("items.csv",))
    assert "text" not in study(out="closed").tables["rows"]
