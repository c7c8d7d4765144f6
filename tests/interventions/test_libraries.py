"""Against TransformerLens and nnsight, and through them."""

import copy

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model

import pragmaprobe as pp
from tests import mechanism, tiny
from tests.extras import needs_interp

TEXTS = ["Yes.", "It is cold in here. Could you shut the window?"]
OPTIONS = [["yes hello", "the soup is cold"]] * 2


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("pairs") / "pairs.csv"
    mechanism.pairs(12).to_csv(path, index=False)
    return path


def bridge_of(model):
    from transformer_lens import TransformerBridge

    network = copy.deepcopy(model.network)
    network.config.architectures = [type(network).__name__]
    return TransformerBridge.boot_transformers("tiny", hf_model=network, tokenizer=tiny.tokenizer())


def traced(model):
    import nnsight

    return nnsight.TransformersModel(copy.deepcopy(model.network), tokenizer=tiny.tokenizer(), task="text-generation")


def as_chat(model, text):
    turn = [{"role": "user", "content": text}]
    return model.tokenizer.apply_chat_template(turn, add_generation_prompt=True).input_ids


@torch.no_grad()
def logprob(bridge, prompt, answer, hooks=()):
    logits = bridge.run_with_hooks(torch.tensor([prompt + answer], device=tiny.DEVICE), fwd_hooks=list(hooks))
    return logits[0, len(prompt) - 1 : -1].log_softmax(-1)[range(len(answer)), answer].sum().item()


@needs_interp
def test_patching_equals_the_same_experiment_in_transformer_lens(path, tmp_path):
    model = tiny.model()
    options = {"method": "patch", "layers": "1-3", "least_gap": 1e-3, "patch_into": ["literal", "implied"]}
    tables = pp.intervene(model, test=path, train="scenarios", limit=24, shuffles=2, out=tmp_path, **options).tables
    apart = set(tables["pairs"].query("separation >= 1e-3")["group"])
    questions = [question for question in pp.load_questions(path).questions if question.group in apart]
    bridge, readings = bridge_of(model), [model.tokenizer(text).input_ids for text in ("K.", "J.")]

    def margin(prompt, hooks=()):
        return logprob(bridge, prompt, readings[1], hooks) - logprob(bridge, prompt, readings[0], hooks)

    def places(question, span, token):
        """Found from the text before each part, and not from the tokenizer's offsets."""
        before = len(as_chat(model, "?")) - len(model.tokenizer("?<|end|>\n<|start|>assistant\n").input_ids)
        context, opened, closed = (
            before + len(model.tokenizer(question.context + text).input_ids)
            for text in ("", ' "', f' "{question.utterance}')
        )
        spans = {"context": [context - 1], "utterance": range(opened, closed), "token": [closed + token]}
        return list(spans.get(span, [len(as_chat(model, question.text)) - 1]))

    rows = tables["patching"].query("direction == 'whole' and span != 'reply' and token > -3")
    assert len(rows) == 2 * 3 * 5 and len(apart) > 2 and rows["recovered"].abs().max() > 0.1
    for row in rows.itertuples():
        moved, whole = 0, 0
        for pair in zip(questions[::2], questions[1::2], strict=True):
            own, other = pair if row.into == "literal" else pair[::-1]
            prompt, donor, name = (
                as_chat(model, own.text),
                as_chat(model, other.text),
                f"blocks.{row.layer - 1}.hook_out",
            )
            states = bridge.run_with_cache(torch.tensor([donor], device=tiny.DEVICE), names_filter=name)[1][name]

            def put(hidden, hook, own=own, other=other, states=states, row=row):
                hidden[0, places(own, row.span, row.token)] = states[0, places(other, row.span, row.token)]
                return hidden

            moved, whole = (
                moved + margin(prompt, [(name, put)]) - margin(prompt),
                whole + margin(donor) - margin(prompt),
            )
        assert row.recovered == pytest.approx(moved / whole, abs=1e-4)


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma2", "gpt_neox", "opt"])
@needs_interp
def test_the_heads_add_up_to_what_attention_writes_and_ablation_equals_transformer_lenss(family, path):
    model = tiny.model(family)
    weights = copy.deepcopy(model.network.state_dict())
    direction, bridge = pp.fit_direction(model, path), bridge_of(model)
    attribution = pp.attribute_heads(model, direction, path, layer=2)
    written = []
    for question in pp.load_questions(path).questions:
        cache = bridge.run_with_cache(torch.tensor([as_chat(model, question.text)], device=tiny.DEVICE))[1]
        written.append(
            [
                cache[f"blocks.{block}.hook_attn_out"][0, -1].detach().cpu().numpy() @ direction.vectors[2]
                for block in (0, 1)
            ]
        )
    tiny.assert_close(attribution.contributions.sum(1), np.mean(written[1::2], 0) - np.mean(written[::2], 0))
    torch.testing.assert_close(model.network.state_dict(), weights, rtol=0, atol=0)

    prompt = as_chat(model, TEXTS[1])

    def hold(outputs, hook):
        outputs[0, len(prompt) - 1 :, 3] = attribution.means[1, 3]
        return outputs

    with pp.ablate(model, attribution, [(2, 3)]):
        [[found]] = pp.score(model, TEXTS[1:], [["yes hello"]])
    answer = model.tokenizer("yes hello").input_ids
    tiny.assert_close(found, logprob(bridge, prompt, answer, [("blocks.1.attn.hook_z", hold)]))
    assert abs(found - logprob(bridge, prompt, answer)) > 1e-3


@needs_interp
def test_heads_refuse_an_adapter_that_is_not_merged(path):
    adapted = get_peft_model(tiny.network(), LoraConfig(target_modules=["o_proj"], init_lora_weights=False))
    model = pp.load_model(adapted, tokenizer=tiny.tokenizer())
    with pytest.raises(pp.PragmaprobeError, match="plain, unedited weights"):
        pp.attribute_heads(model, pp.fit_direction(model, path), path, layer=2)


@needs_interp
def test_capture_takes_a_transformer_lens_model_with_its_hooks():
    model = tiny.model()
    bridge, plain = bridge_of(model), pp.capture(model, TEXTS).values
    tiny.assert_close(pp.capture(bridge, TEXTS).values, plain)
    with bridge.hooks([("blocks.1.hook_resid_post", lambda states, hook: states + 1)]):
        tiny.assert_close(pp.capture(bridge, TEXTS).values[:, 2], plain[:, 2] + 1)


@pytest.mark.parametrize("remote", [False, "local"], ids=["here", "serialised as for a server"])
@pytest.mark.parametrize("family", ["llama", "gpt2"])
@needs_interp
def test_capture_and_steering_on_an_nnsight_model_equal_ours(family, remote, path):
    model = tiny.model(family)
    other = pp.load_model(traced(model), remote=remote)
    for options in ({}, {"position": "mean", "final_norm": True, "layers": [3, 0]}):
        tiny.assert_close(pp.capture(other, TEXTS, **options).values, pp.capture(model, TEXTS, **options).values)
    results = []
    for each in (model, other):
        with pp.steer(each, pp.fit_direction(each, path), layer=2, strength=2):
            results.append((pp.capture(each, TEXTS).values, pp.score(each, TEXTS, OPTIONS)))
    for ours, theirs in zip(*results, strict=True):
        tiny.assert_close(theirs, ours, 1e-3)
    assert not np.allclose(results[1][1], pp.score(other, TEXTS, OPTIONS), atol=1e-2)


@needs_interp
def test_remote_execution_is_asked_of_nnsight_and_needs_no_weights(tmp_path, monkeypatch):
    import nnsight

    weightless = nnsight.TransformersModel(tiny.save(tmp_path), tokenizer=tiny.tokenizer(), task="text-generation")
    asked = []

    def backend(self, remote, *options):
        asked.append(remote)
        raise ConnectionError

    monkeypatch.setattr(type(weightless), "_remote_backend", backend)
    model = pp.load_model(weightless, remote=True)
    with pytest.raises(ConnectionError):
        pp.capture(model, TEXTS)
    assert asked == [True] and not weightless.dispatched
    with pytest.raises(pp.PragmaprobeError, match="does not run remotely"):
        pp.generate(model, TEXTS)
    with pytest.raises(pp.PragmaprobeError, match="needs an nnsight model"):
        pp.load_model(tiny.model(), remote=True)
    assert pp.capture(weightless, TEXTS).values.shape == (2, 4, 32)
