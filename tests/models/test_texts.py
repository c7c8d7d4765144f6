"""Inputs that are no texts, and texts that a tokenizer loses or adds to."""

import numpy as np
import pandas as pd
import pytest
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers

import pragmaprobe as pp
from pragmaprobe.data.questions import Listing, Question
from pragmaprobe.evaluation.answering import RULES, scoring_request
from pragmaprobe.experiments.stimuli.subjects import notes_of, subject
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.reports.sources import token_notes
from tests import tiny

RAW = {"prompt_format": "raw"}
CALLS = {
    "capture": pp.capture,
    "generate": lambda model, texts: pp.generate(model, texts, max_new_tokens=1),
    "score": lambda model, texts: pp.score(model, texts, [["Yes."]] * 2),
    "lens": lambda model, texts: pp.lens(model, texts, [["Yes."]] * 2),
    "options": lambda model, texts: pp.score(model, ["Why?"], [texts]),
}


@pytest.fixture(scope="module")
def model():
    return tiny.model()


@pytest.fixture
def english():
    vocabulary = ["<s>", "</s>", "<unk>", "yes", "no", "why", "1", "2", "Answer", ":"]
    words = Tokenizer(models.WordLevel({word: index for index, word in enumerate(vocabulary)}, unk_token="<unk>"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, unk_token="<unk>", eos_token="</s>")
    return pp.load_model(tiny.network(), tokenizer=tokenizer)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_an_item_that_is_no_text_is_named(model, call):
    turn = {"role": "user", "content": "No."}
    faults = [
        (turn, "chat messages"),
        ([turn, "No."], "a role and a content|chat messages"),
        (3, "int 3"),
        ("", "empty"),
        ("\ud83d", "half"),
    ]
    for second, cause in [*faults, (None, "missing"), (np.nan, "missing"), (pd.NA, "missing")]:
        with pytest.raises(pp.PragmaprobeError, match=rf"\[1\] .*({cause})"):
            call(model, ["Yes.", second])
    for whole in ("Yes.", None, pd.DataFrame({"text": ["Yes."], "other": ["No."]}), {"a": "Yes.", "b": "No."}):
        with pytest.raises(pp.PragmaprobeError, match="must be a list"):
            call(model, whole)


def test_columns_and_arrays_give_what_lists_do(model):
    prompts, options = ["Why?", "It is"], [["Yes.", "No."], ["cold", " "]]
    assert pp.score(model, pd.Series(prompts, [7, 3]), np.array(options)) == pp.score(model, prompts, options)


def test_the_interventions_name_what_they_cannot_take(model):
    with pytest.raises(pp.PragmaprobeError, match="donor is missing"):
        pp.patch(model, np.nan, layer=1)
    with pytest.raises(pp.PragmaprobeError, match="from the type list; pass a pandas DataFrame"):
        pp.fit_direction(model, ["Yes.", "No."])


def test_options_or_texts_that_become_the_same_are_refused(english):
    listing = Listing.rotated(Question("q", "why", ("是", "否"), 0), 0)
    for rule in RULES:
        with pytest.raises(pp.PragmaprobeError, match=r"options '.?是' and '.?否' are the same.*<unk>"):
            scoring_request(rule, Prompter(english, "raw"), [listing])
    with pytest.raises(pp.PragmaprobeError, match=r"texts 'why 是' and 'why 否' are the same.*<unk>"):
        pp.capture(english, ["yes", "why 是", "why 否"], **RAW)


def test_other_unknown_characters_are_counted(english, capsys):
    pp.capture(english, ["yes", "yes", "why 是"], **RAW)
    pp.score(english, ["why", "no"], [[" yes", " 是"], [" yes"]], **RAW)
    pp.generate(english, ["是", "no", "yes", "是 no"], max_new_tokens=1, **RAW)
    said = capsys.readouterr().err
    assert all(f"{count} hold characters" in said for count in ("1 of 3 texts", "1 of 2 questions", "2 of 4 prompts"))
    listings = [Listing.rotated(Question(text, text, ("yes", "no"), 0), 0) for text in ("why", "是")]
    answers = scoring_request("sum", Prompter(english, "raw"), listings).count([[-1, -2]] * 2)["answers"]
    assert answers["unknown"].tolist() == [0, 1]


def test_an_end_token_that_is_read_in_place_of_the_last_word_is_named(model, capsys):
    ending, stimuli = (
        pp.load_model(model.network, tokenizer=tiny.tokenizer(wrap="$A </s>")),
        pp.load_stimuli("speech_acts"),
    )
    pp.capture(ending, ["Yes."], position="mean", **RAW)
    assert not capsys.readouterr().err
    pp.capture(ending, ["Yes."], **RAW)
    assert "ends raw text with </s>" in capsys.readouterr().err
    subjects = [subject("plain", model, stimuli, ["raw"]), subject("ending", ending, stimuli, ["raw"])]
    assert token_notes(notes_of(subjects)) == [
        "plain: In the raw format, the state is read at each text's last token.",
        "ending: In the raw format, the state is read at '</s>', which the tokenizer puts after every text.",
    ]


def test_a_patch_passes_over_an_end_token_as_scoring_does(model):
    ending = pp.load_model(model.network, tokenizer=tiny.tokenizer(wrap="$A </s>"))
    with pp.patch(ending, "It is cold", layer=0, **RAW):
        patched = pp.score(ending, ["It is soup"], [[" in here."]], **RAW)
    tiny.assert_close(patched, pp.score(model, ["It is cold"], [[" in here."]], **RAW))
