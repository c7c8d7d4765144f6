import numpy as np
import peft
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.engine import engine, widening
from pragmaprobe.models.engine.layouts import Item
from tests import tiny

PROMPT = "It is cold."


def nearly_tied():
    """In bfloat16, the logits of "1" and "2" both round to 22, though that of "2" is higher."""
    model = pp.load_model(tiny.network(tie_word_embeddings=False).bfloat16(), tokenizer=tiny.tokenizer())
    one, two = model.tokenizer.convert_tokens_to_ids(["1", "2"])
    state = torch.zeros(32, dtype=torch.bfloat16, device=tiny.DEVICE)
    state[:2] = 1
    model.network.model.norm.forward = lambda hidden: hidden * 0 + state
    with torch.no_grad():
        model.network.lm_head.weight[[one, two], 0] = 22
        model.network.lm_head.weight[[one, two], 1] = state.new_tensor([0, 1 / 32])
        logits = model.network(torch.tensor([[5]], device=tiny.DEVICE)).logits[0, 0]
    assert logits[one] == logits[two]
    return model


@pytest.mark.parametrize("adapted", [False, True])
def test_logits_that_tie_in_bfloat16_are_told_apart(monkeypatch, adapted):
    monkeypatch.setattr(widening, "CPU_PIECE", 128)
    model = nearly_tied()
    if adapted:
        model.network.add_adapter(peft.LoraConfig(target_modules=["lm_head"]))
    [[one, two]] = pp.score(model, [PROMPT], [["1", "2"]], cache=False)
    assert two - one == pytest.approx(1 / 32, abs=1e-5)
    assert np.diff(pp.lens(model, [PROMPT], [["1", "2"]])[0][-1]) == pytest.approx(1 / 32, abs=1e-5)
    assert pp.generate(model, [PROMPT], max_new_tokens=1)[0].text == "2"
    assert model.network(torch.tensor([[5]], device=tiny.DEVICE)).logits.dtype == torch.bfloat16


def test_the_gradient_passes_through_the_widened_head():
    narrow = tiny.network().bfloat16()
    model, wide = pp.load_model(narrow, tokenizer=tiny.tokenizer()), tiny.network().bfloat16().float()
    engine.logprobs_with_gradient(model, [Item((5, 6), (7,))], narrow).sum().backward()
    wide(torch.tensor([[5, 6]], device=tiny.DEVICE)).logits[0, -1].log_softmax(-1)[7].backward()
    ours, theirs = (each.model.norm.weight.grad.float() for each in (narrow, wide))
    assert (ours - theirs).norm() < 0.1 * theirs.norm()
