"""A compact model must be the float32 model in all but its memory."""

import contextlib

import numpy as np
import peft
import pytest
import torch
import transformers

import pragmaprobe as pp
from pragmaprobe.interventions.heads import attribute_heads
from pragmaprobe.models import fingerprint
from pragmaprobe.models.anatomy import TESTED_FAMILIES
from pragmaprobe.models.compact import compact_maps, is_compact
from pragmaprobe.models.engine import widening
from pragmaprobe.models.engine.head import float32_head
from pragmaprobe.models.identity import Identity
from pragmaprobe.models.placement import Placement
from pragmaprobe.models.published import Published
from pragmaprobe.models.random_init import random_init
from pragmaprobe.runs.provenance import describe_model
from pragmaprobe.tuning.arms import Scope, replaced_maps, tunable
from pragmaprobe.tuning.layers import LayerRange
from tests import tiny, tiny_vision
from tests.tuning.test_training import assert_same_weights, tuned

TEXTS = ["It is cold in here.", "Could you pass the salt? He means that the soup is cold."]
KNOWN = [name for name, (kind, _) in tiny.TREE_FAMILIES.items() if kind in TESTED_FAMILIES]


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    for name, size in {"CPU_PIECE": 500, "GPU_PIECE": 500, "_FEWEST_ROWS": 7}.items():
        monkeypatch.setattr(widening, name, size)


def published(folder, family="llama", dtype=torch.bfloat16, **changes):
    tiny.network(family, **changes).to(dtype).save_pretrained(folder)
    tiny.tokenizer().save_pretrained(folder)
    return str(folder)


def both(name, **options):
    return [pp.load_model(name, compact=compact, **tiny.EXACT, **options) for compact in (True, False)]


def size(model):
    return sum(weight.numel() * weight.element_size() for weight in model.network.parameters())


def assert_same_model(compact, plain):
    assert compact.dtype == torch.float32 and is_compact(compact.network) and not is_compact(plain.network)
    tiny.assert_close(*(pp.capture(model, TEXTS, cache=False).values for model in (compact, plain)), 2e-5)
    tiny.assert_close(*(pp.score(model, TEXTS, [["Yes.", "No, the salt."]] * 2) for model in (compact, plain)), 2e-5)
    one, other = Identity.of(compact), Identity.of(plain)
    assert (one.weights, one.config, one.adapters, one.structure) == (
        other.weights,
        other.config,
        other.adapters,
        other.structure,
    )
    assert one.pin().conflict(other.pin().recorded) is None


@pytest.mark.parametrize("family", KNOWN)
def test_a_compact_model_has_the_numbers_and_the_identity_of_the_float32_one(family, tmp_path):
    compact, plain = both(published(tmp_path, family))
    assert_same_model(compact, plain)
    assert size(compact) < 0.9 * size(plain)
    assert pp.generate(compact, TEXTS, max_new_tokens=3) == pp.generate(plain, TEXTS, max_new_tokens=3)


def test_float16_is_kept_too_and_float32_or_an_untested_family_stays_plain(tmp_path):
    compact, plain = both(published(tmp_path / "half", dtype=torch.float16))
    assert_same_model(compact, plain)
    assert size(compact) < 0.52 * size(plain)
    for name in (published(tmp_path / "wide", dtype=torch.float32), published(tmp_path / "other", "mamba")):
        assert size(both(name)[0]) == size(both(name)[1])


def test_weights_that_a_checkpoint_holds_in_float32_are_not_rounded(tmp_path):
    network, wide = tiny.network().bfloat16(), tiny.network()
    network.model.layers[1], network.model.norm.weight.data = wide.model.layers[1], torch.rand(32).to(tiny.DEVICE)
    network.save_pretrained(tmp_path, max_shard_size="20KB")
    compact, plain = both(tmp_path, tokenizer=tiny.tokenizer())
    assert_same_model(compact, plain)
    assert [block.mlp.up_proj.weight.element_size() for block in compact.blocks] == [2, 4, 2]


def test_a_vision_model_keeps_only_its_language_model_narrow(tmp_path):
    name = tiny_vision.save(tmp_path)
    transformers.AutoModelForImageTextToText.from_pretrained(name).bfloat16().save_pretrained(tmp_path / "narrow")
    compact, plain = both(tmp_path / "narrow", tokenizer=pp.load_model(name, device="meta").tokenizer)
    narrow = {name for name, weight in compact.network.named_parameters() if weight.dtype == torch.bfloat16}
    assert narrow and not any("vision" in name for name in narrow)
    assert describe_model(compact)["weights_hash"] == describe_model(plain)["weights_hash"]


@pytest.mark.parametrize("options", [{}, {"use_rslora": True}, {"use_dora": True}, {"modules_to_save": ["lm_head"]}])
def test_an_adapter_is_merged_as_in_float32_and_a_plain_one_widens_nothing(options, tmp_path):
    base = published(tmp_path / "base")
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False, **options)
    peft.get_peft_model(both(base)[1].network, config).save_pretrained(tmp_path / "adapter")
    compact, plain = both(tmp_path / "adapter")
    if "use_dora" in options or "modules_to_save" in options:
        assert size(compact) == size(plain) and Identity.of(compact).weights == Identity.of(plain).weights
        return
    assert_same_model(compact, plain)
    assert size(compact) == size(both(base)[0]) and Identity.of(compact).weights != Identity.of(both(base)[0]).weights
    torch.testing.assert_close(
        compact.network.state_dict(), plain.network.state_dict(), check_dtype=False, check_device=False
    )
    assert_same_weights(tuned(compact).model, tuned(plain).model, 1e-4)


@pytest.mark.parametrize("options", [{}, {"lora": 2}, {"layers": None}, {"objective": "ipo"}], ids=str)
def test_tuning_a_compact_base_gives_the_float32_weights_and_widens_only_them(options, tmp_path):
    compact, plain = (tuned(base, epochs=2, **options) for base in both(published(tmp_path)))
    assert_same_weights(compact.model, plain.model, 2e-5)
    tiny.assert_close(*([step.loss for step in each.curve] for each in (compact, plain)), 1e-5)
    matrices = {linear.weight for linear in compact_maps(compact.model.network)}
    assert all(weight.dtype == (torch.float32 if weight.requires_grad else torch.bfloat16) for weight in matrices)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_under_autocast_no_copy_of_a_matrix_waits_for_the_backward_pass(dtype, tmp_path):
    base = tunable(both(published(tmp_path, dtype=dtype))[0], torch.bfloat16)
    arm, kept = tuned(base, LayerRange(1, 1)).model, []
    stored = {weight.data_ptr() for weight in arm.network.parameters()}
    watching = torch.autograd.graph.saved_tensors_hooks(lambda each: kept.append(each) or each, lambda each: each)
    with watching, arm.precision():
        arm.network(torch.tensor([[5, 6, 7]], device=arm.device))
    matrices = [each for each in kept if each.shape in ((48, 32), (32, 48))]
    assert len(matrices) == 9 and all(each.data_ptr() in stored for each in matrices)


def test_a_model_given_in_bfloat16_lends_its_matrices_and_is_left_as_it_was():
    given = pp.load_model(tiny.network().bfloat16(), tokenizer=tiny.tokenizer())
    base = tunable(given, torch.float32)
    assert base.blocks[0].mlp.up_proj.weight.data_ptr() == given.blocks[0].mlp.up_proj.weight.data_ptr()
    assert {weight.dtype for weight in given.network.parameters()} == {torch.bfloat16} and not compact_maps(
        given.network
    )
    assert not replaced_maps(base, Scope())
    assert_same_model(base, pp.load_model(tiny.network().bfloat16().float(), tokenizer=tiny.tokenizer()))


@pytest.mark.parametrize("options", [{"layers": "2"}, {"lora": 2}], ids=str)
def test_a_saved_model_keeps_an_update_that_bfloat16_would_lose(options, tmp_path):
    name = published(tmp_path / "base", max_position_embeddings=1024)
    pp.tune(name, limit=4, learning_rate=5e-7, out=tmp_path / "run", **options, **tiny.EXACT)
    compact, plain = both(tmp_path / "run/model")
    assert_same_model(compact, plain)
    assert size(compact) < 0.7 * size(plain)
    before, after = (model.blocks[1].mlp.up_proj.weight for model in (both(name)[1], plain))
    assert (before != after).float().mean() > 0.5
    if "layers" in options:
        theirs = transformers.AutoModelForCausalLM.from_pretrained(tmp_path / "run/model")
        assert torch.equal(theirs.model.layers[1].mlp.up_proj.weight, after.cpu())


def test_a_sweep_on_a_compact_base_moves_no_layer_below_its_range_and_its_kept_arm_loads(tmp_path):
    name = published(tmp_path / "base", max_position_embeddings=1024)
    options = {"layers": "3", "limit": 12, "learning_rate": 5e-7, "keep_weights": True, "device": tiny.DEVICE}
    shifts = pp.layer_depth(name, dtype="bfloat16", out=tmp_path / "run", **options).tables["shift"]
    assert (shifts.groupby("layer")["shift"].max() > 0).tolist() == [False, False, False, True]
    compact, plain = both(next((tmp_path / "run/weights").iterdir()))
    assert_same_model(compact, plain)
    assert [block.mlp.up_proj.weight.element_size() for block in compact.blocks] == [2, 2, 4]


@pytest.mark.parametrize("scramble", [None, 0])
@pytest.mark.parametrize("host_is_compact", [True, False])
def test_a_graft_between_compact_models_is_that_between_plain_ones(scramble, host_is_compact, tmp_path):
    hosts, donors = both(published(tmp_path / "a")), both(published(tmp_path / "b", initializer_range=0.3))
    host, found = hosts[not host_is_compact], []
    before = Identity.of(host).cache_key()
    for own, donor in ((host, donors[0]), (hosts[1], donors[1]), (host, None)):
        with pp.graft(own, donor, blocks=[2], scramble=scramble) if donor else contextlib.nullcontext():
            found.append(pp.capture(own, TEXTS).values)
    tiny.assert_close(found[0], found[1], 2e-5)
    assert not np.allclose(found[0], found[2], atol=0.1) and Identity.of(host).cache_key() == before


@pytest.mark.parametrize("family", ["qwen2 without a window", "gpt_neox", "phi3"])
def test_heads_are_attributed_as_in_float32(family, tmp_path):
    pytest.importorskip("transformer_lens")
    compact, plain = both(published(tmp_path, family, max_position_embeddings=1024))
    data = pp.load_questions("scenarios").sample(8)
    direction = pp.fit_direction(plain, data)
    found = [attribute_heads(model, direction, data, layer=2).contributions for model in (compact, plain)]
    tiny.assert_close(*found, 5e-5)


def test_an_untrained_model_is_as_compact_and_has_the_seeds_weights_rounded(tmp_path, monkeypatch):
    monkeypatch.setattr("pragmaprobe.models.random_init.DRAWN_AT_ONCE", 80)
    meta_model = pp.load_model(published(tmp_path), device="meta", compact=True)
    place = torch.device(tiny.DEVICE), torch.float32
    compact, plain = (random_init(meta_model, Placement(*place, compact=each), 3) for each in (True, False))
    assert size(compact) < 0.52 * size(plain)
    for one, other in zip(compact.network.parameters(), plain.network.parameters(), strict=True):
        assert torch.equal(one, other.to(one.dtype))


EDITS = {
    "one value": lambda values: values[3, 5].add_(0.25),
    "every sign": lambda values: values.neg_(),
    "two rows exchanged": lambda values: values.copy_(values[[1, 0, *range(2, len(values))]]),
    "two columns exchanged": lambda values: values[:, 2:6].copy_(values[:, [4, 5, 2, 3]]),
}


@pytest.mark.parametrize("edit", EDITS)
def test_the_full_hash_is_taken_once_and_again_after_any_edit(edit, tmp_path, monkeypatch):
    model, full, real = both(published(tmp_path))[0], [], fingerprint.merged_parameters
    monkeypatch.setattr(fingerprint, "_HASHES", {})
    monkeypatch.setattr(fingerprint, "merged_parameters", lambda network: full.append(1) or real(network))
    before = {fingerprint.weights_hash(model) for _ in range(3)}
    assert len(before) == len(full) == 1
    # Through `.data`, torch's own count of a tensor's changes stays as it is.
    values = model.blocks[1].mlp.up_proj.weight.data
    sums = fingerprint.weighted_sums(values)
    EDITS[edit](values)
    assert fingerprint.weights_hash(model) not in before and not torch.equal(fingerprint.weighted_sums(values), sums)


def test_on_a_cpu_without_bfloat16_a_bfloat16_model_multiplies_in_float32(tmp_path, monkeypatch):
    monkeypatch.setattr(widening, "_cpu_has", lambda dtype: False)
    name, seen, real = published(tmp_path), set(), widening.product
    monkeypatch.setattr(widening, "product", lambda rows, weight: seen.add(weight.dtype) or real(rows, weight))
    fast, plain = (pp.load_model(name, device="cpu", dtype="bfloat16", compact=each) for each in (True, False))
    states = [pp.capture(model, TEXTS, cache=False).values for model in (fast, plain)]
    assert seen == {torch.float32} and fast.dtype == torch.bfloat16 and size(fast) == size(plain)
    assert np.linalg.norm(states[0] - states[1]) < 0.02 * np.linalg.norm(states[1])


def test_grafts_of_two_adapters_into_a_plain_model_have_the_hashes_of_their_merged_weights(tmp_path):
    base, hashes = published(tmp_path / "base"), []
    for rank in (1, 2):
        config = peft.LoraConfig(r=rank, target_modules=["q_proj"], init_lora_weights=False)
        peft.get_peft_model(both(base)[1].network, config).save_pretrained(tmp_path / str(rank))
        with pp.graft(host := both(base)[1], str(tmp_path / str(rank)), blocks=[1, 2, 3]):
            hashes.append(fingerprint.weights_hash(host))
        assert hashes[-1] == fingerprint.weights_hash(both(tmp_path / str(rank))[1])
    assert hashes[0] != hashes[1]


def test_a_checkpoint_whose_matrices_need_their_scales_is_never_read_as_published(tmp_path):
    config = transformers.AutoConfig.from_pretrained(name := published(tmp_path))
    assert Published.read(name, config, fetch=True)
    config.quantization_config = {"quant_method": "fp8"}
    assert Published.read(name, config, fetch=True) is None


def test_a_given_model_with_a_narrow_adapter_is_tuned_in_float32_throughout():
    networks = [tiny.network().bfloat16() for _ in range(2)]
    for network in networks:
        torch.manual_seed(0)
        network.add_adapter(peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False))
    given, plain = (pp.load_model(each, tokenizer=tiny.tokenizer()) for each in (networks[0], networks[1].float()))
    tiny.assert_close(*(pp.capture(each, TEXTS).values for each in (tunable(given, torch.float32), plain)), 1e-5)


def test_a_compact_head_takes_one_state_and_stays_in_float32_under_autocast(tmp_path):
    compact, plain = both(published(tmp_path, "opt", torch.float16, word_embed_proj_dim=16))
    state = torch.ones(16, device=tiny.DEVICE)
    tiny.assert_close(*(model.network.lm_head(state).detach().cpu() for model in (compact, plain)))
    model = tunable(compact, torch.bfloat16)
    with model.precision(), float32_head(model):
        assert model.network(torch.tensor([[5, 6]], device=tiny.DEVICE)).logits.dtype == torch.float32
