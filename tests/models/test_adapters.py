"""An adapter gives peft's own numbers over the base that it was tuned on, or is refused by name."""

import importlib.util
import json
import shutil
from pathlib import Path

import huggingface_hub
import peft
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import pragmaprobe as pp
from pragmaprobe.models.fingerprint import weights_hash
from pragmaprobe.models.recorded_base import FILE
from pragmaprobe.tuning.arms import Scope, fork, trainable, tunable
from pragmaprobe.tuning.export import export
from pragmaprobe.tuning.layers import LayerRange
from tests import tiny

_spec = importlib.util.spec_from_file_location("adapter_sweep", Path(__file__).parents[2] / "benchmarks/adapters.py")
sweep = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(sweep)

IDS = [5, 6, 7, 8]
LORA = Scope(lora=2)
LAYERS = Scope(LayerRange(2, 2))
WIDE = {"hidden_size": 64, "intermediate_size": 64, "head_dim": 16}


def score(source, **options):
    return tiny.plain_logprob(pp.load_model(source, **tiny.EXACT | options).network, IDS, IDS)


def save_lora(network, folder, **options):
    config = peft.LoraConfig(**{"target_modules": ["v_proj"], "init_lora_weights": False} | options)
    adapted = peft.get_peft_model(network, config)
    adapted.save_pretrained(folder)
    return adapted


def save_tuned(base, scope, folder, card=""):
    """As tuning does, with noise for an update."""
    base = tunable(base, torch.float32)
    arm = fork(base, scope)
    for weight in trainable(arm).values():
        weight.data += 0.1 * torch.randn_like(weight)
    export(folder, arm, base, scope, card, only_tuned=True)
    return tiny.plain_logprob(arm.network.eval(), IDS, IDS)


@pytest.fixture
def base(tmp_path):
    return tiny.save(tmp_path / "base", **WIDE)


def plain(base, **options):
    return transformers.AutoModelForCausalLM.from_pretrained(base, **options).to(tiny.DEVICE)


@pytest.mark.skipif(tiny.DEVICE != "cpu", reason="the sweep runs on the CPU")
@pytest.mark.parametrize(
    "options",
    [{"target_modules": sweep.ENDS}, {"lora_bias": True}, {"trainable_token_indices": {"lm_head": sweep.SPOKEN}}],
    ids=lambda options: next(iter(options)),
)
def test_an_adapter_that_is_hard_to_merge_gives_pefts_numbers_by_every_route(options, tmp_path):
    case = sweep.Case("LORA", sweep.SMALL | options, tied=True)
    assert [(each.verdict, each.detail) for each in sweep.sweep([case], tmp_path)] == [("equal", "")] * 4


@pytest.mark.parametrize("start", ["corda", "lora_ga", "pissa_niter_4"])
def test_a_folder_that_lacks_the_change_to_its_base_is_refused(base, tmp_path, start):
    save_lora(plain(base), tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"init_lora_weights": start}))
    with pytest.raises(pp.PragmaprobeError, match=f"adapter needs a change that {start} made to its base"):
        pp.load_model(path.parent)


def test_a_folder_of_named_adapters_or_with_an_adapter_inside_a_checkpoint_says_so(base, tmp_path):
    adapted = peft.get_peft_model(plain(base), peft.LoraConfig(target_modules=["v_proj"]), adapter_name="irony")
    adapted.save_pretrained(tmp_path / "named")
    with pytest.raises(pp.PragmaprobeError, match=r"such as .*irony"):
        pp.load_model(tmp_path / "named")
    adapted.get_base_model().save_pretrained(tmp_path / "inner")
    with pytest.raises(pp.PragmaprobeError, match="with an adapter's layers inside it"):
        pp.load_model(tmp_path / "inner")


def test_a_model_whose_tuned_weights_would_not_be_saved_is_refused_before_tuning(base, tmp_path):
    network = plain(base)
    network.add_adapter(peft.LoraConfig(target_modules=["v_proj"]))
    with pytest.raises(pp.PragmaprobeError, match="could not be saved"):
        pp.tune(network, limit=4, out=tmp_path / "run", **tiny.EXACT)
    assert not list((tmp_path / "run").glob("parts/*"))


def test_an_adapter_that_acts_around_the_network_is_refused(base, tmp_path):
    adapted = save_lora(plain(base), tmp_path / "alora", alora_invocation_tokens=[6], task_type="CAUSAL_LM")
    for source in (adapted, tmp_path / "alora"):
        with pytest.raises(pp.PragmaprobeError, match="invocation tokens"):
            pp.load_model(source)


@pytest.mark.parametrize("task", [None, "FEATURE_EXTRACTION"])
def test_an_adapter_of_the_network_without_its_head_is_refused(base, tmp_path, task):
    save_lora(transformers.AutoModel.from_pretrained(base), tmp_path / "headless", task_type=task)
    with pytest.raises(pp.PragmaprobeError, match=r"headless (does not fit|is an adapter for the task)"):
        pp.load_model(tmp_path / "headless")


@pytest.mark.parametrize("kind", ["AutoModelForCausalLM", "AutoModelForImageTextToText"])
def test_an_adapter_of_an_image_text_checkpoint_finds_the_class_that_it_was_trained_on(tmp_path, kind):
    text = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    text |= {"num_key_value_heads": 1, "head_dim": 32, "vocab_size": 400, "layer_types": ["full_attention"] * 2}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = transformers.AutoConfig.for_model(
        "qwen3_5", text_config=text | {"initializer_range": 0.2}, vision_config=vision
    )
    transformers.AutoModelForImageTextToText.from_config(config).save_pretrained(tmp_path / "base")
    tiny.tokenizer().save_pretrained(tmp_path / "base")
    adapted = save_lora(getattr(transformers, kind).from_pretrained(tmp_path / "base"), tmp_path / "adapter")
    assert score(tmp_path / "adapter") == pytest.approx(tiny.plain_logprob(adapted, IDS, IDS), rel=1e-5)
    assert score(tmp_path / "adapter") != pytest.approx(score(tmp_path / "base"), rel=1e-3)


def test_an_adapter_with_new_tokens_or_compiled_names_loads(base, tmp_path):
    words, network = tiny.tokenizer(), plain(base)
    words.add_tokens([f"new{number}" for number in range(tiny.VOCABULARY + 2 - len(words))])
    network.resize_token_embeddings(len(words))
    adapted = save_lora(network, tmp_path / "adapter", task_type="CAUSAL_LM")
    words.save_pretrained(tmp_path / "adapter")
    assert score(tmp_path / "adapter") == pytest.approx(tiny.plain_logprob(adapted, IDS, IDS), rel=1e-5)
    path = tmp_path / "adapter/adapter_model.safetensors"
    save_file(
        {
            key.replace("model.", "model._orig_mod.", 2).replace("_orig_mod.", "", 1): each
            for key, each in load_file(path).items()
        },
        path,
    )
    assert score(tmp_path / "adapter") == pytest.approx(tiny.plain_logprob(adapted, IDS, IDS), rel=1e-5)


def test_an_adapter_that_lacks_a_weight_or_is_cut_short_is_refused(base, tmp_path):
    save_lora(plain(base), tmp_path / "adapter")
    path = tmp_path / "adapter/adapter_model.safetensors"
    save_file(dict(list(load_file(path).items())[1:]), path)
    with pytest.raises(pp.PragmaprobeError, match=r"it lacks model\.layers\.0"):
        pp.load_model(path.parent)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(pp.PragmaprobeError, match=r"adapter_model\.safetensors is cut short"):
        pp.load_model(path.parent)


@pytest.fixture
def offline_hub(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    return tmp_path / "hub"


def test_an_adapter_is_loaded_by_its_hub_id(base, offline_hub):
    repository = offline_hub / "models--someone--adapter"
    adapted = save_lora(plain(base), repository / "snapshots" / ("a" * 40))
    (repository / "refs").mkdir()
    for name in ("main", "v1"):
        (repository / "refs" / name).write_text("a" * 40)
    for name in ("someone/adapter", "someone/adapter@v1"):
        assert score(name) == pytest.approx(tiny.plain_logprob(adapted, IDS, IDS), rel=1e-5)


def test_a_base_that_is_not_found_is_named_and_can_be_given(base, tmp_path, monkeypatch, offline_hub):
    monkeypatch.chdir(tmp_path)
    adapted = save_lora(plain("base"), tmp_path / "c++")
    monkeypatch.chdir(base)
    with pytest.raises(pp.PragmaprobeError, match=r"\.\./c\+\+ needs its base 'base'.* BASE\+\.\./c\+\+"):
        pp.load_model("../c++")
    assert score(".+../c++") == pytest.approx(tiny.plain_logprob(adapted, IDS, IDS), rel=1e-5)


@pytest.mark.parametrize(
    ("scope", "options"),
    [
        *((scope, {"dtype": dtype}) for scope in (LORA, LAYERS) for dtype in ("float32", "bfloat16", "float16")),
        (LORA, {"quantize": "8bit"}),
    ],
    ids=str,
)
def test_a_base_that_was_overwritten_is_refused_in_every_dtype(base, tmp_path, scope, options):
    expected = save_tuned(pp.load_model(base, **tiny.EXACT), scope, tmp_path / "tuned")
    assert score(tmp_path / "tuned", **options) == pytest.approx(expected, rel=0.05)
    other = tiny.network(**WIDE)
    other.model.layers[0].mlp.up_proj.weight.data[0, 0] += 0.05
    other.save_pretrained(base)
    with pytest.raises(pp.PragmaprobeError, match="no longer the model"):
        score(tmp_path / "tuned", **options)


@pytest.mark.parametrize("edit", ["weight", "act_fn", "hook"])
def test_a_base_that_was_edited_in_memory_is_refused(base, tmp_path, edit):
    model = pp.load_model(base, **tiny.EXACT)
    if edit == "weight":
        model.blocks[0].mlp.up_proj.weight.data[0, 0] += 1
    elif edit == "act_fn":
        model.blocks[0].mlp.act_fn = torch.nn.GELU()
    else:
        model.blocks[0].mlp.register_forward_hook(lambda module, args, output: -output)
    expected = save_tuned(model, LORA, tmp_path / "tuned")
    for dtype in ("float32", "bfloat16"):
        with pytest.raises(pp.PragmaprobeError, match="edited in memory"):
            score(tmp_path / "tuned", dtype=dtype)
    if edit == "weight":
        model.network.save_pretrained(tmp_path / "edited")
        assert score(f"{tmp_path}/edited+{tmp_path}/tuned") == pytest.approx(expected, rel=1e-5)


def test_a_base_that_was_held_in_bfloat16_is_still_its_checkpoint(base, tmp_path):
    expected = save_tuned(pp.load_model(plain(base).bfloat16()), LORA, tmp_path / "tuned")
    assert score(tmp_path / "tuned") == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("quantize", ["4bit", "8bit"])
def test_an_adapter_tuned_on_a_quantised_base_loads_over_that_base(base, tmp_path, quantize):
    expected = save_tuned(pp.load_model(base, quantize=quantize, **tiny.EXACT), LORA, tmp_path / "tuned")
    assert score(tmp_path / "tuned") == pytest.approx(expected, rel=1e-6)
    with pytest.raises(pp.PragmaprobeError, match=f"tuned on a base in {quantize}"):
        score(tmp_path / "tuned", quantize={"4bit": "8bit", "8bit": "4bit"}[quantize])


@pytest.mark.parametrize("scope", [LORA, LAYERS], ids=str)
def test_what_the_first_release_saved_knows_its_base_too(base, tmp_path, scope):
    model = pp.load_model(base, **tiny.EXACT)
    card = f"Made with pragmaprobe.\n\n```json\n{json.dumps({'base': {'weights_hash': weights_hash(model)}})}\n```\n"
    expected = save_tuned(model, scope, tmp_path / "tuned", card)
    (tmp_path / "tuned" / FILE).unlink()
    assert score(tmp_path / "tuned", dtype="bfloat16") == pytest.approx(expected, rel=0.05)
    shutil.rmtree(base)
    tiny.save(base, **WIDE, initializer_range=0.21)
    with pytest.raises(pp.PragmaprobeError, match="no longer the model"):
        score(tmp_path / "tuned", dtype="bfloat16")
