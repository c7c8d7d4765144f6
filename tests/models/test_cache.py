import numpy as np
import peft
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from tests import tiny

TEXTS = ["It is cold in here.", "Yes."]


@pytest.fixture
def passes(monkeypatch):
    """The batches that were really computed."""
    seen, real = [], engine.forward
    monkeypatch.setattr(engine, "forward", lambda model, batch, *rest: seen.append(batch) or real(model, batch, *rest))
    return seen


def test_a_run_killed_after_two_of_four_batches_computes_the_other_two(passes):
    model = tiny.model()
    items = [Item((first, 5, 6, 7), (8,), range(3, 4)) for first in range(10, 18)]
    unbroken = engine.run(model, items, CaptureSpec((1, 3)), budget=8, cache=False)
    assert len(passes) == 4

    def kill_half_way(share):
        if share == 0.5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        engine.run(model, items, CaptureSpec((1, 3)), budget=8, advance=kill_half_way)
    passes.clear()
    resumed = engine.run(model, items, CaptureSpec((1, 3)), budget=8)
    assert len(passes) == 2
    assert np.array_equal(resumed.states, unbroken.states) and np.array_equal(resumed.logprobs, unbroken.logprobs)


def test_the_same_content_under_another_path_is_a_hit(tmp_path, passes):
    first, second = (pp.capture(tiny.save(tmp_path / name), TEXTS).values for name in "ab")
    assert len(passes) == 1 and np.array_equal(first, second)


@pytest.mark.parametrize("change", ["weight", "config", "template", "dtype", "position", "final_norm", "layers"])
def test_any_change_under_the_same_path_is_a_miss(tmp_path, passes, change):
    folder = tiny.save(tmp_path)
    before = pp.capture(pp.load_model(folder, dtype="float32"), TEXTS).values
    network = tiny.network(**({"rms_norm_eps": 0.5} if change == "config" else {}))
    if change == "weight":
        network.model.layers[0].mlp.up_proj.weight.data[0, 0] += 1
    network.save_pretrained(folder)
    if change == "template":
        tiny.tokenizer(template=tiny.TEMPLATE.replace("brief", "cold")).save_pretrained(folder)
    model = pp.load_model(folder, dtype="bfloat16" if change == "dtype" else "float32")
    options = {"position": {"position": "mean"}, "final_norm": {"final_norm": True}, "layers": {"layers": [3, 2, 1, 0]}}
    after = pp.capture(model, TEXTS, **options.get(change, {})).values
    assert len(passes) == 2 and not np.array_equal(before, after)


def test_a_buffer_that_is_not_saved_is_part_of_the_key():
    model = tiny.model()
    before = pp.capture(model, TEXTS).values
    model.network.model.rotary_emb.inv_freq *= 2
    assert not np.allclose(pp.capture(model, TEXTS).values, before)


def test_switching_an_adapter_off_is_a_miss():
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(tiny.network(), config)
    model = pp.load_model(adapted, tokenizer=tiny.tokenizer())
    with_adapter = pp.capture(model, TEXTS).values
    with adapted.disable_adapter():
        without = pp.capture(model, TEXTS).values
    tiny.assert_close(without, pp.capture(tiny.model(), TEXTS).values)
    assert not np.allclose(with_adapter, without)


def test_a_model_with_somebody_elses_hook_is_not_cached():
    model = tiny.model()
    before = pp.capture(model, TEXTS).values
    model.blocks[2].register_forward_hook(lambda module, args, hidden: hidden + 1)
    tiny.assert_close(pp.capture(model, TEXTS).values[:, 3], before[:, 3] + 1)


def test_a_huge_activation_survives_the_cache(passes):
    model = tiny.model()
    with torch.no_grad():
        model.network.model.embed_tokens.weight[:, 0] = 1e5
    pp.capture(model, TEXTS)
    assert pp.capture(model, TEXTS).values[0, 0, 0] == 1e5
    assert len(passes) == 1


def test_a_truncated_entry_is_computed_again(cache_folder, passes):
    model = tiny.model()
    before = pp.capture(model, TEXTS).values
    [entry] = cache_folder.rglob("*.safetensors")
    entry.write_bytes(entry.read_bytes()[:-40])
    assert np.array_equal(pp.capture(model, TEXTS).values, before) and len(passes) == 2
