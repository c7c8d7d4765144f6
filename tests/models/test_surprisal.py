"""Surprisal, against its definition on plain forward passes."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import pragmaprobe as pp
from pragmaprobe.models import surprisal
from pragmaprobe.models.prompts import Prompter
from tests import tiny

TEXTS = ["It is cold in here.", "It is cold, she means.\nCould you shut the window?", "hello"]


@torch.no_grad()
def next_token(model, ids):
    return model.network(torch.tensor([ids], device=model.device)).logits[0, -1].double().softmax(-1).cpu().numpy()


def by_definition(model, prefix, word, mark):
    """-log2 of p(word, then a space | prefix, then a space), of p(word | prefix), and the entropy before it."""
    before, whole = (model.tokenizer(text).input_ids for text in (prefix, prefix + word))
    spaces = [index for token, index in model.tokenizer.get_vocab().items() if token.startswith(mark)]
    plain = -sum(math.log2(next_token(model, whole[:at])[whole[at]]) for at in range(len(before), len(whole)))
    first, last = next_token(model, before), next_token(model, whole)
    return plain, plain - math.log2(last[spaces].sum() / first[spaces].sum()), -np.sum(first * np.log2(first))


def sentencepiece():
    pieces = Tokenizer(models.BPE(unk_token="<unk>"))
    pieces.pre_tokenizer, pieces.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=70, special_tokens=["<s>", "</s>", "<unk>"], show_progress=False)
    pieces.train_from_iterator(tiny.CORPUS, trainer)
    pieces.post_processor = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 0)])
    return transformers.PreTrainedTokenizerFast(tokenizer_object=pieces, bos_token="<s>", unk_token="<unk>")


@pytest.mark.parametrize("family", ["llama", "gpt2", "bloom"])
@pytest.mark.parametrize(("tokenizer", "mark"), [(tiny.tokenizer, "Ġ"), (sentencepiece, "▁")], ids=["bpe", "pieces"])
def test_each_words_values_are_those_of_the_definitions(family, tokenizer, mark):
    model = pp.load_model(tiny.network(family), tokenizer=tokenizer())
    words = pp.surprisal(model, ["It is cold, yes.", "It is cold in the windowsalt"]).query("text == 1")
    spelled = words["word"].tolist()
    assert spelled == ["It", "is", "cold", "in", "the", "windowsalt"] and words["tokens"].iloc[-1] > 1
    expected = [by_definition(model, " ".join(spelled[:at]), f" {spelled[at]}", mark) for at in range(1, 6)]
    tiny.assert_close(words[["surprisal", "surprisal_corrected", "entropy"]][1:], expected)
    assert words["surprisal"].notna().iloc[0] == (mark == "▁")


def test_a_first_word_has_no_value_until_it_has_a_start_and_then_the_words_add_up():
    model = tiny.model()
    plain = pp.surprisal(model, ["Windowsalt is cold"])
    assert plain["tokens"][0] > 1 and plain.loc[0, ["surprisal", "surprisal_corrected", "entropy"]].isna().all()
    words = pp.surprisal(model, TEXTS, bos=True)
    whole = [-tiny.plain_logprob(model.network, [0], model.tokenizer(text).input_ids) / math.log(2) for text in TEXTS]
    tiny.assert_close(words.groupby("text")["surprisal"].sum(), whole)
    adding = pp.load_model(model.network, tokenizer=tiny.tokenizer(wrap="<s> $A </s>"))
    for bos in (False, True):
        pd.testing.assert_frame_equal(pp.surprisal(adding, TEXTS, bos=bos), words, atol=1e-4)


def test_texts_come_back_in_order_however_they_are_cut_into_runs(monkeypatch):
    model = tiny.model()
    whole = pp.surprisal(model, TEXTS * 2)
    monkeypatch.setattr(surprisal, "TEXTS_AT_ONCE", 2)
    pd.testing.assert_frame_equal(pp.surprisal(model, TEXTS * 2), whole, atol=1e-4)


def test_without_spaces_a_word_is_whole_letters_and_needs_no_correction():
    words = pp.surprisal(tiny.model(), ["好冷。是吗"], bos=True)
    assert words["word"].tolist() == ["好", "冷。", "是", "吗"] and words["tokens"].tolist() == [3, 6, 3, 3]
    assert words["surprisal"].equals(words["surprisal_corrected"])


def test_in_a_chat_only_the_turns_words_are_scored():
    model, turns = (
        tiny.model(),
        [{"role": "user", "content": "Could you"}, {"role": "assistant", "content": "Yes. No."}],
    )
    words = pp.surprisal(model, [turns], prompt_format="chat")
    assert words["word"].tolist() == ["Could", "you", "Yes.", "No."]
    [[reply]] = pp.score(model, ["Could you"], [["Yes. No."]])
    tiny.assert_close(words["surprisal"][2:].sum(), -reply / math.log(2))


@pytest.mark.parametrize("family", ["bert", "roberta"])
def test_a_masked_model_hides_each_token_with_the_rest_of_its_word(family):
    model = tiny.masked(family)
    words = pp.surprisal(model, ["It is windowsalt here", "No."])
    assert not words.filter(like="surprisal").size
    ids, before, after = (
        model.tokenizer(text).input_ids for text in ("It is windowsalt here", "It is", "It is windowsalt")
    )
    total, start, stop = 0, len(before) - 1, len(after) - 1
    for place in range(start, stop):
        hidden = [model.tokenizer.mask_token_id if place <= at < stop else token for at, token in enumerate(ids)]
        logits = model.network(torch.tensor([hidden], device=model.device)).logits[0, place]
        total += logits.log_softmax(-1)[ids[place]].item() / math.log(2)
    assert stop - start > 1
    tiny.assert_close(words["pseudo_log_likelihood"][2], total)


def test_a_masked_word_sees_the_punctuation_after_it():
    model = tiny.masked()
    [passages] = surprisal.tokenized(Prompter(model, "raw"), ["It is cold?"], bos=False)
    ids = model.tokenizer("It is cold?").input_ids
    logits = model.network(torch.tensor([[*ids[:-3], model.tokenizer.mask_token_id, *ids[-2:]]], device=model.device))
    expected = logits.logits[0, -3].log_softmax(-1)[ids[-3]].item() / math.log(2)
    tiny.assert_close(passages.scores(model)["pseudo_log_likelihood"][-2], expected)


def test_what_has_no_surprisal_is_refused():
    with pytest.raises(pp.PragmaprobeError, match="encoder-decoder"):
        pp.surprisal(tiny.model("t5"), TEXTS)
    with pytest.raises(pp.PragmaprobeError, match="takes at most 256"):
        pp.surprisal(tiny.model(), ["cold " * 300])


def test_gpt2_gives_the_published_surprisals_and_their_correlation_with_people(published, tmp_path):
    theirs = pd.read_csv(published / "scalar/published_gpt2.csv")
    model = pp.load_model("openai-community/gpt2", **tiny.EXACT)
    words = pp.surprisal(model, theirs["prefix"] + " " + theirs["word"])
    assert np.abs(words.groupby("text")["surprisal"].last() - theirs["bits"]).max() < 0.01
    tables = pp.surprisal_study(model, stimuli="scalar:rx22", data_dir=published, out=tmp_path).tables
    assert np.abs(np.sort(tables["regions"]["surprisal"]) - np.sort(theirs.query("set == 'rx22'")["bits"])).max() < 0.01
    assert round(tables["correlations"]["pearson"][0], 2) == -0.36
    assert "word" not in tables["words"] and "words" not in tables["regions"]
