"""What saves time or memory must change no result."""

import copy
import platform
from dataclasses import replace

import numpy as np
import psutil
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.batching import tree_obstacle
from pragmaprobe.models.devices import release_memory
from pragmaprobe.models.engine import engine, tiles
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.models.engine.layouts import Item, PrefixCache, padded_layout
from pragmaprobe.models.engine.recording import record
from pragmaprobe.models.generation import decoding, shared_keys
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.tuning.arms import Scope, fork, trainable
from pragmaprobe.tuning.layers import LayerRange
from pragmaprobe.tuning.preferences import preferences
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.reference import reference
from pragmaprobe.tuning.trainer import TrainingJob
from pragmaprobe.tuning.training import train
from tests import tiny
from tests.models.test_engine import assert_plain

KNOWN = [name for name in tiny.TREE_FAMILIES if not name.startswith(("granite", "gemma2"))]
"""Gemma 2 takes eager attention."""
TEXTS = [f"Could you pass the salt {number}?" + " Yes." * (number % 3) for number in range(9)]
on_a_cpu = pytest.mark.skipif(tiny.DEVICE != "cpu", reason="tiles are used only on a CPU")


def bushy_items(stem=3):
    rng = np.random.default_rng(0)
    prompts = [tuple(range(4, 4 + stem)) + tuple(rng.integers(4, 300, 7 + n % 5).tolist()) for n in range(16)]
    return [Item(each, (first, 9), range(len(each) - 1, len(each))) for each in prompts for first in (7, 8)]


@pytest.fixture
def tiled_calls(monkeypatch):
    calls, real = [], tiles._attend
    monkeypatch.setattr(tiles, "_attend", lambda *args, **options: calls.append(1) or real(*args, **options))
    return calls


@on_a_cpu
@pytest.mark.parametrize("family", KNOWN)
def test_tiled_attention_equals_a_plain_pass(family, tiled_calls):
    assert_plain(tiny.model(family), bushy_items())
    assert len(tiled_calls) == 3


@on_a_cpu
def test_tiles_see_a_reused_prefix(tiled_calls):
    assert_plain(tiny.model(), bushy_items(stem=16), budget=150)
    assert tiled_calls


@on_a_cpu
def test_tiles_pass_the_gradient_of_padded_rows(tiled_calls):
    items, gradients = bushy_items(), []
    for in_one_pass in (False, True):
        arm = fork(tiny.model(), Scope())
        engine.logprobs_with_gradient(arm, items, arm.network, in_one_pass=in_one_pass).sum().backward()
        gradients.append(torch.cat([weight.grad.flatten() for weight in trainable(arm).values()]))
    tiny.assert_close(*gradients, 1e-3)
    assert len(tiled_calls) == 3 and padded_layout(arm, items).columns < tiles.TILE


@pytest.fixture(scope="module")
def job():
    base = tiny.model(max_position_embeddings=1024)
    questions = preferences(Prompter(base, "chat"), pp.load_questions("scenarios").sample(8), 1024).questions
    recipe = Recipe(batch_size=4, epochs=2, learning_rate=1e-2)
    return base, TrainingJob(questions, score_branches(base, questions, cache=False).logprobs, recipe=recipe)


def losses(tuned):
    return [step.loss for step in tuned.curve]


@pytest.mark.parametrize("lora", [0, 2])
def test_kept_states_spare_the_frozen_blocks_and_change_no_step(job, lora):
    base, plain = job
    scope, passes = Scope(LayerRange(3, 3), lora), []
    expected = losses(train(base, scope, plain))
    curves = []
    # The second time, the scores come from the cache, and the states have to be computed by themselves.
    for _ in range(2):
        scored = reference(base, plain.questions, [scope, Scope(LayerRange(2, 3))])
        with torch.nn.modules.module.register_module_forward_hook(
            lambda module, *_: (
                passes.append(module.layer_idx) if hasattr(module, "q_proj") and torch.is_grad_enabled() else None
            )
        ):
            curves.append(losses(train(base, scope, replace(plain, reference=scored.logprobs, frozen=scored.frozen))))
    tiny.assert_close(curves[0], expected)
    assert curves[0] == curves[1] and set(passes) == {2} and abs(expected[-1] - expected[0]) > 1e-3


def with_little_memory(model, tokens, error=torch.OutOfMemoryError):
    """The first block refuses more tokens than this at once, as a full GPU would."""
    tree_obstacle(model)
    refused = []

    def check(module, args):
        if args[0].shape[:2].numel() > tokens:
            refused.append(1)
            raise error

    model.blocks[0].register_forward_pre_hook(check)
    return refused


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.usefixtures("watched_by_hooks")
def test_out_of_memory_the_batch_shrinks_and_the_job_goes_on(family):
    model, items, capture_spec = tiny.model(family), bushy_items(), CaptureSpec((1, 3))
    items[::2] = [replace(item, read=range(0)) for item in items[::2]]
    whole = engine.run(model, items, capture_spec, cache=False)
    refused = with_little_memory(model, 30)
    shrunk = engine.run(model, items, capture_spec)
    tiny.assert_close(shrunk.logprobs, whole.logprobs)
    tiny.assert_close(shrunk.states, whole.states)
    assert 0 < len(refused) < 6


@pytest.mark.usefixtures("watched_by_hooks")
def test_out_of_memory_generation_goes_on_and_one_text_that_does_not_fit_is_an_error():
    model, options = tiny.model(), {"max_new_tokens": 4, "prompt_format": "raw"}
    expected = pp.generate(model, TEXTS, **options)
    refused = with_little_memory(model, 20)
    assert pp.generate(model, TEXTS, **options) == expected and refused
    with pytest.raises(torch.OutOfMemoryError):
        pp.capture(model, ["It is cold. " * 20])


@pytest.mark.parametrize("family", ["llama", "bloom"])
@pytest.mark.usefixtures("watched_by_hooks")
def test_out_of_memory_on_mps_a_sweep_of_edits_goes_on(family):
    model, items, found = tiny.model(family), bushy_items(), []
    for is_cramped in (False, True):
        error = RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)")
        refused = with_little_memory(model, 30, error) if is_cramped else []
        push = torch.ones(model.width, requires_grad=True)
        edited = [replace(item, edits=(Edit(2, add=push),)) for item in items]
        layerwise, own = LayerwisePass(model, items), []
        for layer in (1, 2):
            own.append(layerwise.states(layer)[np.concatenate(list(map(layerwise.places, items)))].cpu())
        own.append(
            torch.cat([each for _, each in sorted(layerwise.predictions(edited), key=lambda pair: pair[0])]).cpu()
        )
        own.append(layerwise.finish(edited).logprobs)
        record(model, items, [2]).backward(model, edited, np.linspace(-1, 1, len(items)))
        found.append([*own, push.grad])
    assert refused
    for whole, shrunk in zip(*found, strict=True):
        tiny.assert_close(shrunk, whole)


@pytest.mark.usefixtures("watched_by_hooks")
def test_another_error_is_not_taken_for_a_full_memory():
    refused = with_little_memory(model := tiny.model(), 30, RuntimeError("shapes cannot be multiplied"))
    with pytest.raises(RuntimeError, match="shapes"):
        engine.run(model, bushy_items())
    assert len(refused) == 1


@pytest.mark.parametrize("family", KNOWN)
def test_rows_that_share_a_prompts_keys_hold_none_of_them_and_reply_as_alone(family, monkeypatch):
    model, held, real = tiny.model(family), [], decoding.roomy_cache
    prompts = ["She wants him to shut the window. He means that the soup is cold. " * 2 + each for each in TEXTS[:4]]
    expected = [pp.generate(model, [each], max_new_tokens=4, prompt_format="raw")[0] for each in prompts]
    monkeypatch.setattr(decoding, "roomy_cache", lambda layers, length: held.append(length) or real(layers, length))
    assert pp.generate(model, prompts, max_new_tokens=4, prompt_format="raw") == expected
    assert (held[0] < 12) == (model.anatomy.window is None)
    assert model.network.config._attn_implementation == "sdpa"
    ids = model.tokenizer(prompts[1], return_tensors="pt").input_ids.to(model.device)
    plain = model.network.generate(ids, max_new_tokens=4, do_sample=False)[0, ids.shape[1] :]
    assert model.tokenizer.decode(plain, skip_special_tokens=True) == expected[1].text


@pytest.mark.usefixtures("watched_by_hooks")
def test_out_of_memory_training_goes_on_with_the_same_steps(job):
    base, plain = job
    scope, cramped = Scope(LayerRange(2, 3)), tiny.model(max_position_embeddings=1024)
    refused = with_little_memory(cramped, max(len(q.prompt) + sum(map(len, q.options)) for q in plain.questions))
    tiny.assert_close(losses(train(cramped, scope, plain)), losses(train(base, scope, plain)))
    assert refused


def test_replies_that_outgrow_the_room_in_the_cache_and_end_apart_equal_those_written_alone(monkeypatch):
    model, options = tiny.model(), {"max_new_tokens": 30, "prompt_format": "raw"}
    model.network.generation_config.eos_token_id = list(range(4, 40))
    expected = [pp.generate(model, [text], **options)[0] for text in TEXTS]
    for module in ("kv_cache", "decoding"):
        monkeypatch.setattr(f"pragmaprobe.models.generation.{module}.SPARE", 2)
    assert pp.generate(model, TEXTS, **options) == expected
    assert len({reply.tokens for reply in expected}) > 3


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_shared_keys_with_a_large_common_part_are_as_exact_as_sdpa(dtype):
    model, generator = tiny.model(), torch.Generator().manual_seed(0)
    offset = 40 * torch.randn(64, generator=generator)
    query, keys = (offset + torch.randn(1, 2, count, 64, generator=generator) / 40 for count in (1, 24))
    query, keys, values = (each.to(dtype) for each in (query, keys, torch.randn(1, 2, 24, 64, generator=generator)))
    with shared_keys.sharing_keys(model, PrefixCache(16, [(keys[:, :, :16], values[:, :, :16])])):
        own = keys[:, :, 16:], values[:, :, 16:], torch.zeros(1, 1, 1, 8, dtype=dtype)
        found, _ = shared_keys._attend(model.blocks[0].self_attn, query, *own)
    exact = torch.nn.functional.scaled_dot_product_attention(query.double(), keys.double(), values.double())
    assert (found.transpose(1, 2) - exact).norm() < 0.02 * exact.norm()


def test_a_block_with_a_configuration_of_its_own_still_sees_the_shared_prompt():
    model, options = tiny.model(), {"max_new_tokens": 4, "prompt_format": "raw"}
    prompts = ["She wants him to shut the window. He means that the soup is cold. " * 2 + each for each in TEXTS[:4]]
    expected = pp.generate(model, prompts, **options)
    model.blocks[1] = copy.deepcopy(model.blocks[1])
    assert pp.generate(model, prompts, **options) == expected


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc's heap is trimmed.")
def test_a_freed_model_s_memory_goes_back_to_the_system():
    weights = [torch.ones(2**13) for _ in range(4000)]
    # Those that stay keep the heap from shrinking by itself.
    weights = weights[::20]
    before = psutil.Process().memory_info().rss
    release_memory()
    assert before - psutil.Process().memory_info().rss > 60e6
    assert all(each.all() for each in weights)
