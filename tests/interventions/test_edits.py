"""Each `with` block, against hooks written by hand on plain forward passes."""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.interventions.costs import Costs
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.prompts import Prompter
from tests import mechanism, tiny

# The first is a prefix of the second, whose tokens there must not be edited.
PROMPTS = ["It is cold", "It is cold in here.", "It is cold in here. Could you shut the window?"]
OPTIONS = [" yes hello", " yes the soup is cold"]
RAW = {"prompt_format": "raw"}
TREE_AND_PADDED = ["llama", "gemma2", "gpt2", "bloom", "mamba"]
SIZES = {"first": {}, "wide": {"hidden_size": 48}}


@pytest.fixture(scope="module")
def pairs(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "pairs.csv"
    mechanism.pairs(8).to_csv(path, index=False)
    return pp.load_questions(path)


@contextmanager
def by_hand(model, layer, change):
    def hook(module, inputs, output):
        change((output if isinstance(output, torch.Tensor) else output[0])[0])

    with model.blocks[layer - 1].register_forward_hook(hook):
        yield


def adding(model, direction, layer, strength, first):
    vector = torch.tensor(strength * direction.spreads[layer] * direction.vectors[layer], device=model.device)
    return by_hand(model, layer, lambda states: states[first:].add_(vector))


def ids(model, text):
    return model.tokenizer(text).input_ids


def hooks(model):
    return [(len(m._forward_hooks), len(m._forward_pre_hooks), "forward" in vars(m)) for m in model.network.modules()]


@pytest.mark.parametrize("tokens", ["reply", "all"])
@pytest.mark.parametrize("family", TREE_AND_PADDED)
def test_steered_scores_equal_those_of_a_hook_on_each_text_alone(family, tokens, pairs):
    model = tiny.model(family)
    direction = pp.fit_direction(model, pairs, **RAW)
    with pp.steer(model, direction, layer=2, strength=3, tokens=tokens):
        scores = pp.score(model, PROMPTS, [OPTIONS] * 3, **RAW)
    assert not np.allclose(scores, pp.score(model, PROMPTS, [OPTIONS] * 3, **RAW), atol=1e-3)
    for prompt, found in zip((ids(model, text) for text in PROMPTS), scores, strict=True):
        with adding(model, direction, 2, 3, len(prompt) - 1 if tokens == "reply" else 0):
            tiny.assert_close(found, [tiny.plain_logprob(model.network, prompt, ids(model, o)) for o in OPTIONS])


def test_a_direction_is_the_unit_gap_between_the_contexts_and_its_spread_is_the_layers(pairs):
    model = tiny.model()
    states = pp.capture(model, [question.text for question in pairs.questions]).values
    gap = states[1::2].mean(0) - states[::2].mean(0)
    direction = pp.fit_direction(model, pairs)
    tiny.assert_close(direction.vectors[1:], gap[1:] / np.linalg.norm(gap[1:], axis=1, keepdims=True))
    tiny.assert_close(direction.spreads, np.sqrt(((states - states.mean(0)) ** 2).sum(-1).mean(0)))
    with pytest.raises(pp.PragmaprobeError, match="no intent direction at layer 0"):
        pp.steer(model, direction, layer=0, strength=1)


def test_steering_the_middle_block_leaves_states_0_and_1_and_the_cache_keeps_the_passes_apart(pairs, cache_folder):
    model = tiny.model()
    direction, plain = pp.fit_direction(model, pairs), pp.capture(model, PROMPTS).values
    steered = []
    for strength in (1, 2, 1):
        with pp.steer(model, direction, layer=2, strength=strength):
            steered.append((pp.capture(model, PROMPTS).values, len(list(cache_folder.rglob("*.safetensors")))))
    (once, stored), (twice, more), (again, same) = steered
    assert stored < more == same and np.array_equal(once, again)
    tiny.assert_close(once[:, :2], plain[:, :2])
    tiny.assert_close(twice[:, 2] - plain[:, 2], np.tile(2 * direction.spreads[2] * direction.vectors[2], (3, 1)))
    with pp.steer(model, direction, layer=2, strength=1), pp.steer(model, direction, layer=2, strength=1):
        tiny.assert_close(pp.capture(model, PROMPTS).values, twice)
    assert np.array_equal(pp.capture(model, PROMPTS).values, plain)


@pytest.mark.parametrize("tokens", ["reply", "all"])
@pytest.mark.parametrize("family", TREE_AND_PADDED)
def test_steered_generation_with_a_kv_cache_equals_a_loop_without_one(family, tokens, pairs):
    model = tiny.model(family)
    direction = pp.fit_direction(model, pairs, **RAW)
    prompts = [tiny.CORPUS[0] + " " + prompt for prompt in PROMPTS]

    def texts(strength, length=5):
        with pp.steer(model, direction, layer=2, strength=strength, tokens=tokens):
            return [reply.text for reply in pp.generate(model, prompts, max_new_tokens=length, **RAW)]

    for prompt, text in zip((ids(model, text) for text in prompts), texts(2), strict=True):
        written = []
        with adding(model, direction, 2, 2, len(prompt) - 1 if tokens == "reply" else 0), torch.no_grad():
            while len(written) < 5 and 1 not in written:
                logits = model.network(torch.tensor([prompt + written], device=model.device), use_cache=False).logits
                written.append(logits[0, -1].argmax().item())
        assert text == model.tokenizer.decode(written, skip_special_tokens=True)
    assert texts(0) == [reply.text for reply in pp.generate(model, prompts, max_new_tokens=5, **RAW)]
    assert texts(50, length=1) != texts(-50, length=1)


def test_no_edit_survives_an_exception_and_a_direct_call_is_refused(pairs):
    model = tiny.model()
    direction, plain, before = pp.fit_direction(model, pairs), pp.score(model, PROMPTS, [OPTIONS] * 3), hooks(model)
    with pytest.raises(pp.PragmaprobeError, match="direct call"), pp.steer(model, direction, layer=1, strength=9):
        model.network(torch.tensor([[5, 6]], device=model.device))
    with model.blocks[2].register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
        LayerwisePass(model, [Item((5, 6), (7,))]).finish([Item((5, 6), (7,), edits=(Edit(2),))])
    assert hooks(model) == before and pp.score(model, PROMPTS, [OPTIONS] * 3, cache=False) == plain


def test_a_direction_from_another_model_or_width_is_refused_by_name(pairs, tmp_path):
    first, wide = (pp.load_model(tiny.save(tmp_path / name, **size), **tiny.EXACT) for name, size in SIZES.items())
    pp.fit_direction(first, pairs).save(tmp_path / "intent.safetensors")
    direction = pp.load_direction(tmp_path / "intent.safetensors")
    assert np.array_equal(direction.vectors, pp.fit_direction(first, pairs).vectors)
    with pytest.raises(pp.PragmaprobeError, match=r"from .*first, of width 32, and .*wide has width 48"):
        pp.steer(wide, direction, layer=1, strength=1, transfer=True)
    with pp.steer(pp.load_model(first.name, dtype="bfloat16"), direction, layer=1, strength=1):
        first.blocks[0].mlp.up_proj.weight.data[0, 0] += 1
    with pytest.raises(pp.PragmaprobeError, match=r"from .*first, and .*first has other weights"):
        pp.steer(first, direction, layer=1, strength=1)
    with pytest.raises(pp.PragmaprobeError, match="needs a loaded model"):
        pp.steer(first.name, direction, layer=1, strength=1)
    with pytest.raises(pp.PragmaprobeError, match="as a direction"):
        pp.load_direction(tmp_path / "first" / "model.safetensors")


@pytest.mark.parametrize("onward", [False, True])
def test_after_erasure_the_training_contexts_have_one_centroid(onward, pairs):
    model, texts = tiny.model(), [question.text for question in pairs.questions]

    def gaps():
        states = pp.capture(model, texts).values
        return np.linalg.norm(states[1::2].mean(0) - states[::2].mean(0), axis=-1)[1:]

    before = gaps()
    with pp.erase(model, pp.fit_eraser(model, pairs, layer=2, onward=onward)):
        left = gaps() / before
    assert left[0] == pytest.approx(1, abs=1e-3) and left[1] < 1e-3 and (left[2] < 1e-3) == onward


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_a_patch_puts_the_donors_span_as_far_from_the_end_of_each_text(family):
    model = tiny.model(family)
    donor, text = "She wants him to[[ shut the]] window.", "He means that the soup is cold. Yes."
    states = torch.tensor(tiny.plain_states(model.network, ids(model, "She wants him to shut the window.")))[-4:-2, 1]
    with pp.patch(model, donor, layer=1, position="span", **RAW):
        [found] = pp.score(model, [text], [OPTIONS], **RAW)
        [reply] = pp.generate(model, [text], max_new_tokens=1, **RAW)
        with pytest.raises(pp.PragmaprobeError, match="fewer tokens"):
            pp.score(model, ["It"], [OPTIONS], **RAW)
    prompt = ids(model, text)
    with by_hand(model, 1, lambda own: own[len(prompt) - 4 : len(prompt) - 2].copy_(states)):
        tiny.assert_close(found, [tiny.plain_logprob(model.network, prompt, ids(model, o)) for o in OPTIONS])
        best = model.network(torch.tensor([prompt], device=model.device)).logits[0, -1].argmax()
    assert reply.text == model.tokenizer.decode(best)


def test_a_graft_is_the_model_with_those_blocks_and_leaves_both_as_they_were():
    base, tuned, mixed = (tiny.model(initializer_range=scale) for scale in (0.2, 0.3, 0.2))
    mixed.blocks[1].load_state_dict(tuned.blocks[1].state_dict())
    before = [pp.score(model, PROMPTS, [OPTIONS] * 3) for model in (base, tuned, mixed)]
    own = base.blocks[1].mlp.up_proj.weight.clone()
    with pp.graft(base, tuned, blocks=[2]):
        tiny.assert_close(pp.score(base, PROMPTS, [OPTIONS] * 3), before[2])
    with pytest.raises(ZeroDivisionError), pp.graft(base, tuned, blocks=[2], scramble=0):
        updates = torch.stack([(each.blocks[1].mlp.up_proj.weight - own).flatten() for each in (base, tuned)]).detach()
        raise ZeroDivisionError
    assert torch.allclose(*updates.sort().values, atol=1e-6) and updates.corrcoef()[0, 1].abs() < 0.1
    assert [pp.score(model, PROMPTS, [OPTIONS] * 3, cache=False) for model in (base, tuned)] == before[:2]
    with pytest.raises(pp.PragmaprobeError, match="other blocks"), pp.graft(base, tiny.model("gpt2"), blocks=[1]):
        pass


@pytest.mark.parametrize("family", ["llama", "gemma2", "gpt2", "bloom"])
def test_the_lens_is_the_model_cut_short(family):
    model = tiny.model(family)
    [found] = pp.lens(model, PROMPTS[1:2], [OPTIONS], **RAW)
    for layer in (3, 2, 1):
        model.network.set_submodule(model.anatomy.blocks, model.blocks[:layer])
        expected = [tiny.plain_logprob(model.network, ids(model, PROMPTS[1]), ids(model, o)) for o in OPTIONS]
        tiny.assert_close(found[layer], expected)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_finishing_from_a_layer_equals_the_whole_edited_pass(family):
    model, noise = tiny.model(family), torch.Generator().manual_seed(0)
    plain = [
        Item(tuple(range(5, 5 + size)), answer, range(size - 1, size)) for size in (4, 9) for answer in [(9, 8), (7,)]
    ]
    edits = [
        Edit(layer, start, stop, add=torch.randn(*rows, 32, generator=noise))
        for layer in range(4)
        for start, stop, rows in ((-1, None, ()), (-3, -1, (2,)), (None, None, ()))
    ]
    items = [replace(item, edits=(edit,)) for edit in edits for item in plain]
    found = LayerwisePass(model, plain).finish(items, CaptureSpec((3,)))
    alone = [engine.run(model, [item], CaptureSpec((3,)), cache=False) for item in items[::3]]
    tiny.assert_close(found.logprobs[::3], [each.logprobs[0] for each in alone])
    tiny.assert_close(found.states[::3], [each.states[0] for each in alone])


@pytest.mark.usefixtures("watched_by_hooks")
def test_the_blocks_below_an_edit_run_once_for_a_whole_sweep():
    model, item, calls = tiny.model(), Item((5, 6, 7), (8,)), []
    layerwise = LayerwisePass(model, [item])
    for block in model.blocks:
        block.mlp.register_forward_hook(lambda *_, block=block: calls.append(list(model.blocks).index(block) + 1))
    layerwise.finish([replace(item, edits=(Edit(layer, add=torch.ones(32)),)) for layer in (1, 2, 3)])
    assert calls == [1, 2, 3, 2, 3, 3]


def test_the_cost_is_the_kl_divergence_from_the_unedited_model(pairs):
    model = tiny.model()
    direction, costs = pp.fit_direction(model, pairs), Costs(model, Prompter(model, "chat"))
    vector = torch.tensor(direction.spreads[1] * direction.vectors[1])
    found = costs.of([[(Edit(1, add=vector),)], [(Edit(1, add=0 * vector),)]])
    item = costs.items[0]

    def predicted():
        logits = model.network(torch.tensor([item.ids], device=model.device)).logits[0, len(item.prompt) - 1 :]
        return torch.distributions.Categorical(logits=logits)

    with adding(model, direction, 1, 1, len(item.prompt) - 1), torch.no_grad():
        edited = predicted()
    tiny.assert_close(found[0, 0], torch.distributions.kl_divergence(predicted(), edited).mean().item())
    assert found[0].min() > 1e-3 > 1e-5 > found[1].max()
