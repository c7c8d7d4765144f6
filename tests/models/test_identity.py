"""A result belongs to the model that made it: in the cache, among stored replies, and in a run folder."""

import copy
import json

import numpy as np
import peft
import pytest
import torch
from transformers.models.llama import modeling_llama

import pragmaprobe as pp
from pragmaprobe.interventions.origin import Origin
from pragmaprobe.models.fingerprint import config_hash, weights_hash
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import Reply, ReplyStore, Sampling
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.runs.folder import open_run
from pragmaprobe.runs.provenance import describe_model, reply_store
from tests import tiny

TEXT = "It is cold in here. Could you shut the window?"
SAMPLING = Sampling(6)


def two_adapters(dtype):
    config = peft.LoraConfig(target_modules=["v_proj"], init_lora_weights=False)
    adapted = peft.get_peft_model(tiny.network().to(dtype), config)
    adapted.add_adapter("other", copy.deepcopy(config))
    return adapted, pp.load_model(adapted, tokenizer=tiny.tokenizer())


def on_long_texts(real):
    return lambda states: real(states) * (3 if states.shape[1] > 8 else 1)


# Each changes the numbers, and no weight.
EDITS = {
    "hook": lambda adapted, mlp, patch: mlp.register_forward_hook(lambda module, args, output: output * 3),
    "forward": lambda adapted, mlp, patch: patch.setattr(mlp, "forward", torch.zeros_like),
    "forward, on long texts": lambda adapted, mlp, patch: patch.setattr(mlp, "forward", on_long_texts(mlp.forward)),
    "act_fn": lambda adapted, mlp, patch: patch.setattr(mlp, "act_fn", torch.nn.GELU()),
    "the class's forward": lambda adapted, mlp, patch: patch.setattr(type(mlp), "forward", lambda self, states: states),
    "a function of the library": lambda adapted, mlp, patch: patch.setattr(modeling_llama, "rotate_half", torch.neg),
    "epsilon": lambda adapted, mlp, patch: patch.setattr(
        adapted.model.model.layers[0].input_layernorm, "variance_epsilon", 0.01
    ),
    "lora_alpha": lambda adapted, mlp, patch: adapted.model.model.layers[0].self_attn.v_proj.set_scale("default", 2),
    "set_adapter": lambda adapted, mlp, patch: adapted.set_adapter("other"),
    "disabled adapter": lambda adapted, mlp, patch: adapted.base_model.disable_adapter_layers(),
}


def reply(model, store):
    return LocalRespondent(model, Prompter(model, "raw")).replies([TEXT], SAMPLING, store)[0].text


def claim(folder, model, change=lambda facts: None):
    with open_run(folder) as run:
        facts = describe_model(model)
        change(facts)
        run.pin_entry("models", "m", facts)
        run.save_part({"model": "m"}, {})


def mark_stored_replies(folder):
    for path in folder.iterdir():
        path.write_text(json.dumps(json.loads(path.read_text()) | {"text": "stored"}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("edit", EDITS)
def test_an_edited_model_shares_no_states_replies_or_run_folder(edit, dtype, tmp_path, monkeypatch):
    adapted, model = two_adapters(dtype)
    store, before = ReplyStore(tmp_path / "replies"), pp.capture(model, [TEXT]).values
    claim(tmp_path / "run", model)
    reply(model, store)
    mark_stored_replies(store.folder)

    EDITS[edit](adapted, model.blocks[0].mlp, monkeypatch)
    after = pp.capture(model, [TEXT]).values
    assert np.array_equal(after, pp.capture(model, [TEXT], cache=False).values) and not np.array_equal(after, before)
    assert reply(model, store) != "stored"
    with pytest.raises(pp.PragmaprobeError, match="a different run"):
        claim(tmp_path / "run", model)

    monkeypatch.undo()
    monkeypatch.setenv("PRAGMAPROBE_CACHE", str(tmp_path / "cache"))
    fresh = two_adapters(dtype)[1]
    assert reply(fresh, store) == "stored"
    claim(tmp_path / "run", fresh)


STRENGTH = 0.0


class Steered(torch.nn.Module):
    """As in contrastive activation addition, it acts only past the prompt's start, where no short trial looks."""

    def __init__(self, inner, offset):
        super().__init__()
        self.inner, self.vector, self.on = inner, torch.ones(32, device=tiny.DEVICE), True
        self.extra = {"scales": [1.0]}
        self.shift = lambda states: self.extra["scales"][0] * states + offset + STRENGTH

    def forward(self, states):
        output = self.inner(states)
        if self.on:
            output[:, 9:] = self.shift(output[:, 9:] + self.vector)
        return output


@pytest.mark.parametrize("change", ["attribute", "switch", "list", "closure", "global"])
def test_what_a_users_code_reads_is_part_of_the_identity(change, tmp_path, monkeypatch):
    model, offset = tiny.model(), torch.zeros(32, device=tiny.DEVICE)
    steered = model.blocks[0].mlp = Steered(model.blocks[0].mlp, offset)
    before = pp.capture(model, [TEXT]).values
    for _ in range(2):
        claim(tmp_path, model)
    {
        "attribute": steered.vector.neg_,
        "switch": lambda: setattr(steered, "on", False),
        "list": lambda: steered.extra["scales"].insert(0, 2.0),
        "closure": lambda: offset.add_(1),
        "global": lambda: monkeypatch.setitem(globals(), "STRENGTH", 1.0),
    }[change]()
    assert not np.array_equal(pp.capture(model, [TEXT]).values, before)
    with pytest.raises(pp.PragmaprobeError, match="other code or settings"):
        claim(tmp_path, model)


def test_a_hook_on_every_module_stops_the_cache(cache_folder):
    with torch.nn.modules.module.register_module_forward_hook(lambda module, args, output: None):
        pp.capture(tiny.model(), [TEXT])
    assert not any(cache_folder.iterdir())


def test_a_model_with_a_hook_can_finish_a_run_and_cannot_resume_it(tmp_path):
    model = tiny.model()
    hook = model.blocks[0].register_forward_hook(lambda module, args, output: None)
    with open_run(tmp_path) as run:
        for _ in range(2):
            run.pin_entry("models", "m", describe_model(model))
            run.save_part({"model": "m"}, {})
    for _ in range(2):
        with pytest.raises(pp.PragmaprobeError, match="hooks"):
            claim(tmp_path, model)
        hook.remove()


@pytest.mark.parametrize("change", ["adds BOS", "new token", "end token", "template"])
def test_other_tokens_are_another_run(change, tmp_path):
    claim(tmp_path, tiny.model())
    options = {"adds BOS": {"wrap": "<s> $A"}, "template": {"template": tiny.TEMPLATE.replace("brief", "cold")}}
    words, network = tiny.tokenizer(**options.get(change, {})), tiny.network()
    if change == "new token":
        words.add_tokens(["irony"])
    if change == "end token":
        network.generation_config.eos_token_id = [1, 9]
    with pytest.raises(pp.PragmaprobeError, match=r"tokenizer|end tokens|template"):
        claim(tmp_path, pp.load_model(network, tokenizer=words))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_other_rounding_resumes_the_run(dtype, tmp_path):
    sdpa, eager = (
        pp.load_model(tiny.network("llama", each).to(dtype), tokenizer=tiny.tokenizer()) for each in (None, "eager")
    )
    assert not np.array_equal(*(pp.capture(model, [TEXT]).values for model in (sdpa, eager)))
    claim(tmp_path, sdpa)
    claim(tmp_path, eager)


def test_a_long_text_leaves_the_identity_of_a_model_that_rescales_its_positions(tmp_path):
    model = tiny.model("phi3 with longrope")
    fresh = weights_hash(model)
    claim(tmp_path, model)
    pp.capture(model, [TEXT * 3])
    claim(tmp_path, model)
    assert describe_model(model)["weights_hash"] == fresh


def test_an_older_run_resumes_and_keeps_its_replies_from_a_model_with_the_same_weights(tmp_path):
    model, edited = tiny.model(), tiny.model()
    edited.blocks[0].mlp.act_fn = torch.nn.Tanh()
    claim(tmp_path, model, lambda facts: facts.pop("identity"))
    ids = LocalRespondent(model, Prompter(model, "raw")).ids(TEXT)
    released_key = [[weights_hash(model), config_hash(model), model.dtype, [1]], *SAMPLING.key(ids)]
    ReplyStore(tmp_path / "replies").put(released_key, Reply("stored", False))
    with open_run(tmp_path) as run:
        run.pin_entry("models", "m", describe_model(model))
        assert reply(model, reply_store(run)) == "stored"
        run.pin_entry("models", "edited", describe_model(edited))
        assert reply(edited, reply_store(run)) != "stored"


def test_a_direction_belongs_to_the_adapter_that_was_on():
    adapted, model = two_adapters(torch.float32)
    origin = Origin.of(model)
    adapted.set_adapter("other")
    with pytest.raises(pp.PragmaprobeError, match="other weights or adapters"):
        origin.require(model, "direction", transfer=False)
