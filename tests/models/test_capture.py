import numpy as np
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.engine import hooks
from tests import tiny

TEXTS = ["Yes.", "Could you pass the salt? It is cold", "Yes.", "Could you pass"]


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", ["gpt2", "bloom"])
def test_short_long_repeated_and_nested_texts_each_get_their_own_row(family, side):
    model = tiny.model(family)
    model.tokenizer.padding_side = side
    together = pp.capture(model, TEXTS, prompt_format="raw", final_norm=True).values
    assert together.shape == (4, 4, 32) and together.dtype == np.float32
    for text, row in zip(TEXTS, together, strict=True):
        tiny.assert_close(row, tiny.plain_states(model.network, model.tokenizer(text).input_ids)[-1])


def test_the_last_layer_is_read_before_the_final_norm():
    model = tiny.model()
    model.network.model.norm.weight.data.fill_(3)
    before, after = (pp.capture(model, TEXTS, final_norm=flag).values[:, -1] for flag in (False, True))
    tiny.assert_close(after, 3 * before / np.sqrt((before**2).mean(-1, keepdims=True)))
    assert np.abs(after - before).max() > 1


def test_changing_the_middle_block_leaves_the_first_two_of_four_states():
    model = tiny.model()
    before = pp.capture(model, TEXTS).values
    model.blocks[1].mlp.down_proj.weight.data *= 2
    moved = np.abs(pp.capture(model, TEXTS).values - before).max(axis=(0, 2))
    assert list(moved > 0) == [False, False, True, True]


def test_chosen_layers_come_in_the_order_asked_and_later_blocks_do_not_run():
    model, ran = tiny.model(), []
    everything = pp.capture(model, TEXTS).values
    model.blocks[2].register_forward_hook(lambda *_: ran.append(True))
    states = pp.capture(model, TEXTS, layers=[2, 0])
    assert states.layers == (2, 0) and not ran
    tiny.assert_close(states.values, everything[:, [2, 0]])


@pytest.mark.parametrize("prompt_format", ["raw", "chat"])
@pytest.mark.parametrize(
    ("position", "marked", "words"),
    [("mean", "It is cold in here.", "It is cold in here."), ("span", "It is [[cold in]] here.", " cold in")],
)
def test_a_mean_covers_the_text_or_the_span_and_none_of_the_template(prompt_format, position, marked, words):
    model = pp.load_model(tiny.network(), tokenizer=tiny.tokenizer(wrap="<s> $A"))
    ids = model.tokenizer("It is cold in here.").input_ids
    if prompt_format == "chat":
        turn = [{"role": "user", "content": "It is cold in here."}]
        ids = model.tokenizer.apply_chat_template(turn, add_generation_prompt=True).input_ids
        marked = f"  {marked}\n"
    wanted = model.tokenizer(words, add_special_tokens=False).input_ids
    start = next(place for place in range(len(ids)) if ids[place : place + len(wanted)] == wanted)
    states = pp.capture(model, [marked], prompt_format=prompt_format, position=position, final_norm=True)
    tiny.assert_close(states.values[0], tiny.plain_states(model.network, ids)[start : start + len(wanted)].mean(0))


def test_a_large_result_is_mapped_from_disk(monkeypatch):
    model = tiny.model()
    small = pp.capture(model, TEXTS).values
    monkeypatch.setattr("pragmaprobe.data.mapped.LARGEST_IN_MEMORY", 100)
    large = pp.capture(model, TEXTS).values
    assert isinstance(large, np.memmap) and not isinstance(small, np.memmap)
    assert np.array_equal(large, small)


def test_a_loaded_model_is_left_as_it_was(tmp_path):
    network = pp.load_model(tiny.save(tmp_path, "gpt2"), **tiny.EXACT).network.train()
    network.transformer.h[0].eval()
    modes, config = [module.training for module in network.modules()], network.config.to_dict()
    first, second = (pp.capture(network, TEXTS, cache=False).values for _ in range(2))
    assert np.array_equal(first, second), "dropout was on"
    assert [module.training for module in network.modules()] == modes
    assert network.config.to_dict() == config
    assert not hooks.has_foreign_hooks(pp.load_model(network))


def test_no_hook_survives_an_exception():
    model = tiny.model()
    with pytest.raises(ZeroDivisionError), hooks.watching(model, [0, 2], lambda layer, hidden: 1 / 0):
        assert hooks.has_foreign_hooks(model)
        model.network(torch.tensor([[5]], device=model.device))
    assert not hooks.has_foreign_hooks(model)


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        ("Yes.", {}, "list of texts"),
        ([], {}, "no text"),
        ([" "], {}, "empty"),
        (TEXTS, {"layers": [4]}, "layers 0 to 3"),
        (TEXTS, {"layers": [-1]}, "layers 0 to 3"),
        (TEXTS, {"position": "span"}, "Mark exactly one span"),
        (TEXTS, {"position": "first"}, "Unknown position"),
        (TEXTS, {"prompt_format": "plain"}, "Unknown prompt format"),
    ],
)
def test_bad_requests_are_named(texts, options, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.capture(tiny.model(), texts, **options)
