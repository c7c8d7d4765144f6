"""Every damaged checkpoint is refused with its cause, and the others load."""

import argparse
import json
import logging
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

import pragmaprobe as pp
from tests import tiny

POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"
IDS = [5, 6, 7, 8]


@pytest.fixture(scope="module")
def intact(tmp_path_factory):
    return tiny.save(tmp_path_factory.mktemp("intact"), tie_word_embeddings=False)


@pytest.fixture
def folder(intact, tmp_path):
    return shutil.copytree(intact, tmp_path / "model")


def as_bin(folder, change=lambda weights: weights):
    torch.save(change(load_file(folder / "model.safetensors")), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def assert_is_the_model(source):
    network = pp.load_model(source, **tiny.EXACT, tokenizer=tiny.tokenizer()).network
    expected = tiny.plain_logprob(tiny.network(tie_word_embeddings=False), IDS, IDS)
    assert tiny.plain_logprob(network, IDS, IDS) == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "pytorch_model.bin", "config.json", "generation_config.json", "tokenizer.json"]
)
@pytest.mark.parametrize("cause", ["git-lfs pointer", "cut short", "empty"])
def test_a_damaged_file_is_named_with_its_cause(folder, name, cause):
    if name.endswith(".bin"):
        as_bin(folder)
    content = (folder / name).read_bytes()
    (folder / name).write_bytes(
        {"git-lfs pointer": POINTER, "cut short": content[: len(content) // 2], "empty": b""}[cause]
    )
    with pytest.raises(pp.PragmaprobeError, match=f"{name} is .*{cause}"):
        pp.load_model(folder)


def test_a_missing_shard_is_named(folder):
    (folder / "model.safetensors").unlink()
    tiny.network().save_pretrained(folder, max_shard_size="60KB")
    shard = min(folder.glob("model-*"))
    shard.unlink()
    with pytest.raises(pp.PragmaprobeError, match=f"{shard.name}, which is missing"):
        pp.load_model(folder)


def test_a_pickle_of_other_objects_is_refused_without_advice_to_run_it(folder):
    as_bin(folder, lambda weights: weights | {"args": argparse.Namespace()})
    with pytest.raises(pp.PragmaprobeError, match="besides tensors") as refusal:
        pp.load_model(folder)
    assert "weights_only" not in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"intermediate_size": 40}, "in the shape"),
        ({"num_hidden_layers": 2}, "unused"),
        ({"num_hidden_layers": 4}, "random"),
    ],
)
def test_another_models_configuration_is_refused(folder, change, cause):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(pp.PragmaprobeError, match=cause):
        pp.load_model(folder)


@pytest.mark.parametrize("family", ["llama", "qwen2", "t5"])
def test_a_folder_without_a_tokenizer_names_the_tokenizer(tmp_path, family):
    tiny.network(family).config.save_pretrained(tmp_path)
    with pytest.raises(pp.PragmaprobeError, match="has no tokenizer"):
        pp.load_model(tmp_path, device="meta")
    (tmp_path / "tokenizer_config.json").write_text("{}")
    with pytest.raises(pp.PragmaprobeError, match="tokenizer"):
        pp.load_model(tmp_path, device="meta")


@pytest.mark.parametrize(
    ("old", "new"),
    [("", "_orig_mod."), ("", "module."), ("", "module._orig_mod."), ("layers.1.", "layers.1._orig_mod.")],
)
def test_weights_saved_from_a_wrapper_load_and_are_saved_plainly(folder, old, new, tmp_path):
    weights = load_file(folder / "model.safetensors")
    save_file({name.replace(old, new, 1): each for name, each in weights.items()}, folder / "model.safetensors")
    (folder / "pytorch_model.bin").write_bytes(POINTER)
    assert_is_the_model(folder)
    pp.load_model(folder).network.save_pretrained(tmp_path / "again")
    assert load_file(tmp_path / "again/model.safetensors").keys() == weights.keys()


def test_a_compiled_or_parallel_model_loads_unless_its_wrapper_has_a_hook():
    compiled = torch.compile(tiny.network(tie_word_embeddings=False), backend="eager")
    parallel = torch.nn.DataParallel(compiled)
    assert_is_the_model(compiled)
    assert_is_the_model(parallel)
    parallel.register_forward_hook(lambda module, args, output: None)
    with pytest.raises(pp.PragmaprobeError, match="would not run"):
        assert_is_the_model(parallel)


def test_eight_bits_log_nothing_for_a_token(folder, caplog, recwarn):
    model = pp.load_model(folder, quantize="8bit", **tiny.EXACT)
    caplog.clear()
    recwarn.clear()
    with caplog.at_level(logging.WARNING):
        pp.generate(model, ["Yes."], max_new_tokens=2)
    assert not caplog.records and not [each for each in recwarn if "bitsandbytes" in each.filename]
