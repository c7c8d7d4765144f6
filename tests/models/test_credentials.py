import httpx2
import pytest

import pragmaprobe as pp
from pragmaprobe.models.generation.endpoints import Endpoint
from pragmaprobe.models.generation.replies import ReplyStore, Sampling
from tests.server import completion, fault, serving

KEY = "made-up/key-0123456789"
OPENAIS = {
    "OPENAI_API_KEY": "private-key",
    "OPENAI_ADMIN_KEY": "private-admin-key",
    "OPENAI_ORG_ID": "private-organisation",
    "OPENAI_PROJECT_ID": "private-project",
}
LOCAL = "http://127.0.0.1:9/v1"


@pytest.fixture(autouse=True)
def environment(monkeypatch):
    for name, value in (OPENAIS | {"OWN_KEY": KEY}).items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def mocked(monkeypatch):
    """The requests that would have gone out. No connection is made."""
    requests = []

    def handle(transport, request):
        requests.append(request)
        return httpx2.Response(200, json=completion("fine")[1])

    monkeypatch.setattr(httpx2.HTTPTransport, "handle_request", handle)
    return requests


def ask(*address, **options):
    return Endpoint("m", *address, max_retries=0, **options).replies(["text"], Sampling(), ReplyStore())[0]


@pytest.mark.parametrize("url", ["https://api.openai.com/v1", "https://EU.api.openai.com:443/v1/"])
def test_openai_gets_its_key_organisation_and_project(mocked, url):
    ask(url)
    sent = [mocked[0].headers[name] for name in ("Authorization", "OpenAI-Organization", "OpenAI-Project")]
    assert sent == ["Bearer private-key", "private-organisation", "private-project"]


@pytest.mark.parametrize(
    "url",
    [
        "http://api.openai.com/v1",
        "https://api.openai.com:8443/v1",
        "https://api.openai.com.example/v1",
        "https://gateway.example/api.openai.com/v1",
    ],
)
def test_an_address_that_only_resembles_openais_gets_nothing(mocked, url):
    ask(url)
    assert "private" not in repr(mocked[0].headers.raw)


def test_openai_is_not_called_without_a_key(mocked, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    with pytest.raises(pp.PragmaprobeError, match="OPENAI_API_KEY is not set"):
        ask("https://api.openai.com/v1")
    assert not mocked


@pytest.mark.parametrize(("variable", "key"), [(None, "none"), ("OWN_KEY", KEY)])
def test_another_server_gets_only_the_key_that_was_named_and_cannot_pass_it_on(monkeypatch, variable, key):
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway: private-header\nauthorization: Bearer private-bearer")
    with (
        serving(lambda request: "fine") as second,
        serving(lambda request: (307, {"to": f"{second.url}/chat/completions"})) as first,
    ):
        assert ask(first.url, variable).text == "fine"
    assert (first.keys, second.keys) == ({f"Bearer {key}"}, {None})
    assert "private" not in "".join(first.headers + second.headers)


@pytest.mark.parametrize(("judges", "flag"), [(False, "--api-key-env"), (True, "--judge-api-key-env")])
def test_another_servers_401_says_how_to_give_it_a_key(judges, flag):
    message = f"OPENAI_API_KEY goes only to .* with {flag}"
    with serving(lambda request: fault(401)) as server, pytest.raises(pp.PragmaprobeError, match=message):
        ask(server.url, judges=judges)


@pytest.mark.parametrize("status", [200, 400, 403])
@pytest.mark.parametrize("key", [KEY, "s3cr3t"])
def test_a_key_that_a_server_repeats_is_hidden_in_any_spelling(monkeypatch, status, key):
    monkeypatch.setenv("OWN_KEY", key)
    body = f'{{"error": "{key} of private-organisation"}}'.replace("/", "\\/").encode()
    hidden = r"\[key\] of \[key\]"
    with serving(lambda request: (status, body)) as server, pytest.raises(pp.PragmaprobeError, match=hidden):
        ask(server.url, "OWN_KEY")


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "http://me:hunter2@127.0.0.1:9/v1"},
        {"base_url": f"{LOCAL}?key=hunter2"},
        {"base_url": f"{LOCAL};key=hunter2"},
        {"base_url": f"http://127.0.0.1:9/{KEY}/v1", "key_variable": "OWN_KEY"},
        {"base_url": "http://127.0.0.1:9/private%2Dkey/v1"},
        {"base_url": "hunter2"},
        {"key_variable": "hunter2"},
        {"request_options": {"api_key": "hunter2"}},
        {"request_options": {"X-Api-Key": "hunter2"}},
        {"request_options": {"provider": [{"access_token": "hunter2"}]}},
        {"request_options": {"extra_headers": {"X-Own": "hunter2"}}},
        {"request_options": {"user": "sk-hunter2hunter2hunter2"}},
        {"request_options": {"user": "private-key"}},
    ],
)
def test_a_key_in_the_wrong_place_is_refused_and_not_repeated(options):
    with pytest.raises(pp.PragmaprobeError, match="--api-key-env") as refusal:
        Endpoint("m", **{"base_url": LOCAL} | options)
    assert not any(secret in str(refusal.value) for secret in ("hunter2", "private", KEY))


def test_options_that_only_sound_like_keys_are_taken():
    options = {"max_tokens": 9, "stop_token_ids": [2], "prompt_cache_key": "a", "schema": {"properties": {"key": {}}}}
    assert Endpoint("m", LOCAL, request_options=options).describe()["request_options"] == options
