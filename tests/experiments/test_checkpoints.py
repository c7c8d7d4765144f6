"""`compare` on a Trainer's folders."""

import json
import re
import shutil
import weakref

import numpy as np
import pandas as pd
import pytest
import torch
from datasets import Dataset
from peft import LoraConfig
from trl import DPOConfig, DPOTrainer
from typer.testing import CliRunner

import pragmaprobe as pp
from pragmaprobe.cli import app
from pragmaprobe.data.checkpoint_names import place_of
from pragmaprobe.data.tidy import where
from pragmaprobe.runs import models
from tests import pages, planted, tiny

STEPS = (2, 4, 10)


def save_run(folder, seed, steps=STEPS, changed_from=None):
    """Every run drifts a little. From the step `changed_from` on, its second block changes much, alike in all seeds."""
    network, drift = tiny.network(), torch.Generator().manual_seed(seed)
    for step in steps:
        with torch.no_grad():
            for weight in network.model.layers.parameters():
                weight += 1e-3 * torch.randn(weight.shape, generator=drift).to(weight.device)
            if step == changed_from:
                network.model.layers[1].mlp.down_proj.weight *= -3
        network.save_pretrained(folder / f"checkpoint-{step}")
        tiny.tokenizer().save_pretrained(folder / f"checkpoint-{step}")
    return folder


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    tiny.save(folder / "base")
    planted.sentences(12).to_csv(folder / "sentences.csv", index=False)
    for seed in (0, 1):
        save_run(folder / f"dpo-{seed}", seed, changed_from=4)
        save_run(folder / f"sft-{seed}", 2 + seed)
    return folder


def compare(files, out, *tuned, **options):
    named = [f"base={files / 'base'}", *tuned]
    return pp.compare(named, stimuli=files / "sentences.csv", out=out, **tiny.EXACT, **options)


def runs(files):
    return [f"{label}={files}/{label.lower()}-{seed}" for label in ("DPO", "SFT") for seed in (0, 1)]


@pytest.fixture(scope="module")
def whole(files, tmp_path_factory):
    """The result, and the most models that were in memory when one was loaded."""
    alive, most, load = weakref.WeakSet(), [0], models.load_model

    def counted(source, **options):
        model = load(source, **options)
        if options["device"] != "meta":
            alive.add(model.network)
            most[0] = max(most[0], len(alive))
        return model

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "load_model", counted)
        return compare(files, tmp_path_factory.mktemp("run"), *runs(files), test="scenarios", limit=48), most[0]


def test_folders_with_one_label_are_seeds_and_their_checkpoints_are_steps(whole):
    result, most_in_memory = whole
    places = result.tables["similarity"][["model", "run", "step"]].drop_duplicates().to_numpy().tolist()
    assert places == [
        [name, f"{name.lower()}-{seed}", step] for name in ("DPO", "SFT") for seed in "01" for step in STEPS
    ]
    assert most_in_memory == 1
    paths = result.tables["dynamics"]
    assert {"relative", "accuracy", "cka", "crossover", "test_accuracy"} <= set(paths["measure"])
    assert paths["step"].unique().tolist() == [0, *STEPS]
    pages.assert_presentable(result)
    assert {"dynamics-chat", "dynamics-overall-chat", "step-map-chat", "differences-chat"} <= set(result.figures)
    assert pages.plotted(pp.report(result.report.parent)) == pages.plotted(result)
    assert (
        len(pp.plots.trajectory(result, measure="test_accuracy").lines) == len(pp.plots.similarity(result).lines) == 4
    )


def test_the_step_and_the_layer_at_which_two_conditions_part_are_found(whole):
    result, _ = whole
    between = where(result.tables["model_contrasts"], model="DPO", against="SFT")
    found = where(between, verdict="effect")
    assert (found["step"].min(), found["layer"].min()) == (4, 2)
    assert "DPO and SFT differ, first at step 4." in result.finding
    paths = where(result.tables["dynamics"], measure="relative", factor="intent", step=10).dropna(subset="layer")
    means = paths.groupby(["model", "layer"])["value"].mean()
    own = where(between, measure="relative", factor="intent", step=10).set_index("layer")["change"]
    tiny.assert_close(own, (means["DPO"] - means["SFT"])[own.index])


def test_the_finding_and_its_table_give_the_same_detectable_difference(whole):
    sentence = whole[0].finding.split("could detect: ")[1].split(". ")[0]
    sizes = re.findall(r"(\w+) \(([^)]+)\)", sentence)
    words = " ".join(pages.words(whole[0].page.html).split())
    assert sizes and all(f"{name} inconclusive {size}" in words for name, size in sizes)
    assert "a third would help" in whole[0].finding


def test_answers_without_the_context_are_those_of_a_plain_pass_over_the_options_alone(whole, files):
    answers = where(whole[0].tables["answers"], run="dpo-1", step=10).set_index("item")
    model = pp.load_model(files / "dpo-1/checkpoint-10", **tiny.EXACT)
    cue = model.tokenizer.apply_chat_template([{"role": "user", "content": "Answer:"}], add_generation_prompt=True)
    for question in pp.load_questions("scenarios").sample(48).questions:
        options = model.tokenizer(list(question.options)).input_ids
        scores = [tiny.plain_logprob(model.network, cue.input_ids, ids) / len(ids) for ids in options]
        assert answers.loc[question.item, "correct_without_context"] == (np.argmax(scores) == question.gold)
    assert (answers["correct"] != answers["correct_without_context"]).any()


def test_flips_are_the_questions_that_changed_and_the_page_shows_their_texts(whole):
    tables, questions = whole[0].tables, {each.item: each for each in pp.load_questions("scenarios").questions}
    base, tuned = (
        where(tables["answers"], **key).set_index("item") for key in ({"model": "base"}, {"run": "dpo-0", "step": 10})
    )
    flips = where(tables["flips"], run="dpo-0", step=10).set_index("id")
    gains = tuned["correct"] - base["correct"]
    assert len(flips) and flips["change"].to_dict() == gains[gains != 0].map({1: "fixed", -1: "broken"}).to_dict()
    for item, flip in flips.iterrows():
        wrong = (base if flip["change"] == "fixed" else tuned).loc[item, "choice"]
        assert flip["answer"] == questions[item].options[wrong - 1] != flip["gold"]
    assert any(question in pages.words(whole[0].page.html) for question in flips["question"])


def test_predictions_give_each_probes_score(whole):
    tables, key = whole[0].tables, {"run": "sft-1", "step": 4, "factor": "intent"}
    rows = where(tables["predictions"], **key)
    hits = (rows["level"] == rows["predicted"]).groupby(rows["layer"]).mean()
    tiny.assert_close(hits, where(tables["probe_changes"], **key)["accuracy"])
    assert len(where(tables["predictions"], model="base")) == 2 * len(rows)


def test_a_new_checkpoint_joins_a_finished_run_and_settings_toml_makes_it_again(files, tmp_path):
    folder = save_run(tmp_path / "lr=1e-4", 0, STEPS[:2])
    compare(files, tmp_path / "run", f"DPO={folder}")
    parts = {file: file.stat().st_mtime_ns for file in (tmp_path / "run/parts").glob("*.json")}
    save_run(folder, 0)
    # As with save_total_limit.
    shutil.rmtree(folder / "checkpoint-2")
    grown = compare(files, tmp_path / "run", f"DPO={folder}").tables["similarity"]
    assert grown["step"].unique().tolist() == list(STEPS)
    assert all(file.stat().st_mtime_ns == time for file, time in parts.items())
    again = pp.compare(config=tmp_path / "run/settings.toml", out=tmp_path / "again").tables["similarity"]
    pd.testing.assert_frame_equal(again, grown[grown["step"] > 2].reset_index(drop=True))


def test_steps_of_one_run_and_copies_of_a_run_never_pass_for_seeds(files, tmp_path):
    copy = shutil.copytree(files / "dpo-0", tmp_path / "copy")
    steps = [f"SFT={files}/sft-0/checkpoint-{step}" for step in STEPS[:2]]
    result = compare(files, tmp_path / "run", f"DPO={files / 'dpo-0'}", f"DPO={copy}", *steps)
    contrasts = result.tables["model_contrasts"]
    assert set(contrasts["runs"]) == {1} and "conditions" not in result.tables
    assert where(contrasts, against="SFT")["step"].unique().tolist() == [2, 4]
    assert "copy has the weights of dpo-0" in result.finding and "With one run of each" in result.finding


def test_trls_own_adapters_run_from_the_command_line_with_the_model_that_follows_the_last_checkpoint(files, tmp_path):
    rows = [{"prompt": "It is cold", "chosen": " Yes.", "rejected": " No."}] * 6
    arguments = {"use_cpu": True, "bf16": False, "activation_checkpointing": False, "report_to": []}
    config = DPOConfig(
        tmp_path / "out", per_device_train_batch_size=2, max_steps=3, save_steps=1, learning_rate=0.05, **arguments
    )
    trainer = DPOTrainer(
        str(files / "base"), args=config, train_dataset=Dataset.from_list(rows), peft_config=LoraConfig(r=2)
    )
    trainer.train()
    trainer.save_model()
    flags = [
        "compare",
        "--model",
        files / "base",
        "--model",
        f"DPO={tmp_path / 'out'}",
        "--stimuli",
        files / "sentences.csv",
    ]
    plan = CliRunner().invoke(app, [*map(str, flags), "--test", "scenarios", "--limit", "48", "--dry-run"]).output
    assert "step 3" in plan and "final" not in plan and "detectable" in plan

    shutil.rmtree(tmp_path / "out/checkpoint-3")
    assert CliRunner().invoke(app, [*map(str, flags), "--out", str(tmp_path / "run")]).exit_code == 0
    shifts = pd.read_csv(tmp_path / "run/tables/similarity.csv").query("layer == 3")
    assert shifts["model"].tolist() == ["DPO", "DPO", "DPO, final"] and shifts["shift"].is_unique
    assert (shifts["shift"] > 1e-3).all()


def test_a_closed_test_sets_texts_stay_off_the_page_and_the_tables(files, tmp_path, monkeypatch):
    monkeypatch.setattr("pragmaprobe.data.licences.CLOSED", ("scenarios",))
    result = compare(files, tmp_path, f"DPO={files}/dpo-0/checkpoint-10", test="scenarios", limit=48)
    flipped = set(result.tables["flips"]["id"])
    texts = [each.context[:25] for each in pp.load_questions("scenarios").questions if each.item in flipped]
    shared = b"".join(content for name, content in pages.files(tmp_path).items() if name.parts[0] != "parts")
    assert texts and not any(text.encode() in shared for text in texts)
    assert json.loads((tmp_path / "run.json").read_text())["texts_hidden"]


def test_thirty_checkpoints_keep_a_line_and_a_colour_for_each_run():
    labels = planted.labels(8)
    base = planted.states(labels, (2, 2), (1, 1))
    states = {"base": base} | {
        f"{name}, run {run}, step {10 * step}": base
        + planted.states(labels, (0, 0), (0, step), noise=0.1, seed=run + step)
        for name, run in (("A", 0), ("A", 20), ("B", 40))
        for step in range(1, 11)
    }
    figures = pp.compare_from_states(states, labels).figures
    for name in ("dynamics-given", "similarity-given"):
        lines = figures[name].axes[0].lines
        assert len(lines) == 3 and len({line.get_color() for line in lines}) == 2


def test_a_run_that_is_renamed_by_a_new_seed_stays_one_run_and_is_tested_where_it_can_be(files, tmp_path):
    first, second = save_run(tmp_path / "0/out", 0, STEPS[:2]), save_run(tmp_path / "1/out", 1)
    compare(files, tmp_path / "run", f"DPO={first}", limit=48)
    shutil.rmtree(save_run(first, 0) / "checkpoint-2")
    tables = compare(files, tmp_path / "run", f"DPO={first}", f"DPO={second}", test="scenarios", limit=48).tables
    steps = tables["model_contrasts"].groupby("measure")["step"].unique()
    assert set(tables["model_contrasts"]["runs"]) == {2}
    assert list(steps["shift"]) == [2, 4, 10] and list(steps["test_accuracy"]) == [4, 10]


def finding(paths):
    """Each step's value is how far intent has grown at each of three layers."""
    labels = planted.labels(20)
    base = planted.states(labels, (2, 2, 2), (1, 1, 1))
    states = {name: base + planted.states(labels, (0, 0, 0), grown, noise=0) for name, grown in paths.items()}
    return pp.compare_from_states({"base": base} | states, labels).finding


@pytest.mark.parametrize(
    ("paths", "words"),
    [
        ({"A, step 5": 0, "A, step 12": 4, "B, step 5": 0, "B, step 11": 0}, "step 12 of A meets step 11 of B"),
        ({"A, step 5": 0, "A, step 12": 4, "B, step 5": 0}, "The tests end at step 5 of A, which goes on to step 12"),
        (
            {"A, step 1": (0, 0, 4), "A, step 2": 4, "B, step 1": 0, "B, step 2": 0},
            "first at step 1 (layer 2) and last at step 2 (layers 0-2)",
        ),
        ({"A, step 1": 0, "A, final": 4, "B, step 1": 0, "B, final": 0}, "A, final and B, final differ"),
    ],
)
def test_the_finding_names_the_steps_and_layers_that_were_tested(paths, words):
    assert words in finding(paths)


def test_an_epoch_and_a_step_in_one_name_are_one_run():
    assert place_of("m/epoch=0-step=100").training == place_of("m/epoch=1-step=200").training
