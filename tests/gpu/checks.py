"""`make test-gpu`: check a real card on random weights of the papers' shapes. Nothing is downloaded.

Without a GPU the shapes shrink, which tries these checks themselves and says nothing about a card.
"""

import gc
import shutil
import time
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import pragmaprobe as pp
from pragmaprobe.models.capture import capture_item, every_layer
from pragmaprobe.models.engine import engine
from pragmaprobe.models.prompts import Prompter
from tests import tiny
from tests.shapes import LLAMA_8B, QWEN_7B

ON_A_GPU = tiny.DEVICE == "cuda"
SHRUNK = {"vocab_size": 512, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 8}
TEXTS = [each.text for each in pp.load_stimuli("speech_acts").stimuli]
FEW, OPTIONS = TEXTS[::50], [" Yes.", " No, shut the window."]


def saved(folder, shape, **changes):
    shrunk = {} if ON_A_GPU else SHRUNK | {"num_key_value_heads": 4, "num_hidden_layers": 4}
    config = transformers.AutoConfig.for_model(**shape | shrunk | changes, bos_token_id=0, eos_token_id=1)
    torch.manual_seed(0)
    with torch.device(tiny.DEVICE):
        transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def gap(found, expected):
    """The largest error of any state, as a share of its length."""
    return float((np.linalg.norm(found - expected, axis=-1) / np.linalg.norm(expected, axis=-1)).max())


def free():
    gc.collect()
    torch.cuda.empty_cache()


@pytest.fixture(autouse=True)
def empty_card():
    free()


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    """It takes 16 GB of the card, and of the disk."""
    if ON_A_GPU and torch.cuda.get_device_properties(0).total_memory < 20e9:
        pytest.skip("the whole 8B shape needs a card of 20 GB")
    folder = tmp_path_factory.mktemp("llama")
    yield saved(folder, LLAMA_8B)
    shutil.rmtree(folder)


@pytest.mark.parametrize("shape", [LLAMA_8B, QWEN_7B], ids=["Llama-3.1-8B", "Qwen2.5-7B"])
def test_two_blocks_at_full_width_equal_plain_float32_passes(shape, tmp_path):
    name = saved(tmp_path, shape, num_hidden_layers=2)
    model = pp.load_model(name, dtype="float32", compact=True)
    plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).to(tiny.DEVICE)
    prompts = [model.tokenizer(text).input_ids for text in FEW]
    states = pp.capture(model, FEW, prompt_format="raw", final_norm=True).values
    assert gap(states, np.array([tiny.plain_states(plain, ids)[-1] for ids in prompts])) < 1e-4
    answers = [model.tokenizer(option).input_ids for option in OPTIONS]
    expected = [[tiny.plain_logprob(plain, ids, answer) for answer in answers] for ids in prompts]
    tiny.assert_close(pp.score(model, FEW, [OPTIONS] * len(FEW), prompt_format="raw"), expected)
    texts = [" ".join(FEW[:2]) + text for text in FEW]
    for text, reply in zip(texts, pp.generate(model, texts, max_new_tokens=4, prompt_format="raw"), strict=True):
        ids = model.tokenizer(text, return_tensors="pt").input_ids.to(tiny.DEVICE)
        written = plain.generate(ids, max_new_tokens=4, do_sample=False)[0, ids.shape[1] :]
        assert reply.tokens == len(written)
        assert reply.text == model.tokenizer.decode(written, skip_special_tokens=True)
    shutil.rmtree(tmp_path)


def test_bfloat16_stays_near_float32_at_full_depth(llama):
    found = []
    for dtype in ("bfloat16", "float32"):
        model = pp.load_model(llama, dtype=dtype, compact=True)
        found.append((pp.capture(model, FEW).values, np.array(pp.score(model, FEW, [OPTIONS] * len(FEW)))))
        del model
        free()
    (states, scores), (exact_states, exact_scores) = found
    print(f"\nbfloat16: states {gap(states, exact_states):.3f}, scores {np.abs(scores - exact_scores).max():.3f} nats")
    assert 0 < gap(states, exact_states) < 0.1
    np.testing.assert_allclose(scores, exact_scores, rtol=0.02)


def test_the_tree_equals_padded_rows_at_every_row_budget(llama):
    model = pp.load_model(llama, dtype="bfloat16")
    items, spec = [capture_item(Prompter(model, "chat"), text) for text in TEXTS], every_layer(model)
    padded, found = replace(model, anatomy=replace(model.anatomy, tree_obstacle="it is being checked")), {}
    runs = {"padded": (padded, None)} | {f"tree, {size}": (model, size) for size in (512, 1024, 2048, 4096, 8192)}
    for name, (own, budget) in runs.items():
        engine.run(own, items[:8], spec, cache=False)
        start = time.perf_counter()
        found[name] = engine.run(own, items, spec, cache=False, budget=budget).states
        print(f"\n{name}: {time.perf_counter() - start:.2f} s", end="")
    assert all(gap(states, found["padded"]) < 0.1 for states in found.values())


@pytest.mark.parametrize(
    ("study", "options"),
    [
        (pp.tune, {"lora": 16, "limit": 16, "memory": 18}),
        (pp.tune, {"lora": 16, "limit": 16}),
        (pp.tune, {"lora": 16, "limit": 16, "quantize": "4bit", "memory": 8}),
        (pp.layer_depth, {"recipe": "paper", "layers": "31-32" if ON_A_GPU else "4", "limit": 16, "per_cell": 8}),
        (pp.crossover, {"prompt_format": "chat", "per_cell": 16}),
    ],
    ids=["LoRA in 18 GB", "LoRA", "QLoRA in 8 GB", "two whole blocks", "crossover"],
)
def test_the_peak_is_within_15_percent_of_the_estimate(llama, study, options, tmp_path):
    if "quantize" in options:
        pytest.importorskip("bitsandbytes")
    # This tokenizer spells most words letter by letter.
    options = options | ({"max_length": 2048, "max_prompt_length": 2048} if "recipe" in options else {})
    [plan] = study(llama, dry_run=True, **options).tables["workload"].to_dict("records")
    if not plan["fits"]:
        pytest.skip(f"needs {plan['peak_memory_gb']} GB")
    if ON_A_GPU:
        torch.cuda.reset_peak_memory_stats()
    study(llama, out=tmp_path, **options)
    if not ON_A_GPU:
        pytest.skip("the study ran, and its peak is measured only on a GPU")
    unused, total = torch.cuda.mem_get_info()
    driver = total - unused - torch.cuda.memory_reserved()
    peak = (torch.cuda.max_memory_allocated() + driver) / 1e9
    print(f"\nestimate {plan['peak_memory_gb']} GB, peak {peak:.2f} GB, of which {driver / 1e9:.2f} outside torch")
    assert plan["peak_memory_gb"] == pytest.approx(peak, rel=0.15)
