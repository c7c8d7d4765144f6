"""The engine against a plain forward pass of each sequence alone."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import pragmaprobe as pp
from pragmaprobe.models.anatomy import TESTED_FAMILIES
from pragmaprobe.models.batching import plan, tree_obstacle
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from tests import tiny

ALL_LAYERS = CaptureSpec((0, 1, 2, 3), final_norm=True)


def branching_items(stem):
    """Prompts that share a stem, repeat or extend one another, and run well past the sliding window."""
    rng = np.random.default_rng(0)

    def draw(length):
        return tuple(rng.integers(4, 300, length).tolist())

    start, middle = draw(stem), draw(9)
    prompts = [start + middle + draw(4), start + draw(1), start + middle, start + draw(12), start + middle]
    return [
        Item(prompt, draw(length), range(len(prompt) - 1, len(prompt))) for prompt in prompts for length in (1, 3, 7)
    ]


def assert_plain(model, items, tolerance=1e-4, **options):
    readout = engine.run(model, items, ALL_LAYERS, cache=False, **options)
    states = [tiny.plain_states(model.network, item.prompt)[item.read].mean(0) for item in items if item.read]
    # Mamba's own hidden states leave out the first block's input, so only its last one lines up with ours.
    layers = slice(-1, None) if model.anatomy.family == "mamba" else slice(None)
    if states:
        tiny.assert_close(readout.states[:, layers], np.array(states)[:, layers], tolerance)
    logprobs = [tiny.plain_logprob(model.network, item.prompt, item.answer) for item in items]
    tiny.assert_close(readout.logprobs, logprobs, tolerance)


@pytest.mark.parametrize("attention", [None, "eager"], ids=["default attention", "eager"])
@pytest.mark.parametrize("family", tiny.TREE_FAMILIES)
def test_the_tree_equals_a_plain_pass(family, attention):
    model, items = tiny.model(family, attention), branching_items(stem=3)
    job = plan(model, items)
    assert job.tree and len(job.batches) == 1
    assert_plain(model, items)


@pytest.mark.parametrize("family", tiny.TREE_FAMILIES)
def test_a_long_common_prefix_is_reused_through_the_kv_cache(family):
    model, items = tiny.model(family), branching_items(stem=20)
    job = plan(model, items, budget=8)
    assert job.prefix_cache == 20 and len(job.batches) > 1
    assert_plain(model, items, budget=8)
    assert_plain(model, [replace(item, answer=()) for item in items[:-3]] + branching_items(20)[-1:], budget=8)


@pytest.mark.parametrize("family", tiny.PADDED_FAMILIES)
def test_what_the_tree_cannot_serve_takes_the_padded_path(family):
    model, items = tiny.model(family), branching_items(stem=3)
    assert not plan(model, items).tree
    assert_plain(model, items, budget=80)


def test_every_family_that_the_engine_trusts_is_tested_here():
    assert {kind for kind, _ in tiny.TREE_FAMILIES.values()} >= TESTED_FAMILIES


def test_the_sliding_window_changes_these_results():
    ids = branching_items(3)[0].prompt
    wide = tiny.plain_states(tiny.network("mistral", sliding_window=None), ids)
    assert np.abs(wide - tiny.plain_states(tiny.network("mistral"), ids)).max() > 0.1


@pytest.mark.parametrize("family", ["phi3 with longrope", "starcoder2"])
def test_lengths_that_the_first_comparison_cannot_vouch_for_leave_the_tree(family):
    model, items = tiny.model(family), branching_items(stem=8)
    assert not plan(model, items).tree
    assert_plain(model, items)


@pytest.mark.parametrize("family", ["falcon with alibi", "gpt_neo", "mamba"])
def test_the_first_comparison_catches_an_obstacle_that_the_configuration_hides(family):
    # This window is wider than any text here, but narrower than a packed row.
    model = tiny.model(family, **({"window_size": 40} if family == "gpt_neo" else {}))
    unknown = replace(model, anatomy=replace(model.anatomy, tree_obstacle=None))
    assert tree_obstacle(unknown)
    assert_plain(unknown, branching_items(stem=3))


def test_a_model_that_looks_ahead_is_refused():
    with pytest.raises(pp.PragmaprobeError, match="looks ahead"):
        pp.score(tiny.model("bert"), ["It is"], [[" cold"]], prompt_format="raw")


@cache
def shared_model(family):
    return tiny.model(family)


@st.composite
def random_items(draw):
    def tokens(least, most):
        return tuple(draw(st.lists(st.integers(4, 6), min_size=least, max_size=most)))

    stem = draw(st.sampled_from([(), tuple(range(10, 30))]))
    items = []
    for _ in range(draw(st.integers(1, 8))):
        prompt, answer = stem + tokens(1, 9), tokens(0, 4)
        start = draw(st.integers(len(stem) // draw(st.sampled_from([1, 1, 1, 9])), len(prompt) - 1))
        stop = draw(st.integers(start if answer else start + 1, len(prompt)))
        items.append(Item(prompt, answer, range(start, stop)))
    return items


@pytest.mark.parametrize("family", ["llama", "gemma3", "gpt2", "bloom"])
@given(items=random_items(), budget=st.integers(1, 60))
def test_random_trees_equal_a_plain_pass(family, items, budget):
    assert_plain(shared_model(family), items, budget=budget)


def test_an_encoder_decoder_reads_its_encoder_and_scores_with_its_decoder():
    model = tiny.model("t5")
    texts, options = ["It is cold in here.", "Yes."], [["Shut the window.", "No."], ["No.", "It is cold."]]
    states = pp.capture(model, texts, prompt_format="raw", final_norm=True).values
    scores = pp.score(model, texts, options, prompt_format="raw")
    for text, choices, state, scored in zip(texts, options, states, scores, strict=True):
        for option, value in zip(choices, scored, strict=True):
            source, labels = (
                model.tokenizer(part, return_tensors="pt").input_ids.to(model.device) for part in (text, option)
            )
            with torch.no_grad():
                plain = model.network(source, labels=labels, output_hidden_states=True)
            tiny.assert_close(value, -plain.loss.item() * labels.shape[1])
            tiny.assert_close(state, torch.stack(plain.encoder_hidden_states)[:, 0, -1].cpu())


def test_the_tree_serves_bfloat16():
    model = pp.load_model(tiny.network(initializer_range=0.05).bfloat16(), tokenizer=tiny.tokenizer())
    assert tree_obstacle(model) is None
    assert_plain(model, branching_items(stem=20), tolerance=0.05, budget=8)


@pytest.mark.usefixtures("watched_by_hooks")
def test_the_head_runs_only_where_a_token_is_scored():
    model, rows = tiny.model(), []
    tree_obstacle(model)
    model.network.lm_head.register_forward_hook(lambda module, args, logits: rows.append(logits.shape[1]))
    engine.run(model, [Item(tuple(range(4, 20)), (7, 8, 9)), Item(tuple(range(4, 20)), (10, 11))])
    assert rows == [4]


def test_a_text_longer_than_the_context_is_refused_and_not_cut():
    with pytest.raises(pp.PragmaprobeError, match="at most 256"):
        pp.capture(tiny.model("gpt2"), ["It is cold. " * 100], prompt_format="raw")


@pytest.mark.parametrize("place", [slice(-1, None), slice(3, None)], ids=["the last token", "from the fourth token"])
def test_a_users_hook_sees_each_text_alone_as_in_a_plain_pass(place):
    def steer(module, args, output):
        output[:, place] += torch.linspace(-5, 5, output.shape[-1], device=output.device)

    model, texts = tiny.model(), ["It is cold in here.", "It is cold, so could you shut the window?", "Yes."]
    pp.capture(model, texts)
    model.blocks[0].register_forward_hook(steer)
    states = pp.capture(model, texts, prompt_format="raw", layers=[2]).values
    replies = pp.generate(model, texts, prompt_format="raw", max_new_tokens=4)
    for text, state, reply in zip(texts, states, replies, strict=True):
        ids = torch.tensor([model.tokenizer(text).input_ids], device=model.device)
        with torch.no_grad():
            tiny.assert_close(state[0], model.network(ids, output_hidden_states=True).hidden_states[2][0, -1].cpu())
        assert reply.text == pp.generate(model, [text], prompt_format="raw", max_new_tokens=4)[0].text
