import json
import re
from pathlib import Path

import pandas as pd
import pytest
import torch
import transformers
from peft import AutoPeftModelForCausalLM
from transformers.integrations import integration_utils

import pragmaprobe as pp
from pragmaprobe.findings.training import rising_loss
from pragmaprobe.models import loading
from pragmaprobe.tuning import arm as tuning
from pragmaprobe.tuning import training
from tests import tiny
from tests.pages import assert_presentable, files

PROMPT = ["It is cold in here."], [["Shut the window.", "Yes."]]


@pytest.fixture(scope="module")
def options(tmp_path_factory):
    model = tiny.save(tmp_path_factory.mktemp("model"), max_position_embeddings=1024)
    return {"model": model, "limit": 12, "batch_size": 4, "learning_rate": 1e-2, **tiny.EXACT}


def scores(model, **options):
    return pp.score(pp.load_model(model, **tiny.EXACT | options), *PROMPT, cache=False)[0]


@pytest.mark.parametrize("more", [{"objective": "sft"}, {"layers": "3"}, {"lora": 2, "layers": "2-3"}], ids=str)
def test_the_checkpoint_loads_in_plain_transformers_or_peft(options, more, tmp_path, monkeypatch):

    seen, real = [], tuning.train
    monkeypatch.setattr(tuning, "train", lambda *arguments: seen.append(real(*arguments)) or seen[0])
    monkeypatch.chdir(Path(options["model"]).parent)
    result = pp.tune(**options | more | {"model": Path(options["model"]).name}, out=tmp_path)
    monkeypatch.chdir(tmp_path)
    loader = AutoPeftModelForCausalLM if "lora" in more else transformers.AutoModelForCausalLM
    plain = loader.from_pretrained("model").to(tiny.DEVICE)
    tiny.assert_close(
        scores(plain, tokenizer=transformers.AutoTokenizer.from_pretrained("model")), scores(seen[0].model), 1e-5
    )
    tiny.assert_close(scores("model"), scores(seen[0].model))
    assert scores("model") != pytest.approx(scores(options["model"]), abs=0.01)
    card = json.loads(re.search(r"(?s)```json(.*)```", Path("model/README.md").read_text())[1])
    assert (card["recipe"]["learning_rate"], card["tuning"]["steps"], card["data"]["questions"]) == (1e-2, 3, 12)
    assert not any(Path("checkpoints").iterdir())
    assert_presentable(result)


def test_a_small_update_to_bfloat16_weights_survives_saving(options, tmp_path):
    tiny.network(max_position_embeddings=1024).bfloat16().save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    paper = {"model": tmp_path / "base", "recipe": "paper", "dtype": "bfloat16", "max_prompt_length": 512}
    result = pp.tune(**paper, limit=12, device=tiny.DEVICE, warmup_steps=1, out=tmp_path / "run")
    base, tuned = (transformers.AutoModelForCausalLM.from_pretrained(tmp_path / name) for name in ("base", "run/model"))
    assert (base.model.layers[0].mlp.up_proj.weight != tuned.model.layers[0].mlp.up_proj.weight).float().mean() > 0.95
    assert result.finding.startswith("Training ends inside its warm-up")


def test_where_auto_means_bfloat16_a_tuned_model_and_its_base_still_get_float32(options, tmp_path, monkeypatch, capsys):
    pp.tune(**options, out=tmp_path)
    monkeypatch.setattr(loading, "pick_dtype", lambda name, device: getattr(torch, name.replace("auto", "bfloat16")))
    assert [pp.load_model(name).dtype for name in (options["model"], tmp_path / "model")] == [
        torch.bfloat16,
        torch.float32,
    ]
    assert (
        pp.load_model(
            options["model"], **pp.Run(pp.Settings(model=[options["model"], tmp_path / "model"]), None, {}).loading
        ).dtype
        == torch.float32
    )
    pp.load_model(tmp_path / "model", dtype="bfloat16")
    assert "round its update away" in capsys.readouterr().err


def test_a_stop_while_the_model_is_saved_leaves_no_half_and_loses_no_step(options, tmp_path, monkeypatch):
    pp.tune(**options, out=tmp_path / "unbroken")

    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transformers.PreTrainedTokenizerFast, "save_pretrained", stop)
        pp.tune(**options, out=tmp_path / "run")
    assert not (tmp_path / "run/model").exists()
    monkeypatch.setattr(training, "PackedTrainer", None)
    pp.tune(**options, out=tmp_path / "run")
    assert files(tmp_path / "run") == files(tmp_path / "unbroken")
    with pytest.raises(pp.PragmaprobeError, match='objective is "dpo" there'):
        pp.tune(**options, objective="sft", out=tmp_path / "run")


def test_steps_go_to_a_reporter_only_when_it_is_asked_for(options, tmp_path, monkeypatch):
    logged = []

    class Reporter(transformers.TrainerCallback):
        def on_log(self, args, state, control, logs, **_):
            logged.append(logs.get("reward_margin"))

    monkeypatch.setitem(integration_utils.INTEGRATION_TO_CALLBACK, "tensorboard", Reporter)
    monkeypatch.setattr(training, "get_available_reporting_integrations", lambda: ["tensorboard"])
    pp.tune(**options, out=tmp_path / "quiet")
    assert not logged
    curve = pp.tune(**options, report_to="tensorboard", out=tmp_path / "run").tables["training"]
    assert logged[:3] == curve["reward_margin"].tolist()


@pytest.mark.parametrize("quantize", ["4bit", "8bit"])
def test_lora_learns_on_a_quantised_base(quantize, tmp_path):
    model = tiny.save(
        tmp_path / "base", max_position_embeddings=1024, hidden_size=64, intermediate_size=64, head_dim=16
    )
    options = {"limit": 4, "epochs": 4, "learning_rate": 1e-2, "quantize": quantize, **tiny.EXACT}
    curve = pp.tune(model, lora=4, objective="sft", **options, out=tmp_path / "run").tables["training"]
    assert curve["loss"].is_monotonic_decreasing
    widened = pp.load_model(model, quantize=quantize, **tiny.EXACT).network.dequantize(torch.float32)
    plain = pp.tune(widened, lora=4, objective="sft", **options | {"quantize": None}, out=tmp_path / "plain").tables
    tolerance = 1e-3 if quantize == "4bit" else 0.05
    assert curve["grad_norm"][0] == pytest.approx(plain["training"]["grad_norm"][0], rel=tolerance)
    assert json.loads((tmp_path / "run/run.json").read_text())["models"][model]["quantized"] == quantize
    exact, rounded, tuned = (
        scores(model),
        scores(model, quantize=quantize),
        scores(tmp_path / "run/model", quantize=quantize),
    )
    assert exact != rounded != tuned and rounded == pytest.approx(exact, rel=0.15)


def test_a_device_map_gives_the_same_model_and_offloading_is_refused(options, tmp_path, monkeypatch):
    tiny.assert_close(scores(options["model"], device_map="auto"), scores(options["model"]))
    for name, more in (("plain", {}), ("mapped", {"device_map": "auto"})):
        pp.tune(**options, **more, out=tmp_path / name)
    tiny.assert_close(scores(tmp_path / "mapped/model"), scores(tmp_path / "plain/model"))
    parts = ("embed_tokens", "layers.0", "layers.1", "norm", "rotary_emb")
    kept = dict.fromkeys(["lm_head", *(f"model.{part}" for part in parts)], "cpu")
    with pytest.raises(pp.PragmaprobeError, match="does not fit"):
        pp.load_model(options["model"], device_map=kept | {"model.layers.2": "disk"})


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"seed": [0, 1]}, "give one --seed"),
        ({"objective": "ppo"}, "--objective cannot be 'ppo'"),
        ({"objective": "exo_pair"}, "--label-smoothing"),
        ({"objective": "aot", "micro_batch_size": 1}, "whole batch"),
        ({"label_smoothing": 0.1}, "dpo has no label smoothing"),
        ({"warmup": 0.1, "warmup_steps": 2}, "remove one"),
        ({"quantize": "4bit"}, "add --lora"),
        ({"report_to": "nowhere"}, "--report-to nowhere"),
        ({"lora": 2, "layers": "2-9"}, "its blocks are 1-3"),
    ],
    ids=str,
)
def test_what_cannot_work_is_refused_before_any_work(options, more, message, tmp_path):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.tune(**options | more, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.skipif(torch.cuda.is_available(), reason="FSDP can be active here")
def test_fsdp_that_would_not_be_active_is_an_error(options, tmp_path, monkeypatch):
    monkeypatch.setenv("ACCELERATE_USE_FSDP", "true")
    with pytest.raises(pp.PragmaprobeError, match="FSDP is not active"):
        pp.tune(**options, out=tmp_path)


def test_an_adapter_is_refused_where_its_base_could_not_be_named(options, tmp_path):
    pp.tune(**options, lora=2, out=tmp_path / "first")
    with pytest.raises(pp.PragmaprobeError, match="not one saved checkpoint"):
        pp.tune(**options | {"model": tmp_path / "first/model"}, lora=2, out=tmp_path / "second")


@pytest.mark.parametrize("more", [{}, {"lora": 2, "objective": "sft"}, {"layers": "3", "learning_rate": 1e8}], ids=str)
def test_a_last_update_that_diverges_is_not_saved(options, more, tmp_path):
    with pytest.raises(pp.PragmaprobeError, match=r"diverged, as .* after step 1 of 1"):
        pp.tune(**options | {"limit": 4, "warmup": 0, "learning_rate": 1e30} | more, out=tmp_path)
    assert not [*tmp_path.glob("model"), *tmp_path.rglob("*.safetensors"), *tmp_path.glob("report.html")]


@pytest.mark.parametrize(
    ("more", "words"),
    [
        ({"limit": 4, "learning_rate": 3}, "after the last update"),
        ({"limit": 4, "learning_rate": 3, "epochs": 2}, "(from "),
        ({"limit": 4, "epochs": 2}, None),
    ],
    ids=str,
)
def test_a_loss_that_ends_higher_than_it_began_is_the_first_thing_said(options, more, words, tmp_path):
    finding = pp.tune(**options | more, objective="sft", out=tmp_path).finding
    assert (
        finding.startswith("Warning: the training loss ended higher" if words else "Tuned") and (words or "") in finding
    )


@pytest.mark.parametrize(("after", "warns"), [(0.04, False), (1, True)])
def test_one_hard_batch_at_the_end_of_a_falling_loss_is_no_cause_for_a_warning(after, warns):
    curve = pd.DataFrame({"seed": 0, "loss": [0.69] * 90 + [0.4, 0.7] * 5, "loss_change_after": after})
    assert bool(rising_loss(curve)) == warns


def test_templated_rows_are_refused_and_long_ones_are_kept(options, tmp_path):
    def tune(prompt):
        (tmp_path / "rows.jsonl").write_text(json.dumps({"prompt": prompt, "chosen": "Yes.", "rejected": "No."}))
        return pp.tune(**options, train=tmp_path / "rows.jsonl", dry_run=True, out=tmp_path / "run")

    asked = [{"role": "user", "content": "Why?"}]
    with pytest.raises(pp.PragmaprobeError, match="already holds a chat template"):
        tune(tiny.tokenizer().apply_chat_template(asked, tokenize=False, add_generation_prompt=True))
    assert tune("It is cold. " * 150).tables["workload"]["train_tokens"][0] > 512
