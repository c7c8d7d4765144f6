"""Models that think, under the real chat templates that TRL ships."""

import re
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import pragmaprobe as pp
from pragmaprobe.data.questions import Listing, Question, QuestionSet
from pragmaprobe.evaluation.answering import first_line, read_replies, scoring_request
from pragmaprobe.evaluation.choice_parser import parse_choice
from pragmaprobe.evaluation.free_answers import answer_table
from pragmaprobe.models.generation import local
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import Reply, ReplyStore, Sampling
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.question_prompts import answer_branches
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.tuning.preferences import preferences
from tests import tiny

TEMPLATES = Path(find_spec("trl").origin).parent / "chat_templates"
QUESTION = Question("q", "Why?", ("Yes.", "No."), 1)
LISTING = Listing.rotated(QUESTION, 0)
USER = [{"role": "user", "content": "Why?"}]
SWITCHED = (
    "{{ messages[0].content }} A:{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n"
    "{% endif %}{% if messages[1] %}{{ messages[1].content }}</s>{% endif %}"
)
"""Like SmolLM3's, it writes an empty thought only when thinking is off."""


@pytest.fixture(scope="module")
def network():
    return tiny.network(vocab_size=tiny.VOCABULARY + 20, max_position_embeddings=2048)


def model_with(network, name, special=()):
    tokenizer = tiny.tokenizer(template=name if "{" in name else (TEMPLATES / f"{name}.jinja").read_text())
    tokenizer.add_tokens(list(special), special_tokens=True)
    return pp.load_model(network, tokenizer=tokenizer)


def generation_prompt(model, **options):
    """From the user's text on: some templates print the date before it."""
    text = model.tokenizer.apply_chat_template(USER, add_generation_prompt=True, tokenize=False, **options)
    return text.partition("Why?")[2]


@pytest.mark.parametrize(
    ("name", "options", "start"),
    [
        ("deepseek_r1_distill", {}, "<think>\n\n</think>\n\n"),
        ("deepseek_r1_distill_v2", {}, "><think>\n\n</think>\n\n"),
        ("olmo3_think", {}, "assistant\n<think>\n</think>\n\n"),
        ("qwen3", {}, "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3", {"enable_thinking": False}, "assistant\n<think>\n\n</think>\n\n"),
        ("qwen3_5_think", {}, "assistant\n<think>\n\n</think>\n\n"),
        ("nemotron_3_nano", {}, "assistant\n<think>\n\n</think>\n"),
        ("glm4_7", {}, "<|assistant|><think></think>"),
        ("gptoss", {}, "<|start|>assistant<|channel|>final<|message|>"),
        ("gemma4", {"enable_thinking": True}, "model\n<|channel>thought\n<channel|>"),
        ("mistral_medium_3_5", {"reasoning_effort": "high"}, "[/INST][THINK][/THINK]"),
        (SWITCHED, {}, " A:<think>\n\n</think>\n"),
    ],
)
def test_options_are_scored_and_trained_where_the_final_reply_begins(network, name, options, start):
    model = model_with(network, name)
    prompter, decode = Prompter(model, "chat", None, options), model.tokenizer.decode
    published = Listing(QUESTION, 0, (0, 1), published="Why? ")
    symbols = scoring_request("symbol", prompter, [LISTING, published]).branches
    [texts], [trained] = (
        scoring_request("sum", prompter, [LISTING]).branches,
        preferences(prompter, one_set(), 2048).questions,
    )
    assert all(decode(each.prompt).endswith(start) for each in (*symbols, texts, trained))
    assert [decode(each.options[0]) for each in (*symbols, texts)] == ["1", "1", "Yes."]
    assert pp.score(model, ["Why?"], [["Yes."]], template_options=options, cache=False)[0][0] == pytest.approx(
        tiny.plain_logprob(network, texts.prompt, texts.options[0]), abs=1e-3
    )
    # It is left to think when it writes, and when its states are read.
    assert decode(prompter.before_reply("Why?")).endswith(generation_prompt(model, **options))


def one_set():
    return QuestionSet("set", (QUESTION,))


@pytest.mark.parametrize(
    "name",
    ["llama3_1", "qwen2_5", "deepseekv3_v3", "gemma4", "lfm2_2_5", "mistral", "mistral_medium_3_5", "olmo3_instruct"],
)
def test_a_model_that_does_not_think_gets_the_generation_prompt_and_no_more(network, name, capsys):
    model = model_with(network, name)
    prompter = Prompter(model, "chat")
    for branches in (prompter.branches("Why?", ["Yes.", "No."]), prompter.first_step("Why?", ["1", "2"])):
        assert model.tokenizer.decode(branches.prompt).partition("Why?")[2] == generation_prompt(model)
    assert not capsys.readouterr().err


@pytest.mark.parametrize("name", ["deepseek_r1_distill", "qwen3"])
def test_an_answer_that_brings_its_own_thought_gets_no_second(network, name):
    model = model_with(network, name)
    branches = answer_branches(Prompter(model, "chat"), "Why?", ["<think>\nHm.\n</think>\n\nYes.", "No."])
    endings = [model.tokenizer.decode(branches.prompt + option).partition("<think>")[2] for option in branches.options]
    assert endings == ["\nHm.\n</think>\n\nYes.", "\n\n</think>\n\nNo."]


def test_thinking_by_default_is_announced_once(capsys):
    model = model_with(tiny.network(), SWITCHED)
    pp.score(model, ["Why?"], [["Yes."]], template_options={"enable_thinking": False})
    assert not capsys.readouterr().err
    for _ in range(2):
        pp.score(model, ["Why?"], [["Yes."]])
    assert capsys.readouterr().err.count("--template-option enable_thinking=false") == 1


@pytest.mark.parametrize(
    ("name", "written"),
    [
        (
            "gptoss",
            "<|channel|>analysis<|message|>The answer is 1.<|end|><|start|>assistant<|channel|>final<|message|>2",
        ),
        ("gemma4", "<|channel>thought\nThe answer is 1.\n<channel|>2"),
        ("mistral_medium_3_5", "[THINK]The answer is 1.[/THINK]2"),
        ("inkling", "<|content_thinking|>The answer is 1.<|end_message|><|message_model|><|content_text|>2"),
        ("deepseek_r1_distill", "The answer is 1.\n</think>2"),
    ],
)
def test_only_the_final_reply_is_parsed_and_judged(network, monkeypatch, name, written):
    model = model_with(network, name, dict.fromkeys(re.findall(r"<[^<>]+>|\[/?THINK\]", written)))
    whole, stop = model.tokenizer(written).input_ids, model.tokenizer.eos_token_id

    def reply_of(tokens):
        def decode(model, prompts, limits, sampling, stops, prefix_cache):
            return [tuple(tokens[: next((at + 1 for at, token in enumerate(tokens) if token in stops), None)])]

        monkeypatch.setattr(local, "decode_shared", decode)
        return LocalRespondent(model, Prompter(model, "chat")).replies(["Why?"], Sampling(), ReplyStore())

    finished, cut = reply_of([*whole, stop]), reply_of(whole[:-2])
    assert read_replies([LISTING] * 2, finished + cut)["answers"]["choice"].fillna(0).tolist() == [2, 0]
    assert answer_table([QUESTION] * 2, finished + cut)["free_answers"]["answer"].tolist() == ["2", ""]


def test_channels_that_lost_their_special_tokens_are_still_told_apart():
    assert parse_choice("analysisThe answer is 1, or is it?assistantfinal2", QUESTION.options) == 1
    assert after_thinking("analysisThe answer is 1.") == ""
    assert all(after_thinking(text) == text for text in ("analysis of the text gives 1", "finally, 2", "I think 2"))


def test_the_first_line_of_raw_text_is_that_after_the_thought():
    reply = Reply("<think>\n1\n</think>\n2\nNext question", cut_off=True)
    assert read_replies([LISTING], [reply], first_line)["answers"]["choice"].tolist() == [2]


def test_a_patch_meets_the_same_tokens_though_a_thought_follows_them(network):
    model, options = model_with(network, "qwen3"), [["Yes.", "No."]]
    with pp.patch(model, "It is [[cold]] here.", layer=0, position="span"):
        patched = pp.score(model, ["It is soup here."], options)
    assert len(model.tokenizer(" cold").input_ids) == len(model.tokenizer(" soup").input_ids)
    np.testing.assert_allclose(patched, pp.score(model, ["It is cold here."], options), atol=1e-4)
