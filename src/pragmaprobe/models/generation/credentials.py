"""Which server gets which key, and how keys are kept out of all that is saved or shown."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote, urlsplit

import openai

from pragmaprobe.errors import PragmaprobeError

OPENAI_KEY = "OPENAI_API_KEY"
SHORTEST_KEY = 8
"""Local servers are given keys like "none", which are words that a reply may well hold."""

_OPENAI_SECRETS = (OPENAI_KEY, "OPENAI_ADMIN_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID")
_OPENAI_ADDRESS = re.compile(r"https://([a-z]+\.)?api\.openai\.com(:443)?(/.*)?", re.IGNORECASE | re.ASCII)
_KEPT_HEADERS = ("Host", "Content-Length", "X-Stainless-Raw-Response")
"""The last is the openai client's note to itself, that it should hand over the response unparsed."""
_SECRET_NAME = re.compile(
    r"(api|app|access|auth|bearer|hf|private|session|subscription|user)[-_]?(key|token)|^(auth|bearer|key|token)$"
    r"|authori[sz]ation|credential|password|secret|headers$",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"\b(sk-|gsk_|hf_|Bearer )[\w-]{16,}")


@dataclass(frozen=True)
class Credentials:
    """An address, and the name of the variable that holds its key. The key itself stays in the environment."""

    base_url: str
    key_variable: str | None
    flag: str
    """The option that names the variable."""

    def __post_init__(self) -> None:
        # No message quotes the address or the variable's name, since the key may have been put there.
        if not _is_plain_address(self.base_url):
            raise PragmaprobeError(
                f"A base URL looks like http://127.0.0.1:8000/v1, with no user, password or query. {self._advice}"
            )
        key = self._key
        if self.key_variable and not key:
            raise PragmaprobeError(f"The variable that {self.flag} names is not set. Give its name, not the key.")
        if not (key.isascii() and key.isprintable()):
            raise PragmaprobeError("The key in the environment holds characters that no key has; set it again.")

    @property
    def is_openai(self) -> bool:
        return bool(_OPENAI_ADDRESS.fullmatch(self.base_url))

    @property
    def remedy(self) -> str:
        """What to do about a 401."""
        if self.key_variable or self.is_openai:
            return f"set {self.key_variable or OPENAI_KEY} to a valid one"
        return (
            f"it was sent none, since {OPENAI_KEY} goes only to https://api.openai.com. Put this server's key in an "
            f"environment variable, and name that variable with {self.flag}"
        )

    def client(self, max_retries: int) -> openai.OpenAI:
        if self.is_openai:
            if not self._key:
                raise PragmaprobeError(f"{self.base_url} needs a key, and {OPENAI_KEY} is not set; set it.")
            return openai.OpenAI(api_key=self._key, base_url=self.base_url, max_retries=max_retries)
        transport = openai.DefaultHttpxClient(event_hooks={"request": [self._set_own_headers]})
        return openai.OpenAI(api_key="none", base_url=self.base_url, max_retries=max_retries, http_client=transport)

    def refuse_secrets(self, model: str, request_options: Mapping[str, Any]) -> None:
        """The address, the model's name and the request options are all saved with a run."""
        saved = " ".join((unquote(self.base_url), model, str(dict(request_options))))
        named = any(map(_SECRET_NAME.search, _names(request_options)))
        if named or _SECRET_VALUE.search(saved) or self.hidden(saved) != saved:
            raise PragmaprobeError(
                "A base URL, model name or request option holds a key or a password, which would be saved with the "
                f"run; remove it. {self._advice}"
            )

    def hidden(self, text: str) -> str:
        """For a server's reply, which may repeat what it was sent."""
        secrets = {self._key, *(os.environ.get(name, "").strip() for name in _OPENAI_SECRETS)}
        for secret in sorted(secrets, key=len, reverse=True):
            if len(secret) >= SHORTEST_KEY:
                text = text.replace(secret, "[key]")
        return text

    def quoted(self, words: str) -> str:
        """For a server's complaint. No result rests on it, so even a short key is hidden."""
        words = self.hidden(words)
        if self._key:
            words = re.sub(rf"(?<![\w\[]){re.escape(self._key)}(?!\w)", "[key]", words)
        return " ".join(words.split())[:400]

    @property
    def _key(self) -> str:
        variable = self.key_variable or (OPENAI_KEY if self.is_openai else None)
        return os.environ.get(variable, "").strip() if variable else ""

    @property
    def _advice(self) -> str:
        return f"Put the key in an environment variable, and name that variable with {self.flag}."

    def _set_own_headers(self, request: Any) -> None:
        """The openai client fills headers from OpenAI's variables, so only those that are listed here go out."""
        headers = {name: request.headers[name] for name in _KEPT_HEADERS if name in request.headers}
        headers |= {"Accept": "application/json", "Content-Type": "application/json", "User-Agent": "pragmaprobe"}
        # A redirect to another host arrives here without the header, and must stay so.
        if "Authorization" in request.headers:
            headers["Authorization"] = f"Bearer {self._key or 'none'}"
        request.headers.clear()
        request.headers.update(headers)


def _is_plain_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return False
    extras = "@" in parts.netloc or "=" in parts.path or parts.query or parts.fragment
    return bool(sound) and url.isprintable() and not extras


def _names(options: Any) -> Iterator[str]:
    """The fields' names at every depth, but for a JSON schema's `properties`, which name parts of the reply."""
    if isinstance(options, Mapping):
        for name, value in options.items():
            yield str(name)
            if name != "properties":
                yield from _names(value)
    elif isinstance(options, list | tuple):
        for value in options:
            yield from _names(value)
