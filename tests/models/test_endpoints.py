import threading
import traceback
from dataclasses import replace

import pytest

import pragmaprobe as pp
from pragmaprobe.models.generation.endpoints import Endpoint
from pragmaprobe.models.generation.replies import Reply, ReplyStore, Sampling
from pragmaprobe.models.thoughts import after_thinking
from tests.server import DROP, VLLM_TOO_LONG, completion, fault, prompt_of, serving

KEY = "made-up-key-0123456789"
TEXTS = [f"text {number}" for number in range(12)]
SAMPLED = Sampling(20, temperature=0.8, repetition_penalty=1.2)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setenv("OWN_KEY", KEY + "\n")
    return ReplyStore(tmp_path)


def test_replies_come_in_order_and_no_more_than_the_bound_are_under_way(store):
    under_way, peak, crowd = set(), [], threading.Barrier(3)

    def script(request):
        text = prompt_of(request)
        under_way.add(text)
        peak.append(len(under_way))
        if text in TEXTS[1:4]:
            crowd.wait(20)
        under_way.remove(text)
        return text.upper()

    with serving(script) as server:
        replies = Endpoint("m", server.url, "OWN_KEY", concurrency=3).replies(TEXTS * 2, Sampling(), store)
    assert [reply.text for reply in replies] == [text.upper() for text in TEXTS * 2]
    assert (max(peak), len(server.requests), server.keys) == (3, 12, {f"Bearer {KEY}"})


@pytest.mark.parametrize("trouble", [fault(429), fault(500), DROP])
def test_a_passing_fault_is_retried(store, trouble):
    answers = [trouble, "fine"]
    with serving(lambda request: answers.pop(0)) as server:
        assert Endpoint("m", server.url).replies(["text"], Sampling(), store)[0].text == "fine"


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (fault(401, f"Incorrect key {KEY}"), "refused the key"),
        (fault(404, f"No such model for {KEY}"), r"404 for m: .*No such model for \[key\]"),
        ((200, b"<html>Welcome</html>"), "other than a chat completion"),
        ((200, {"data": [], "key": KEY}), "other than a chat completion"),
        (fault(400, VLLM_TOO_LONG, code=400), "lower --max-new-tokens"),
        (completion("", "length"), "raise --max-new-tokens"),
    ],
)
def test_a_lasting_fault_stops_at_once_and_shows_no_key(store, answer, message):
    with serving(lambda request: answer) as server, pytest.raises(pp.PragmaprobeError, match=message) as refusal:
        Endpoint("m", server.url, "OWN_KEY").replies(TEXTS, Sampling(), store)
    assert len(server.requests) == 1 and KEY not in "".join(traceback.format_exception(refusal.value))


def test_replies_before_a_fault_are_not_bought_again(store):
    with serving(lambda request: fault(400) if prompt_of(request) == "text 6" else f"your key is {KEY}") as server:
        endpoint = Endpoint("m", server.url, "OWN_KEY", concurrency=2)
        with pytest.raises(pp.PragmaprobeError):
            endpoint.replies(TEXTS, SAMPLED, store)
        server.script = lambda request: "later"
        assert endpoint.replies(TEXTS, SAMPLED, store)[0].text == "your key is [key]"
    assert sorted(map(prompt_of, server.requests)) == sorted([*TEXTS, "text 6"])
    assert not any(KEY in file.read_text() for file in store.folder.iterdir())


def test_a_reply_is_keyed_on_all_that_shapes_it(store):
    with serving(lambda request: "fine") as server:
        endpoint = Endpoint("m", server.url)
        others = [
            {"name": "n"},
            {"system": "Be brief."},
            {"request_options": {"top_k": 3}},
            {"base_url": server.url + "b"},
        ]
        for changes in [{}, *others, {"concurrency": 1}, {"base_url": server.url + "/"}]:
            replace(endpoint, **changes).replies(["text"], SAMPLED, store)
        for changes in ({"seed": 1}, {"sample": 1}, {"temperature": 0.7}, {"max_new_tokens": 21}):
            endpoint.replies(["text"], replace(SAMPLED, **changes), store)
        for seed in (0, 1):
            endpoint.replies(["text"], Sampling(seed=seed), store)
    assert len(server.requests) == 5 + 4 + 1


def test_a_setting_that_the_model_refuses_is_left_out_and_recorded(store, capsys):
    def script(request):
        if "temperature" in request:
            return fault(400, "Unsupported value", param="temperature", code="unsupported_value")
        return (422, {"detail": "Unexpected: max_completion_tokens"}) if "max_completion_tokens" in request else "fine"

    with serving(script) as server:
        replies = Endpoint("m", server.url).replies(TEXTS, SAMPLED, store)
    assert all(reply.applied == {"max_new_tokens": 20, "top_p": 1, "seed": "sent"} for reply in replies)
    assert len(server.requests) == 14 and server.requests[-1]["max_tokens"] == 20
    assert "refuses the temperature" in capsys.readouterr().err


def test_a_reply_with_no_text_or_cut_off_is_kept_as_such(store):
    answers = {"a": completion(None), "b": completion("so", "length"), "c": fault(400, code="content_filter")}
    with serving(lambda request: answers[prompt_of(request)]) as server:
        replies = Endpoint("m", server.url).replies(list(answers), Sampling(), store)
    assert [(reply.text, reply.cut_off) for reply in replies] == [("", False), ("so", True), ("", False)]


@pytest.mark.parametrize(
    "failure",
    [
        completion("", "error"),
        completion("Half an ans", "abort"),
        completion(None, "a_new_kind_of_ending"),
        completion(None, None),
        (200, {"error": {"message": "Upstream is overloaded", "code": 502}}),
        (200, {"object": "error", "message": "Upstream is overloaded"}),
        (200, {"choices": [{"message": {"content": "1"}, "finish_reason": "stop", "error": "Upstream is overloaded"}]}),
        (200, b'  {"choices": [{"mess'),
        (200, {"choices": None, "base_resp": {"status_msg": "overloaded"}}),
        (200, {"choices": [], "status": "overloaded"}),
        (200, {"choices": [{"message": None, "finish_reason": "stop"}]}),
    ],
)
def test_a_failure_that_comes_as_a_success_is_retried_quoted_and_never_stored(store, failure):
    answers = [failure, failure, failure, "fine"]
    with serving(lambda request: answers.pop(0)) as server:
        endpoint = Endpoint("m", server.url, max_retries=1)
        with pytest.raises(pp.PragmaprobeError, match=r"failed in 2 tries.*(overloaded|finish_reason|mess)"):
            endpoint.replies(["text"], Sampling(), store)
        assert not list(store.folder.iterdir())
        assert endpoint.replies(["text"], Sampling(), store)[0].text == "fine"


@pytest.mark.parametrize(
    "refusal",
    [
        completion("Part of a rep", "content_filter"),
        completion(None, refusal="I cannot help with that."),
        (200, {"choices": [{"finish_reason": "content_filter: PROHIBITED_CONTENT"}]}),
        fault(200, "Your input was flagged."),
        fault(400, code="invalid_prompt"),
        fault(400, "Input data may contain inappropriate content."),
        fault(403, "This model requires moderation, and your input was flagged.", code=403),
        (403, b"<html>Blocked</html>"),
    ],
)
@pytest.mark.parametrize("place", [0, 2])
def test_one_refused_prompt_is_marked_passed_over_and_not_sent_again(store, refusal, place):
    with serving(lambda request: refusal if prompt_of(request) == TEXTS[place] else "fine") as server:
        endpoint = Endpoint("m", server.url)
        replies = endpoint.replies(TEXTS[:3], Sampling(), store)
        assert endpoint.replies(TEXTS[:3], Sampling(), store) == replies
    assert [("refused" in reply.applied, reply.text) for reply in replies] == [
        (True, "") if number == place else (False, "fine") for number in range(3)
    ]
    assert list(map(prompt_of, server.requests)).count(TEXTS[place]) == 1


@pytest.mark.parametrize("words", ["Forbidden", "Your account was flagged."])
def test_a_403_for_every_prompt_is_no_refusal_of_one(store, words):
    with serving(lambda request: "fine" if len(server.requests) == 1 else fault(403, words)) as server:
        with pytest.raises(pp.PragmaprobeError, match=words):
            Endpoint("m", server.url, concurrency=1).replies(TEXTS, Sampling(), store)
        assert len(list(store.folder.iterdir())) == 1 and len(server.requests) == 3


def test_reasoning_is_no_part_of_a_reply_and_parts_are_joined(store):
    parts = [{"type": "thinking", "thinking": "1"}, {"type": "text", "text": "Option "}, {"type": "text", "text": "2"}]
    answers = {"a": completion(parts), "b": completion(None, reasoning_content="1", reasoning="1")}
    with serving(lambda request: answers[prompt_of(request)]) as server:
        replies = Endpoint("m", server.url).replies(list(answers), Sampling(), store)
    assert [reply.text for reply in replies] == ["Option 2", ""]


def test_a_model_that_mostly_thinks_until_the_limit_is_stopped_and_one_that_does_so_once_is_not(store):
    thought = completion("<think>Well", "length")
    with serving(lambda request: "fine" if prompt_of(request) == "text 0" else thought) as server:
        endpoint = Endpoint("m", server.url, concurrency=1, judges=True, final_text=after_thinking)
        assert [reply.cut_off for reply in endpoint.replies(TEXTS[:2], Sampling(), store)] == [False, True]
        with pytest.raises(pp.PragmaprobeError, match=r"2 of 3 replies.*--judge-max-tokens"):
            endpoint.replies(TEXTS, Sampling(), store)
    assert len(server.requests) == 3


@pytest.mark.parametrize(
    ("options", "sent"),
    [
        ({}, {"max_completion_tokens": 256, "top_p": 1}),
        ({"max_tokens": 4000}, {"max_tokens": 4000, "top_p": 1}),
        ({"max_completion_tokens": 4000, "top_p": 0.9}, {"max_completion_tokens": 4000, "top_p": 0.9}),
        ({"top_p": None}, {"max_completion_tokens": 256}),
    ],
)
def test_a_request_has_one_limit_and_a_top_p(store, options, sent):
    with serving(lambda request: "fine") as server:
        Endpoint("m", server.url, request_options=options).replies(["text"], Sampling(), store)
    assert server.requests == [
        {"model": "m", "messages": [{"role": "user", "content": "text"}], "temperature": 0} | sent
    ]


@pytest.mark.parametrize("options", [{}, {"top_k": 5}])
def test_no_reply_of_vllm_is_sampled_with_the_checkpoints_own_settings(store, options):
    def vllm(request):
        used = {"top_k": 20, "min_p": 0.1, "repetition_penalty": 1.05} | request
        status, body = completion("{top_k} {min_p} {repetition_penalty}".format(**used))
        return status, body | {"prompt_logprobs": None, "choices": [body["choices"][0] | {"stop_reason": None}]}

    with serving(vllm) as server:
        replies = Endpoint("m", server.url, request_options=options).replies(TEXTS, SAMPLED, store)
    assert {reply.text for reply in replies} == {f"{options.get('top_k', -1)} 0.0 1.2"}
    assert replies[0].applied["repetition_penalty"] == 1.2 and len(server.requests) == len(TEXTS) + 1


def test_a_model_that_takes_a_temperature_or_top_p_keeps_the_temperature(store):
    either = fault(400, "`temperature` and `top_p` cannot both be given")
    with serving(lambda request: either if {"temperature", "top_p"} <= set(request) else "fine") as server:
        [reply] = Endpoint("m", server.url).replies(["text"], Sampling(), store)
    assert reply.applied == {"max_new_tokens": 256, "temperature": 0}


@pytest.mark.parametrize(
    "options", [{"model": "n"}, {"stream": True}, {"n": 2}, {"max_tokens": 9, "max_completion_tokens": 9}]
)
def test_an_option_that_would_change_whose_reply_is_read_is_refused(options):
    with pytest.raises(pp.PragmaprobeError, match="--request-option"):
        Endpoint("m", "http://127.0.0.1:9/v1", request_options=options)


def test_of_the_first_versions_replies_only_the_unexplained_empty_ones_are_asked_for_again(store):
    applied = {"max_new_tokens": 256, "temperature": 0.0}
    old = {"a": Reply("old", False, 1, 1, applied), "b": Reply("", False, applied=applied | {"refused": "x"})}
    old |= {"c": Reply("", True, 1, 256, applied), "d": Reply("", False, 1, 0, applied)}
    with serving(lambda request: "") as server:
        for text, reply in old.items():
            store.put(["m", {"base_url": server.url, "request_options": {}}, None, text, 256, 1.0, 0.0, None], reply)
        for _ in range(2):
            assert Endpoint("m", server.url).replies(list(old), Sampling(), store)[0].text == "old"
    assert list(map(prompt_of, server.requests)) == ["d"]


@pytest.mark.parametrize(("knows", "tokens", "applied"), [("max_tokens", 10, 10), ("neither", 50, "ignored")])
def test_a_limit_that_a_server_ignores_is_not_recorded_as_applied(store, knows, tokens, applied):
    with serving(lambda request: "so " * request.get(knows, 50)) as server:
        replies = Endpoint("m", server.url).replies(["a", "b"], Sampling(10), store)
    assert [(reply.tokens, reply.applied["max_new_tokens"]) for reply in replies] == [(tokens, applied)] * 2
    assert len(server.requests) == 3
