import numpy as np
import pytest
import torch
from scipy import stats

import pragmaprobe as pp
from pragmaprobe.models.generation import local
from pragmaprobe.models.generation.decoding import Chooser
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import ReplyStore, Sampling
from pragmaprobe.models.prompts import Prompter
from tests import tiny

THEORY = "He means that the soup is cold. What does the speaker mean? " * 2
TEXTS = ["It is cold in here.", "Yes", "It is cold in here. Could you shut the window?", "hello there", "Yes"]


def plain_reply(model, ids, **settings):
    inputs = torch.tensor([ids], device=model.device)
    row = model.network.generate(inputs, attention_mask=torch.ones_like(inputs), do_sample=False, **settings)[0]
    return model.tokenizer.decode(row[1 if model.anatomy.encoder_decoder else len(ids) :], skip_special_tokens=True)


def texts_of(replies):
    return [reply.text for reply in replies]


@pytest.mark.parametrize("family", [*tiny.FAMILIES, "t5", "starcoder2", "phi3 with longrope"])
@pytest.mark.parametrize("prefix", ["", THEORY])
def test_greedy_replies_equal_those_of_generate(family, prefix):
    model, texts = tiny.model(family), [prefix + text for text in TEXTS]
    settings = {"max_new_tokens": 12, "repetition_penalty": 1.3 if prefix else 1.0}
    expected = [plain_reply(model, model.tokenizer(text).input_ids, **settings) for text in texts]
    assert texts_of(pp.generate(model, texts, prompt_format="raw", **settings)) == expected


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_a_reply_ends_at_an_end_token_and_the_others_go_on(family):
    model = tiny.model(family)
    ends = model.network.generation_config.eos_token_id = list(range(1, 40))
    replies = pp.generate(model, [*TEXTS, *tiny.CORPUS], prompt_format="raw", max_new_tokens=12)
    for text, reply in zip([*TEXTS, *tiny.CORPUS], replies, strict=True):
        ids = torch.tensor([model.tokenizer(text).input_ids], device=model.device)
        row = model.network.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=12)[0, ids.shape[1] :]
        words = [token for token in row.tolist() if token not in ends]
        assert (reply.tokens, reply.cut_off, reply.prompt_tokens) == (len(words), len(words) == 12, ids.shape[1])
        assert reply.text == model.tokenizer.decode(words)
    assert len({reply.tokens for reply in replies}) > 1


def test_a_reply_is_cut_off_at_the_end_of_the_context():
    (reply,) = pp.generate(tiny.model("gpt2", n_positions=24), [TEXTS[0]], prompt_format="raw", max_new_tokens=99)
    assert reply.cut_off and reply.prompt_tokens + reply.tokens == 25


@pytest.mark.parametrize("family", ["llama", "bloom"])
def test_the_checkpoints_own_sampling_defaults_are_not_used_and_are_left_alone(family):
    model = tiny.model(family)
    expected = texts_of(pp.generate(model, TEXTS, max_new_tokens=12))
    model.network.generation_config.update(do_sample=True, top_k=3, repetition_penalty=0.2, no_repeat_ngram_size=1)
    assert texts_of(pp.generate(model, TEXTS, max_new_tokens=12)) == expected
    assert model.network.generation_config.top_k == 3


@pytest.mark.parametrize("family", ["llama", "gemma3", "bloom", "t5"])
def test_a_sampled_reply_depends_on_its_seed_and_not_on_its_batch(family):
    model, settings = tiny.model(family), {"max_new_tokens": 12, "temperature": 2.0, "repetition_penalty": 1.2}
    together = texts_of(pp.generate(model, TEXTS, **settings))
    assert together == [pp.generate(model, [text], **settings)[0].text for text in TEXTS]
    assert together != texts_of(pp.generate(model, TEXTS, **settings, seed=1))


def test_samples_follow_the_models_distribution_at_the_temperature():
    logits = torch.tensor([2.0, 1.0, 0.0, -1.0], device=tiny.DEVICE).expand(4000, 4)
    choose = Chooser(tiny.model(), [(row,) for row in range(4000)], Sampling(temperature=0.8))
    counts = np.bincount(choose(logits, logits.long(), range(4000)).cpu())
    assert stats.chisquare(counts, 4000 * (logits[0].double() / 0.8).softmax(0).cpu()).pvalue > 0.01


@pytest.mark.usefixtures("watched_by_hooks")
def test_the_shared_prefix_runs_once_across_batches(monkeypatch):
    monkeypatch.setattr(local, "CPU_ROWS", 2)
    monkeypatch.setattr(local, "GPU_ROWS", 2)
    model, fed = tiny.model(), []
    texts = [THEORY + text for text in TEXTS]
    pp.generate(model, texts[:1], max_new_tokens=1)
    model.network.get_input_embeddings().register_forward_hook(lambda _, ids, out: fed.append(ids[0].numel()))
    pp.generate(model, texts, max_new_tokens=1, prompt_format="raw")
    own = sum(len(model.tokenizer(" " + text).input_ids) for text in set(TEXTS))
    assert sum(fed) <= len(model.tokenizer(THEORY).input_ids) + own


def test_a_resumed_job_runs_only_the_batches_that_are_left(monkeypatch, tmp_path):
    monkeypatch.setattr(local, "CPU_ROWS", 2)
    monkeypatch.setattr(local, "GPU_ROWS", 2)
    model, sampling, batches = tiny.model(), Sampling(8, temperature=1.0), []
    speaker, real = LocalRespondent(model, Prompter(model, "chat")), local.decode_shared
    unbroken = speaker.replies(TEXTS, sampling, ReplyStore())

    def dying(model, prompts, *rest):
        batches.append(prompts)
        if len(batches) == 2:
            raise KeyboardInterrupt
        return real(model, prompts, *rest)

    monkeypatch.setattr(local, "decode_shared", dying)
    with pytest.raises(KeyboardInterrupt):
        speaker.replies(TEXTS, sampling, ReplyStore(tmp_path))
    assert speaker.replies(TEXTS, sampling, ReplyStore(tmp_path)) == unbroken
    assert len(batches) == 3 and batches[1] == batches[2]
    other = tiny.model(initializer_range=0.3)
    assert LocalRespondent(other, speaker.prompter).replies(TEXTS, sampling, ReplyStore(tmp_path)) != unbroken
