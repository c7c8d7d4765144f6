import io
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
import typer
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.experiments import settings_of
from pragmaprobe.runs.commands import plain_endings
from pragmaprobe.runs.settings import gather
from pragmaprobe.runs.settings_file import read_settings
from tests import planted, tiny

MODULE = [sys.executable, "-m", "pragmaprobe.experiments.layer_depth"]
STUDIES = [
    "layer_depth",
    "check_items",
    "surprisal",
    "trace",
    "crossover",
    "probe",
    "compare",
    "evaluate",
    "prompting",
    "lnrs",
    "judge_audit",
    "human_study",
    "tune",
    "tuning_study",
    "intervene",
    "refgame",
]


def settings(study):
    return settings_of(study.replace("_", "-"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("model"), max_position_embeddings=1024)


@pytest.mark.parametrize("module", ["pragmaprobe", *(f"pragmaprobe.experiments.{study}" for study in STUDIES)])
def test_help_does_not_import_torch(module):
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", module, "--help"], capture_output=True, text=True
    )
    assert result.returncode == 0 and "Usage" in result.stdout
    assert "typer" in result.stderr and "torch" not in result.stderr


@pytest.mark.parametrize("study", STUDIES)
def test_every_setting_is_a_flag(study):
    flags = {each.name: each.help for each in typer.main.get_command(app).commands[study.replace("_", "-")].params}
    assert set(flags) == {*settings(study).model_fields, "config"} and all(flags.values())


def test_every_settings_file_fits_its_studys_options():
    paths = list((Path(__file__).parents[1] / "experiments").rglob("*.toml"))
    assert paths
    for path in paths:
        [study] = [name for name in STUDIES if f'out = "runs/{name.replace("_", "-")}' in path.read_text()]
        assert all(gather(settings(study), study, {"limit": 5}, each)[0].limit == 5 for each in read_settings(path))


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("", ["--model", "./no/such/model"], "Cannot load the model './no/such/model'"),
        ("question,a,b\nWhy?,x,y\n", ["--test", "q.csv"], "no column 'answer'"),
        ("question,a,b,answer\nWhy?,x,y,Soup\n", ["--train", "q.csv"], "row 2: the answer 'Soup' is not among"),
        ("", ["--test", "q.csv"], "q.csv is empty"),
        ("", ["--layers", "2-3", "--layers", "2-99"], "its blocks are 1-3"),
        ("", ["--test", "~$q.xlsx"], "Write ./~NAME"),
        ("", ["--layers", ""], "not a range"),
        ("", ["--train", "scenarios:test"], "also a test question"),
        ("", ["--limit", "0"], "--limit cannot be 0"),
        ("", ["--learning-rate", "nan"], "--learning-rate cannot be nan"),
        ("", ["--dtype", "float16"], "underflow"),
        ("", ["--template-option", "think"], "not KEY=VALUE"),
        ("learning_rat = 1", ["--config", "q.csv"], "learning_rat is not an option"),
        ("question,a,b,answer\n" + "Why? " * 999 + ",x,y,x\n", ["--test", "q.csv"], "takes at most 1024"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_input_ends_on_one_line_before_any_work(model, tmp_path, monkeypatch, content, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "q.csv").write_text(content)
    result = CliRunner().invoke(app, ["layer-depth", "--model", model, "--out", "run", *flags])
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit)
    [line] = result.stderr.splitlines()
    assert message in line and not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        ("form == 'declarative'", ["crossover"], "the factor 'form' has only one level"),
        ("frame < 6", ["crossover"], "the cell with form 'interrogative' and intent 'request' is empty"),
        ("group == 0", ["probe"], "has only one group"),
        ("group < 6", ["probe", "--direct", "rude=kind"], "must pair a level of each"),
        ("group < 6", ["probe", "--factor", "tone"], "no column 'tone'"),
        ("group < 6", ["probe", "--factor", "context"], "'context' cannot be a factor"),
        ("group < 6", ["compare"], "add another --model"),
        ("group < 6", ["compare", "--model", "b", "--condition", "dpo=x*"], "must be NAME=PATTERN"),
        ("group < 6", ["crossover", "--prompt-format", "raw", "--system", "Hi"], "need the chat format"),
        ("group < 6", ["crossover", "--limit", "3"], "raise --limit"),
    ],
)
def test_bad_stimuli_end_on_one_line_before_any_work(model, tmp_path, monkeypatch, rows, flags, message):
    monkeypatch.chdir(tmp_path)
    planted.sentences().query(rows).to_csv("s.csv", index=False)
    result = CliRunner().invoke(app, [flags[0], "--model", model, *flags[1:], "--stimuli", "s.csv", "--out", "run"])
    assert result.exit_code == 1 and isinstance(result.exception, SystemExit)
    [line] = result.stderr.splitlines()
    assert message in line and not (tmp_path / "run").exists()


def test_a_study_of_stimuli_prints_its_finding_and_its_page(model, tmp_path):
    flags = ["--model", model, "--limit", "16", "--prompt-format", "bare", "--out", str(tmp_path)]
    result = CliRunner().invoke(app, ["crossover", *flags])
    assert result.exit_code == 0 and "(bare, standardised)" in result.stdout
    assert result.stdout.rstrip().endswith(str(tmp_path / "report.html"))


def test_an_unknown_hub_name_ends_on_one_line(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = CliRunner().invoke(app, ["layer-depth", "--model", "nobody/nothing", "--out", str(tmp_path)])
    [line] = result.stderr.splitlines()
    assert result.exit_code == 1 and "Cannot load the model 'nobody/nothing'" in line


def test_running_out_of_a_cpus_memory_ends_on_one_line(capsys):
    with pytest.raises(typer.Exit), plain_endings():
        torch.empty(2**60, dtype=torch.uint8)
    assert capsys.readouterr().err.startswith("Error: out of memory.")


def test_a_finding_is_printed_in_a_code_page_that_lacks_its_letters(monkeypatch):
    monkeypatch.setattr(sys, "stdout", output := io.TextIOWrapper(io.BytesIO(), encoding="cp1252"))
    with plain_endings():
        typer.echo("τ café")
    assert output.buffer.getvalue().strip() == b"\\u03c4 caf\xe9"


def test_template_options_keep_their_types():
    assert pp.Settings(template_option=["think=False", "n=2", "date=1 May", "x=a=b"]).template_option == {
        "think": False,
        "n": 2,
        "date": "1 May",
        "x": "a=b",
    }


@pytest.mark.slow
def test_the_same_command_resumes_after_ctrl_c(model, tmp_path):
    (tmp_path / "study.toml").write_text(f'model = "{model}"\nlimit = 40\nlayers = ["1-3", "2-3", 3]\nepochs = 2')
    flags = ["--config", str(tmp_path / "study.toml"), "--limit", "24", "--out", str(tmp_path / "run")]
    with subprocess.Popen(
        [*MODULE, *flags],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while process.poll() is None and len(list(tmp_path.glob("run/parts/*.json"))) < 2:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1] and process.returncode != 0
    finished = {part: part.stat().st_mtime_ns for part in tmp_path.glob("run/parts/*.json")}

    result = CliRunner().invoke(app, ["layer-depth", *flags])
    assert result.exit_code == 0 and result.stdout.rstrip().endswith(str(tmp_path / "run" / "report.html"))
    assert len(finished) >= 2 and finished == {part: part.stat().st_mtime_ns for part in finished}
    assert pd.read_csv(tmp_path / "run/tables/arms.csv")[["layers", "questions"]].to_numpy().tolist() == [
        ["1-3", 24],
        ["2-3", 24],
        ["3-3", 24],
    ]
