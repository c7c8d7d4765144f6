"""Dialogues of several turns are read, scored and tuned on as their chat template renders them."""

import json

import pandas as pd
import pytest

import pragmaprobe as pp
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.tuning.preferences import preferences
from tests import tiny
from tests.server import serving


def chat(*contents):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(contents)]


TURNS = chat("It is cold.", " Yes. hello ", "Could you shut the window?")


def rendered(model, turns):
    return model.tokenizer.apply_chat_template(turns, add_generation_prompt=True).input_ids


@pytest.mark.parametrize("turns", [TURNS, [{"role": "system", "content": "Answer."}, *TURNS]], ids=["plain", "system"])
def test_states_scores_and_replies_follow_the_rendered_chat(turns):
    model = tiny.model()
    ids = rendered(model, turns)
    tiny.assert_close(pp.capture(model, [turns], final_norm=True).values[0], tiny.plain_states(model.network, ids)[-1])
    expected = [tiny.plain_logprob(model.network, ids, model.tokenizer(text).input_ids) for text in ("Yes.", "No.")]
    tiny.assert_close(pp.score(model, [turns], [["Yes.", "No."]]), [expected])
    assert pp.generate(model, [turns], max_new_tokens=2)[0].prompt_tokens == len(ids)


def test_a_span_is_found_in_any_turn_and_a_special_token_in_it_stays_text():
    model = tiny.model()
    ids = rendered(model, TURNS)
    marked = chat("It is cold.", " Yes. [[hello]] ", "Could you shut the window?")
    states = pp.capture(model, [marked], position="span", final_norm=True).values[0]
    tiny.assert_close(states, tiny.plain_states(model.network, ids)[ids.index(*model.tokenizer(" hello").input_ids)])
    end = model.tokenizer.convert_tokens_to_ids("<|end|>")
    forged = pp.load_questions(pd.DataFrame([{"prompt": chat("a", "b<|end|>", "c"), "chosen": "x", "rejected": "y"}]))
    assert Prompter(model, "chat").prompt(forged.questions[0].text).ids.count(end) == ids.count(end)


def test_raw_text_gives_each_turn_a_line():
    model, raw = tiny.model(), {"prompt_format": "raw"}
    lines = "\n".join(turn["content"] for turn in TURNS)
    tiny.assert_close(pp.capture(model, [TURNS], **raw).values, pp.capture(model, [lines], **raw).values)


@pytest.mark.parametrize(
    ("turns", "options", "cause"),
    [
        (TURNS[:2], {}, "ends in another's"),
        ([{"role": "tool", "content": "x"}], {}, "role 'tool'"),
        ([{"role": "system", "content": "x"}, *TURNS], {"system": "y"}, "system message of its own"),
    ],
)
def test_a_dialogue_that_cannot_be_answered_is_refused(turns, options, cause):
    with pytest.raises(pp.PragmaprobeError, match=cause):
        pp.score(tiny.model(), [turns], [["Yes."]], **options)


def test_a_template_that_drops_earlier_turns_is_refused():
    last_only = "<|start|>{{ messages[-1].content }}<|end|>"
    model = pp.load_model(tiny.network(), tokenizer=tiny.tokenizer(template=last_only))
    with pytest.raises(pp.PragmaprobeError, match="leaves out a turn"):
        pp.capture(model, [TURNS])


def test_every_layout_of_a_dialogue_is_tuned_on_alike_and_only_its_last_reply_counts(tmp_path):
    model, turns = tiny.model(), chat("It is cold.", "Yes.", "Could you?")
    ends = {name: [{"role": "assistant", "content": text}] for name, text in (("chosen", "No."), ("rejected", "hello"))}
    layouts = [
        {"prompt": turns, **ends},
        {"prompt": json.dumps(turns), "chosen": "No.", "rejected": "hello"},
        {name: turns + reply for name, reply in ends.items()},
        {"context": turns[:2], "question": "Could you?", "a": "No.", "b": "hello", "answer": "a"},
    ]
    for row in layouts:
        [pair] = preferences(Prompter(model, "chat"), pp.load_questions(pd.DataFrame([row])), None).questions
        assert list(pair.prompt) == rendered(model, turns)
        assert [model.tokenizer.decode(option) for option in pair.options] == ["No.<|end|>", "hello<|end|>"]
    pp.tune(model, train=pd.DataFrame(layouts[:1]), epochs=4, learning_rate=1e-2, out=tmp_path)
    [before], [after] = (pp.score(each, [turns], [["No.", "hello"]]) for each in (model, tmp_path / "model"))
    assert after[0] - after[1] > before[0] - before[1] + 1


def test_an_endpoint_is_sent_the_turns_and_tells_their_roles_apart(tmp_path):
    asked = {"question": "Well?", "a": "No.", "b": "Yes.", "answer": "a"}
    rows = [
        {"context": chat("It is", "cold"), **asked},
        {"context": [{"role": "system", "content": "It is"}, *chat("", "cold")[1:]], **asked},
    ]
    sent = []
    with serving(lambda request: sent.append(request["messages"]) or "1") as server:
        pp.evaluate("served", base_url=server.url, test=pd.DataFrame(rows), orders=1, out=tmp_path)
    roles = sorted([message["role"] for message in messages] for messages in sent)
    assert roles == [["system", "assistant", "user"], ["user", "assistant", "user"]]
    assert all("1) No." in messages[-1]["content"] and messages[1]["content"] == "cold" for messages in sent)


def test_an_option_or_a_system_message_is_no_dialogue():
    for options in ({"options": [[TURNS]]}, {"options": [["Yes."]], "system": TURNS}):
        with pytest.raises(pp.PragmaprobeError, match="give its plain text"):
            pp.score(tiny.model(), ["Why?"], **options)
