"""A quick part of benchmarks/architectures.py: a seeded sample of model types, and those that need special care."""

import random

import pytest
import torch
from torch.overrides import TorchFunctionMode

import pragmaprobe as pp
from pragmaprobe.models.engine import forward
from pragmaprobe.models.model import Model
from pragmaprobe.tuning.arms import Scope, count_trainable
from pragmaprobe.tuning.layers import LayerRange
from tests import tiny, tiny_types
from tests.architectures import LONG, OPTIONS, RAW, Outcome, outcomes

SPECIAL = {
    "gemma4_text": ["generate"],
    "gemma3n_text": ["capture"],
    "nanochat": ["final_norm"],
    "lfm2": ["final_norm"],
    "longcat_flash": ["capture"],
    "mllama": ["capture", "lens", "steer"],
    "rwkv": ["capture", "generate"],
    "mamba": ["lora"],
    "phimoe": ["lora"],
    "zamba2": ["lora"],
}


@pytest.mark.parametrize("model_type", random.Random(0).sample(sorted(tiny_types.TYPES), 3))
def test_a_sample_of_the_model_types_gives_no_wrong_result(model_type):
    found = outcomes(model_type, ["capture", "final_norm", "score", "generate", "lens", "steer", "tune"])
    if found["score"].kind == "unavailable":
        pytest.skip(found["score"].detail)
    assert not {name: outcome.detail for name, outcome in found.items() if outcome.kind == "wrong"}


@pytest.mark.parametrize(("model_type", "checks"), SPECIAL.items(), ids=SPECIAL)
def test_types_that_are_built_otherwise_equal_transformers(model_type, checks):
    assert outcomes(model_type, checks) == dict.fromkeys(checks, Outcome("equal"))


@pytest.mark.parametrize(
    ("model_type", "check", "reason"),
    [
        ("xlm", "capture", "no blocks to read"),
        ("reformer", "capture", "two streams"),
        ("rwkv", "tune", "rescales its weights"),
        ("gemma3n_text", "steer", "several residual streams"),
        ("bert", "final_norm", "No final norm"),
    ],
)
def test_what_would_be_wrong_is_refused(model_type, check, reason):
    outcome = outcomes(model_type, [check])[check]
    assert outcome.kind == "refused"
    assert reason in outcome.detail


def test_the_sweep_sees_a_wrong_number(monkeypatch):
    monkeypatch.setattr(forward, "answer_sums", lambda *args, right=forward.answer_sums: 1.001 * right(*args))
    assert outcomes("llama", ["score"])["score"].kind == "wrong"


def test_a_network_that_runs_a_block_twice_is_refused():
    model = tiny.model()
    model.blocks[2] = model.blocks[1]
    with pytest.raises(pp.PragmaprobeError, match="each of its blocks once"):
        pp.capture(model, LONG, **RAW)


class FirstGpu(TorchFunctionMode):
    """Takes `cpu:0` for the first GPU, and refuses its indices into states, which a device map may put on another."""

    DEVICE = torch.device("cpu", 0)

    def __init__(self):
        super().__init__()
        self.held = []

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_floating_point():
            indices = args[1] if isinstance(args[1], tuple) else [args[1]]
            assert not any(index is tensor for index in indices for tensor in self.held), "indices on the first GPU"
        result = func(*args, **kwargs or {})
        if any(each is self.DEVICE for each in (*args, *(kwargs or {}).values())):
            self.held.append(result)
        return result


def test_no_index_into_states_lies_on_the_first_gpu(monkeypatch):
    model = pp.load_model(tiny.network().cpu(), tokenizer=tiny.tokenizer())
    monkeypatch.setattr(Model, "device", FirstGpu.DEVICE)
    with FirstGpu():
        pp.capture(model, LONG, cache=False, **RAW)
        pp.score(model, LONG, [OPTIONS] * len(LONG), cache=False, **RAW)
        pp.generate(model, LONG, max_new_tokens=2, **RAW)
        with pytest.raises(AssertionError, match="first GPU"):
            torch.zeros(2)[torch.as_tensor([0], device=model.device)]


def test_a_range_is_refused_where_tuning_it_would_change_other_blocks():
    model = pp.load_model(tiny.network("llama"), tokenizer=tiny.tokenizer())
    model.blocks[2].mlp.up_proj.weight = model.blocks[0].mlp.up_proj.weight
    assert count_trainable(model, Scope(LayerRange(2, 2))) and count_trainable(model, Scope(LayerRange(1, 3)))
    with pytest.raises(pp.PragmaprobeError, match="blocks 2-3 share weights with other blocks"):
        count_trainable(model, Scope(LayerRange(2, 3)))
