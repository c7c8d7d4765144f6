import subprocess
import sys

import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.engine import onednn
from pragmaprobe.models.identity import Identity
from tests import tiny
from tests.tuning.test_training import assert_same_weights, tuned

pytestmark = pytest.mark.skipif(
    tiny.DEVICE != "cpu" or not torch.backends.mkl.is_available(), reason="oneDNN stands in for MKL, on a CPU"
)

SUITS_THE_CPU = onednn._suits_the_cpu.__wrapped__


@pytest.fixture(autouse=True)
def rerouted(monkeypatch):
    """Whatever the CPU and however small the map. Lists the shapes of the weights that oneDNN was given."""
    seen, product = [], onednn._product
    monkeypatch.setattr(onednn, "_suits_the_cpu", lambda: True)
    monkeypatch.setattr(onednn, "SMALLEST", 1)
    monkeypatch.setattr(onednn, "_product", lambda *args: seen.append(tuple(args[1].shape)) or product(*args))
    return seen


INPUTS = {
    "a vector": lambda values: values[0, 0],
    "one row": lambda values: values[0, :1],
    "a batch": lambda values: values,
    "strided": lambda values: values.transpose(0, 1)[::2],
    "expanded": lambda values: values[:1, :1].expand(2, 3, -1),
}


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize("loss", [torch.sum, lambda output: output.relu_().square().sum()])
@pytest.mark.parametrize("kind", INPUTS)
def test_a_map_and_its_gradients_equal_torchs_own(kind, loss, bias, rerouted):
    torch.manual_seed(0)
    linear, values = torch.nn.Linear(7, 5, bias), torch.randn(3, 4, 7, requires_grad=True)

    def measured():
        output = linear(INPUTS[kind](values))
        return output.clone(), torch.autograd.grad(loss(output), [values, *linear.parameters()])

    with onednn.fast_products(torch.device("cpu"), torch.float32):
        found = measured()
    torch.testing.assert_close(found, measured())
    assert len(rerouted) == 3


@pytest.mark.parametrize(
    ("inputs", "weight"),
    [
        (torch.ones(0, 4), torch.ones(3, 4)),
        (torch.ones(2, 4).double(), torch.ones(3, 4).double()),
        (torch.ones(2, 4), torch.arange(24.0).view(3, 8)[:, ::2]),
    ],
)
def test_any_other_map_is_left_to_torch(inputs, weight, rerouted):
    with onednn.fast_products(torch.device("cpu"), torch.float32):
        found = torch.nn.functional.linear(inputs, weight)
    assert torch.equal(found, inputs @ weight.T) and not rerouted


@pytest.mark.parametrize("family", ["llama", "opt", "t5"])
def test_the_engine_gives_the_same_on_either_library_and_caches_them_apart(family, rerouted, monkeypatch):
    model, texts = tiny.model(family), ["It is cold.", "Could you pass the salt?"]

    def measured():
        replies = [reply.text for reply in pp.generate(model, texts, max_new_tokens=4)]
        return pp.capture(model, texts).values, pp.score(model, texts, [["Yes.", "No."]] * 2), replies

    key, (states, scores, replies) = Identity.of(model).cache_key(), measured()
    assert (tiny.VOCABULARY, model.width) in rerouted
    rerouted.clear()
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    plain = measured()
    tiny.assert_close(states, plain[0])
    tiny.assert_close(scores, plain[1])
    assert replies == plain[2] and Identity.of(model).cache_key() != key and not rerouted


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"resources": {"activation_checkpointing": True}}])
def test_tuning_gives_the_same_on_either_library(options, rerouted, monkeypatch):
    base = tiny.model()
    fast = tuned(base, **options)
    assert (base.width, tiny.VOCABULARY) in rerouted
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)
    assert_same_weights(fast.model, tuned(base, **options).model, 1e-5)


@pytest.mark.skipif(not onednn.uses_onednn(torch.device("cpu")), reason="this CPU keeps to MKL")
def test_kernels_for_many_shapes_do_not_pile_up():
    script = """
import psutil, torch
from pragmaprobe.models.engine.onednn import fast_products

linear, sizes = torch.nn.Linear(256, 256), []
with fast_products(torch.device("cpu"), torch.float32):
    for counts in (range(900, 800, -1), range(800, 0, -1)):
        for rows in counts:
            linear(torch.ones(rows, 256))
        sizes.append(psutil.Process().memory_info().rss)
print((sizes[1] - sizes[0]) / 1e6)
"""
    assert float(subprocess.check_output([sys.executable, "-c", script])) < 30


def test_a_torch_without_the_private_op_keeps_its_own_products(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "AMD EPYC", "avx512_f": True})
    assert SUITS_THE_CPU()
    monkeypatch.setattr(torch.ops, "mkldnn", object())
    assert not SUITS_THE_CPU()
