import numpy as np
import peft
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.batching import plan
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.scoring import as_items
from tests import tiny

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXTS = ["It is cold in here.", "Yes."]


def test_a_bfloat16_checkpoint_loads_as_float32_on_a_cpu(tmp_path):
    tiny.save(tmp_path)
    tiny.network().bfloat16().save_pretrained(tmp_path)
    assert pp.load_model(tmp_path, device="cpu").dtype == torch.float32


def test_an_adapter_folder_changes_its_own_layers_and_leaves_the_base(tmp_path):
    base = pp.load_model(tiny.save(tmp_path / "base"), device="cpu")
    before = pp.capture(base, TEXTS, cache=False).values
    captured = []
    for seed in (1, 2):
        network = pp.load_model(tmp_path / "base", device="cpu").network
        torch.manual_seed(seed)
        config = peft.LoraConfig(target_modules=["v_proj"], layers_to_transform=[1], init_lora_weights=False)
        adapted = peft.get_peft_model(network, config)
        adapted.save_pretrained(tmp_path / "adapter")
        captured.append(pp.capture(pp.load_model(tmp_path / "adapter", device="cpu"), TEXTS).values)
        tiny.assert_close(captured[-1], pp.capture(adapted, TEXTS).values)
        assert list(np.abs(captured[-1] - before).max(axis=(0, 2)) > 0) == [False, False, True, True]
    assert not np.allclose(*captured)
    assert np.array_equal(pp.capture(base, TEXTS, cache=False).values, before)


def test_a_checkpoint_that_lacks_weights_or_a_tokenizer_is_refused(tmp_path):
    tiny.network("gpt_neox").base_model.save_pretrained(tmp_path / "headless")
    with pytest.raises(pp.PragmaprobeError, match="would be random"):
        pp.load_model(tmp_path / "headless")
    tiny.network("gpt2").save_pretrained(tmp_path / "bare")
    with pytest.raises(pp.PragmaprobeError, match="tokenizer"):
        pp.load_model(tmp_path / "bare")


@pytest.mark.parametrize(("options", "message"), [({"device": "tpu"}, "not available"), ({"dtype": "int3"}, "dtype")])
def test_an_unknown_device_or_dtype_is_named(tmp_path, options, message):
    with pytest.raises(pp.PragmaprobeError, match=message):
        pp.load_model(tiny.save(tmp_path), **options)


def test_a_real_model_at_a_named_revision_equals_a_plain_pass():
    model = pp.load_model(f"{REAL}@main", dtype="float32")
    assert len(model.revision) == 40 and model.depth == 30
    questions = pp.load_questions("scenarios").questions[:4]
    prompts, options = [question.text for question in questions], [question.options for question in questions]
    branches = [Prompter(model, "chat").branches(*pair) for pair in zip(prompts, options, strict=True)]
    assert plan(model, as_items(branches), budget=64).prefix_cache > 20

    states = pp.capture(model, prompts, final_norm=True).values
    for prompt, choices, state, scores in zip(prompts, options, states, pp.score(model, prompts, options), strict=True):
        turn = [{"role": "user", "content": prompt}]
        ids = model.tokenizer.apply_chat_template(turn, add_generation_prompt=True).input_ids
        tiny.assert_close(state, tiny.plain_states(model.network, ids)[-1], 2e-3)
        tiny.assert_close(scores[1], tiny.plain_logprob(model.network, ids, model.tokenizer(choices[1]).input_ids))
