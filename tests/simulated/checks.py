"""Checks on the simulated device. test_every_study.py runs them in a process of their own, as they change torch."""

import gc
import os
import pickle
from pathlib import Path

import pandas as pd
import pytest
import torch

import pragmaprobe as pp
from pragmaprobe.models.compact import compact_maps
from pragmaprobe.tuning import training
from pragmaprobe.tuning.arms import trainable
from pragmaprobe.tuning.layers import LayerRange
from tests import tiny
from tests.models.test_compact import TEXTS, both, published, size
from tests.release.conftest import study_function
from tests.simulated import device
from tests.simulated.device import MEMORY
from tests.tuning.test_training import assert_same_weights, tuned

device.install()
ON_THE_CPU = pickle.loads(Path(os.environ["STUDIES_ON_THE_CPU"]).read_bytes())
"""Each study's options and tables."""
CARDS = [torch.device(device.NAME, index) for index in (0, 1)]


@pytest.fixture(autouse=True)
def fresh_memory():
    gc.collect()
    MEMORY.peak, MEMORY.limit, MEMORY.refusals, MEMORY.operations = MEMORY.used, float("inf"), 0, [0, 0]


def assert_same_tables(found, expected):
    assert found.keys() == expected.keys()
    for name, table in expected.items():
        # A floor is itself a rounding error.
        if name != "noise_floor":
            pd.testing.assert_frame_equal(found[name], table, atol=2e-3, rtol=2e-3, obj=name)


def test_the_device_refuses_what_a_gpu_would():
    values = torch.ones(2, 2, device=CARDS[0])
    for other in ("cpu", CARDS[1]):
        with pytest.raises(RuntimeError, match="same device"):
            values + torch.ones(2, 2, device=other)
    for fault in (values.numpy, values.double):
        with pytest.raises(TypeError):
            fault()


# The sweep runs on two cards, below.
@pytest.mark.parametrize("study", [study for study in ON_THE_CPU if study != "layer-depth"])
def test_a_study_gives_the_tables_of_the_cpu(study, tmp_path):
    options, expected = ON_THE_CPU[study]
    found = study_function(study)(**options | {"device": "auto"}, out=tmp_path)
    assert MEMORY.operations[0] > 100
    assert_same_tables(found.tables, expected)


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    return published(tmp_path_factory.mktemp("model"), max_position_embeddings=2048, tie_word_embeddings=False)


def spread(name):
    """The head may be tied to the embedding, and so lies on its card."""
    later = [f"model.layers.{index}" for index in range(1, pp.load_model(name, device="meta").depth)]
    first = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0", "lm_head"], CARDS[0])
    second = dict.fromkeys([*later, "model.norm"], CARDS[1])
    return pp.load_model(name, device_map=first | second, compact=True)


def test_a_sweep_on_two_cards_gives_the_tables_of_the_cpu(tmp_path):
    options, expected = ON_THE_CPU["layer-depth"]
    found = pp.layer_depth(**options | {"model": {options["model"]: spread(options["model"])}}, out=tmp_path)
    assert min(MEMORY.operations) > 100
    assert_same_tables(found.tables, expected)


def test_edits_and_generation_on_two_cards_equal_those_on_the_cpu(name):
    data, found = pp.load_questions("scenarios").sample(4), []
    for model in (spread(name), both(name)[1]):
        direction, prompts = pp.fit_direction(model, data), [f"{TEXTS[1]} {each}" for each in TEXTS]
        replies = pp.generate(model, prompts, max_new_tokens=3)
        with pp.steer(model, direction, layer=2, strength=2):
            found.append((replies, pp.generate(model, prompts, max_new_tokens=3), pp.capture(model, TEXTS).values))
    assert min(MEMORY.operations) > 100 and found[0][:2] == found[1][:2]
    tiny.assert_close(found[0][2], found[1][2])


def test_a_trace_on_two_cards_gives_the_tables_of_the_cpu(tmp_path):
    options = ON_THE_CPU["trace"][0]
    models = spread(options["model"][1]), both(options["model"][1])[1]
    found = [pp.trace(**options | {"model": {"it": each}}, out=tmp_path / str(at)) for at, each in enumerate(models)]
    assert min(MEMORY.operations) > 100
    assert_same_tables(*(each.tables for each in found))


def test_while_an_arm_trains_the_base_leaves_its_room_and_still_works(name, monkeypatch):
    base, places, real = pp.load_model(name, compact=True), [], training._train
    before = pp.capture(base, TEXTS, cache=False).values

    def watched(*arguments):
        places.append([block.mlp.up_proj.weight.device.type for block in base.blocks])
        tiny.assert_close(pp.capture(base, TEXTS, cache=False).values, before)
        return real(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(training, "_train", watched)
        arm = tuned(base, LayerRange(2, 3), epochs=2).model
    assert places == [[device.NAME, "cpu", "cpu"]]
    assert {weight.device for model in (base, arm) for weight in model.network.parameters()} == {CARDS[0]}
    assert_same_weights(arm, tuned(pp.load_model(name), LayerRange(2, 3), epochs=2).model, 1e-4)


def test_a_graft_leaves_the_donors_matrices_on_the_host(name, tmp_path):
    other = published(tmp_path, initializer_range=0.3, tie_word_embeddings=False)
    host, before = pp.load_model(name, compact=True), MEMORY.used
    donor = pp.load_model(other, compact=True, offload=True)
    alone = MEMORY.used
    assert all(linear.weight.is_cpu for linear in compact_maps(donor.blocks)) and alone - before < 0.6 * size(host)
    with pp.graft(host, donor, blocks=[1, 2, 3]), pp.graft(plain := both(name)[1], other, blocks=[1, 2, 3]):
        assert MEMORY.used == alone
        tiny.assert_close(*(pp.capture(model, TEXTS, cache=False).values for model in (host, plain)))


def test_with_too_little_memory_tuning_goes_on_in_smaller_passes_to_the_same_weights(name):
    base = pp.load_model(name, compact=True)
    expected = {
        key: each.detach().cpu() for key, each in trainable(tuned(base, LayerRange(1, 3), lora=2).model).items()
    }
    MEMORY.limit = MEMORY.used + 0.6 * (MEMORY.peak - MEMORY.used)
    found = trainable(tuned(base, LayerRange(1, 3), lora=2).model)
    assert MEMORY.refusals
    torch.testing.assert_close({key: each.detach().cpu() for key, each in found.items()}, expected, atol=1e-5, rtol=0)
