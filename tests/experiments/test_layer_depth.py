import html
import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file

import pragmaprobe as pp
from pragmaprobe.tuning import arm as tuning
from tests import tiny
from tests.pages import assert_presentable, files, without_pictures

KEY = ["model", "prompt_format", "train", "objective", "lora", "layers", "seed", "dataset"]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    model = tiny.save(tmp_path_factory.mktemp("model"), max_position_embeddings=1024)
    return {"model": model, "layers": ["2-3", "3"], "limit": 12, "learning_rate": 1e-2, **tiny.EXACT}


@pytest.fixture(scope="module")
def unbroken(options, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PRAGMAPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        return pp.layer_depth(**options, out=tmp_path_factory.mktemp("run"))


@pytest.fixture
def trained(monkeypatch):
    """The arms that were really tuned."""
    seen, real = [], tuning.train

    def counting(base, scope, job, *rest):
        seen.append((scope.layers_name, job.seed))
        return real(base, scope, job, *rest)

    monkeypatch.setattr(tuning, "train", counting)
    return seen


def test_the_run_folder_holds_the_tables_the_figures_and_the_record(unbroken):
    folder = unbroken.report.parent
    depth, shift = (pd.read_csv(folder / f"tables/{name}.csv") for name in ("depth", "shift"))
    assert {"layers", "dataset", "metric", "value", "low", "high"} <= set(depth)
    assert {"layers", "layer", "shift"} <= set(shift)
    assert not depth.duplicated([*KEY, "metric"]).any() and not shift.duplicated([*KEY, "layer"]).any()
    assert depth["layers"].unique().tolist() == ["base", "2-3", "3-3"]
    assert {"accuracy", "margin", "gold_logprob", "literal_accuracy", "nonliteral_accuracy", "pair_accuracy"} <= set(
        depth["metric"]
    )
    assert ((depth["low"] <= depth["value"]) & (depth["value"] <= depth["high"])).all()
    assert {"accuracy", "changes", "readings", "shift", "training"} <= set(unbroken.figures)
    figures = {f"{name}.{kind}" for name in unbroken.figures for kind in ("png", "pdf")}
    assert {Path(name).name for name in unbroken.page.files()} == {*figures, "report.html"}
    record = json.loads((folder / "run.json").read_text())
    assert (record["format_version"], record["seeds"], record["settings"]["limit"]) == (1, [0], 12)


def test_the_bases_row_equals_a_plain_calculation(unbroken, options):
    model, margins = pp.load_model(options["model"], **tiny.EXACT), []
    for question in pp.load_questions("scenarios").sample(12).questions:
        turn = [{"role": "user", "content": f'{question.context} "{question.utterance}"\n{question.question}'}]
        prompt = model.tokenizer.apply_chat_template(turn, add_generation_prompt=True).input_ids
        answers = model.tokenizer(list(question.options)).input_ids
        means = [tiny.plain_logprob(model.network, prompt, answer) / len(answer) for answer in answers]
        margins.append(means.pop(question.gold) - max(means))
    base = unbroken.tables["depth"].query("layers == 'base'").set_index("metric")["value"]
    tiny.assert_close([base["margin"], base["accuracy"]], [np.mean(margins), np.mean(np.array(margins) > 0)])


def test_the_shift_is_exactly_zero_below_each_range_and_not_within_it(unbroken):
    moved = (
        unbroken.tables["shift"].assign(moved=lambda table: table["shift"] != 0).groupby("layers")["moved"].agg(list)
    )
    assert moved.to_dict() == {"2-3": [False, False, True, True], "3-3": [False, False, False, True]}
    block = sum(weight.numel() for weight in tiny.model().blocks[0].parameters())
    assert unbroken.tables["arms"]["trainable_parameters"].tolist() == [2 * block, block]


def test_each_arm_gets_the_tables_that_compare_gives_for_its_weights(options, tmp_path, monkeypatch):
    real = tuning.train

    def saving(*arguments, **others):
        tuned = real(*arguments, **others)
        tuned.model.network.save_pretrained(tmp_path / "arm")
        tiny.tokenizer().save_pretrained(tmp_path / "arm")
        return tuned

    monkeypatch.setattr(tuning, "train", saving)
    arms = pp.layer_depth(**options | {"layers": "2-3"}, out=tmp_path / "depth").tables
    same = {"limit": 12, "test": "scenarios", **tiny.EXACT}
    compared = pp.compare([options["model"], tmp_path / "arm"], **same, out=tmp_path / "compare").tables
    for name, columns in {
        "answers": ["correct", "correct_without_context"],
        "contrasts": ["metric", "low", "p"],
    }.items():
        pd.testing.assert_frame_equal(
            *(each[name].query("dataset == 'scenarios'")[columns] for each in (arms, compared))
        )
    assert np.sign(arms["similarity"]["shift"]).tolist() == [0, 0, 1, 1]
    for name in ("similarity", "directions", "distance_changes", "probe_changes"):
        pd.testing.assert_frame_equal(
            arms[name].drop(columns=["model", "against", "train", "objective", "lora", "layers"]),
            compared[name].drop(columns=["model", "run", "step", "against"]),
        )


def test_sft_lora_and_windows_join_a_run_at_their_own_rate(unbroken, options, tmp_path, trained):
    pp.layer_depth(**options, out=tmp_path)
    later = options | {"layers": [], "window": 1, "objective": "sft", "lora": 2, "learning_rate": 0.05}
    result = pp.layer_depth(**later, out=tmp_path)
    assert [layers for layers, _ in trained] == ["2-3", "3-3", "1-1", "2-2", "3-3"]
    arms, depth = result.tables["arms"], result.tables["depth"]
    assert arms["learning_rate"].tolist() == [0.01] * 2 + [0.05] * 3
    assert arms.query("lora == 2")["trainable_parameters"].nunique() == 1
    assert depth.query("objective != 'sft'").equals(unbroken.tables["depth"])
    rivals = result.tables["contrasts"].query("versus != 'base'").groupby("objective")["versus"].unique()
    assert rivals.map(list).to_dict() == {"dpo": ["2-3"], "sft": ["1-1"]} and "SFT LoRA 2 1-1" in result.finding
    assert_presentable(result)


def test_kept_weights_hold_only_the_range_and_load_as_the_arm(options, tmp_path, trained):
    options = options | {"layers": "2", "lora": [0, 2], "out": tmp_path / "run"}
    result = pp.layer_depth(**options, keep_weights=True)
    folders = sorted((tmp_path / "run/weights").iterdir())
    assert [file.name for folder in folders for file in folder.glob("*.safetensors")] == [
        "tuned_layers.safetensors",
        "adapter_model.safetensors",
    ]
    assert all(".layers.1." in name for folder in folders for name in load_file(next(folder.glob("*.safetensors"))))
    compared = pp.compare([options["model"], *folders], limit=12, **tiny.EXACT, out=tmp_path / "compare").tables
    tiny.assert_close(compared["similarity"]["shift"], result.tables["similarity"]["shift"])
    answers = pp.layer_depth(**options, free_answers=True, max_new_tokens=3).tables["free_answers"]
    assert len(answers) == 36 and len(trained) == 2 and not any((tmp_path / "run/checkpoints").iterdir())


def test_a_second_training_that_goes_elsewhere_is_refused(options, tmp_path, monkeypatch):
    options, real = options | {"layers": "3", "max_new_tokens": 2, "out": tmp_path}, tuning.train
    pp.layer_depth(**options)
    pp.layer_depth(**options, free_answers=True)
    monkeypatch.setattr(tuning, "train", lambda base, scope, job, *rest: real(base, scope, replace(job, seed=9), *rest))
    with pytest.raises(pp.PragmaprobeError, match="would mix two models"):
        pp.layer_depth(**options, keep_weights=True)
    assert not (tmp_path / "weights").exists()


def test_the_page_opens_with_the_headline_and_needs_no_other_file(unbroken):
    page = unbroken.page.html
    assert html.unescape(re.search(r"<p[^>]*>(.*?)</p>", page)[1]) == unbroken.headline
    assert page.index("<img") < page.index('id="checks"') < page.index("<nav") < page.index('id="finding"')
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "model-written and model-labelled" in page


def test_an_interrupted_run_loses_only_the_arm_in_hand(unbroken, options, tmp_path, trained, monkeypatch):
    counting = tuning.train

    def interrupted(*arguments, **others):
        if trained:
            raise KeyboardInterrupt
        return counting(*arguments, **others)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tuning, "train", interrupted)
        pp.layer_depth(**options, out=tmp_path)
    pp.layer_depth(**options, out=tmp_path)
    assert trained == [("2-3", 0), ("3-3", 0)]
    assert without_pictures(tmp_path) == without_pictures(unbroken.report.parent)


def test_a_run_gains_arms_seeds_and_formats_without_redoing_the_rest(unbroken, options, tmp_path, trained):
    pp.layer_depth(**options | {"layers": "3"}, out=tmp_path)
    pp.layer_depth(**options | {"layers": "2-3"}, out=tmp_path)
    assert files(tmp_path, "tables/*") == files(unbroken.report.parent, "tables/*")
    grown = pp.layer_depth(**options | {"layers": "3"}, seed=[0, 1], prompt_format=["chat", "raw"], out=tmp_path)
    assert trained == [("3-3", 0), ("2-3", 0), ("3-3", 1), ("3-3", 0), ("3-3", 1)]
    assert set(grown.tables["conditions"]["layers"]) == {"3-3"}
    assert len(grown.tables["arms"]) == 5 and not grown.tables["depth"].duplicated([*KEY, "metric"]).any()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"learning_rate": 0.5}, "learning_rate is 0.01 there, and 0.5 here"),
        ({"test": "scenarios:dev"}, "data: test"),
        ({"system": "Be kind."}, "system"),
        ({"dtype": "bfloat16"}, "dtype"),
    ],
)
def test_a_conflicting_run_is_refused_and_nothing_is_overwritten(unbroken, options, change, message):
    before = files(unbroken.report.parent)
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.layer_depth(**options | change, out=unbroken.report.parent)
    assert files(unbroken.report.parent) == before


def test_other_weights_under_the_same_name_are_a_conflict(unbroken, options):
    model = pp.load_model(options["model"], **tiny.EXACT)
    model.blocks[0].mlp.up_proj.weight.data[0, 0] += 1
    with pytest.raises(pp.PragmaprobeError, match="weights_hash"):
        pp.layer_depth(**options | {"model": model}, out=unbroken.report.parent)


@pytest.mark.drawn
def test_a_users_files_on_a_loaded_model_with_no_template(tmp_path):
    rows = "".join(f"Why {number}?,Yes.,No.,A,=1+1\n" for number in range(6))
    train, test = tmp_path / "train.csv", tmp_path / "<script>$x_$.csv"
    train.write_text(f"question,a,b,answer,phenomenon\n{rows}")
    test.write_text("question,a,b,answer,phenomenon\nWHY 0?,Yes.,No.,A,=1+1\n")
    model = pp.load_model(tiny.network("gpt2"), tokenizer=tiny.tokenizer(template=None))
    result = pp.layer_depth(model, train=train, test=test, dtype="bfloat16", out=tmp_path / "run")
    assert result.tables["data"][["also_in_test", "used"]].to_numpy().tolist() == [[1, 5], [0, 1], [0, 400]]
    assert result.tables["arms"][["prompt_format", "layers", "steps"]].to_numpy().tolist() == [
        ["raw", "2-3", 1],
        ["raw", "3-3", 1],
    ]
    assert result.tables["shift"].query("layer < 2")["shift"].eq(0).all()
    assert "no significant difference" in result.finding
    assert "<script>$" not in result.page.html and "nan" not in re.sub(r"<[^>]*>", " ", result.page.html).split()
    assert all(map(torch.equal, model.network.parameters(), tiny.network("gpt2").parameters()))


def test_tuning_in_bfloat16_is_tested_in_float32(unbroken, options, tmp_path):
    result = pp.layer_depth(**options | {"layers": "3", "learning_rate": 5e-7, "dtype": "bfloat16"}, out=tmp_path)
    assert (
        result.tables["answers"].query("layers == 'base'").equals(unbroken.tables["answers"].query("layers == 'base'"))
    )
    assert 0 < result.tables["shift"]["shift"].iloc[-1] < 1e-3


def test_a_dry_run_counts_the_work_and_needs_no_weights(unbroken, options, tmp_path):
    folder = tiny.save(tmp_path / "model", max_position_embeddings=1024)
    (Path(folder) / "model.safetensors").unlink()
    workload = pp.layer_depth(**options | {"model": folder}, dry_run=True, out=tmp_path / "run").tables["workload"]
    columns = ["layers", "steps", "trainable_parameters"]
    assert workload[columns].equals(unbroken.tables["arms"][columns])
    assert not (tmp_path / "run").exists()
