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


@pytest.mark.parametrize("study", ON_THE_CPU)
def test_a_study_gives_the_tables_of_the_cpu(study, tmp_path):
    options, expected = ON_THE_CPU[study]
    found = study_function(study)(**options | {"device": "auto"}, out=tmp_path)
    assert MEMORY.operations[0] > 100
    assert_same_tables(found.tables, expected)


@pytest.fixture(scope="module")
def name(tmp_path_factory):
    return published(tmp_path_factory.mktemp("model"), max_position_embeddings=2048, tie_word_embeddings=False)


def spread(name):
    first = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], CARDS[0])
    second = dict.fromkeys(["model.layers.1", "model.layers.2", "model.norm", "lm_head"], CARDS[1])
    return pp.load_model(name, device_map=first | second, compact=True)


@pytest.mark.parametrize("study", ["layer-depth", "prompting", "intervene", "trace"])
def test_a_model_on_two_cards_gives_the_tables_of_the_cpu(study, name, tmp_path):
    options = ON_THE_CPU[study][0] | {"device": "auto"}
    options = {key: value for key, value in options.items() if key not in ("judge", "audit_questions", "tuned")}
    options |= {"method": ["steer", "erase", "patch", "lens"]} if study == "intervene" else {}
    results = [
        study_function(study)(**options | {"model": {"it": model}}, out=tmp_path / str(number))
        for number, model in enumerate([spread(name), both(name)[0]])
    ]
    assert min(MEMORY.operations) > 100
    assert_same_tables(*(each.tables for each in results))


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
    assert_same_weights(arm, tuned(both(name)[1], LayerRange(2, 3), epochs=2).model, 1e-4)


def test_a_graft_leaves_the_donors_matrices_on_the_host(name, tmp_path):
    other = published(tmp_path, initializer_range=0.3, tie_word_embeddings=False)
    host, donor = pp.load_model(name, compact=True), pp.load_model(other, compact=True, offload=True)
    alone = MEMORY.used
    assert all(linear.weight.is_cpu for linear in compact_maps(donor.blocks)) and alone < 1.8 * size(host)
    with pp.graft(host, donor, blocks=[1, 2, 3]), pp.graft(plain := both(name)[1], other, blocks=[1, 2, 3]):
        assert MEMORY.used == alone
        tiny.assert_close(*(pp.capture(model, TEXTS, cache=False).values for model in (host, plain)))


@pytest.mark.parametrize("study", ["tune", "intervene", "trace"])
def test_with_too_little_memory_a_study_goes_on_in_smaller_passes(study, tmp_path):
    options, expected = ON_THE_CPU[study]
    MEMORY.limit = MEMORY.used + {"tune": 2.5e6, "intervene": 2.5e6, "trace": 1e6}[study]
    found = study_function(study)(**options | {"device": "auto"}, out=tmp_path)
    assert MEMORY.refusals
    assert_same_tables(found.tables, expected)
