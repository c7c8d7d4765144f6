"""Let a model behind an OpenAI-compatible endpoint reply."""

import math
import re
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field, replace
from functools import cached_property
from threading import Event, Lock
from typing import Any

import openai

from pragmaprobe.data.dialogues import Dialogue, with_system
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.generation import server_defaults
from pragmaprobe.models.generation.completions import FILTERED, TOO_LONG, Complaint, read_response, refused
from pragmaprobe.models.generation.credentials import Credentials
from pragmaprobe.models.generation.replies import Reply, ReplyStore, Sampling
from pragmaprobe.processes import on_first
from pragmaprobe.progress import Advance, ignore, say

_LIMIT, _OLD_LIMIT = "max_completion_tokens", "max_tokens"
_LIMITS = {_LIMIT, _OLD_LIMIT}
_DISPENSABLE = (_LIMIT, *server_defaults.FIELDS, "top_p", "temperature", "seed")
"""In the order in which they are given up. Some models take a temperature or top_p, but not both."""
_FIXED = {"model": None, "messages": None, "stream": False, "n": 1}
"""Fields on which the reading of a reply rests, each with the only value that an option may give it."""
_LONGEST_WAIT = 60


@dataclass(frozen=True, eq=False)
class Endpoint:
    """A model's name at an address."""

    name: str
    base_url: str
    key_variable: str | None = None
    system: str | None = None
    request_options: Mapping[str, Any] = field(default_factory=dict)
    """Further fields of each request, for servers that take more than OpenAI's."""
    concurrency: int = 8
    max_retries: int = 6
    judges: bool = False
    """A judge passes over a prompt that is too long for it, and its options have other names."""
    final_text: Callable[[str], str] = str
    """What is left of a reply without its thoughts."""
    _refused: set[str] = field(default_factory=set, repr=False)
    _seen: dict[str, server_defaults.Server] = field(default_factory=dict, repr=False)
    """The kind of server at an address, once a reply has shown it."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "base_url", self.base_url.rstrip("/"))
        self._credentials.refuse_secrets(self.name, self.request_options)
        flag, options = self._flag("request-option"), self.request_options
        for name, value in _FIXED.items():
            if options.get(name, value) != value:
                raise PragmaprobeError(f"{flag} cannot set {name}, which the study decides; remove it.")
        limits = [options[name] for name in _LIMITS if options.get(name) is not None]
        if len(limits) > 1 or not all(isinstance(limit, int) for limit in limits):
            raise PragmaprobeError(f"{flag} takes one of {_OLD_LIMIT} and {_LIMIT}, as a whole number.")

    def describe(self) -> dict[str, Any]:
        return {"base_url": self.base_url, "request_options": dict(self.request_options)}

    def limit(self, max_new_tokens: int) -> int:
        """The longest reply, which a request option may set in place of `max_new_tokens`."""
        return self.request_options.get(_LIMIT) or self.request_options.get(_OLD_LIMIT) or max_new_tokens

    @on_first
    def replies(
        self, texts: Sequence[str], sampling: Sampling, store: ReplyStore, advance: Advance = ignore
    ) -> list[Reply]:
        """Each reply is stored as it arrives. After a fault, the requests under way finish, and no other starts.

        A refused prompt gets an empty reply, with the reason in `applied["refused"]`.
        """
        keys = {text: [self.name, self.describe(), self.system, *sampling.key(_sent(text))] for text in texts}
        stored = {text: store.get(key) for text, key in keys.items()}
        found = {text: self._marked(reply) for text, reply in stored.items() if reply and not _may_be_failure(reply)}
        self._require_room(found.values(), sampling)
        wanted, stopped, keeping = [text for text in keys if text not in found], Event(), Lock()
        if not wanted:
            return [found[text] for text in texts]

        def fetch(text: str) -> None:
            if stopped.is_set():
                return
            try:
                with keeping:
                    answered = (other for other, reply in found.items() if "refused" not in reply.applied)
                    control = next(answered, wanted[-1])
                reply = self._marked(self._ask(client, text, sampling, control))
                with keeping:
                    if _ran_out(reply):
                        self._require_room([*found.values(), reply], sampling)
                    found[text] = reply
                store.put(keys[text], reply)
            except BaseException:
                stopped.set()
                raise

        with self._credentials.client(self.max_retries) as client, ThreadPoolExecutor(self.concurrency) as pool:
            try:
                # The first request goes alone, so that a wrong key or a refused setting costs one request.
                for wave in (wanted[:1], wanted[1:]):
                    for future in as_completed([pool.submit(fetch, text) for text in wave]):
                        future.result()
                        advance(len(found) / len(keys))
            finally:
                stopped.set()
        return [found[text] for text in texts]

    def _ask(self, client: openai.OpenAI, text: str, sampling: Sampling, control: str) -> Reply:
        """`control` is another prompt, which shows whether a bare 403 is aimed at the key or at this text."""
        while True:
            fields = self._fields(text, sampling)
            reply = self._send(client, text, fields)
            if isinstance(reply, Complaint):
                if reply.refusal == FILTERED or (reply.refusal == TOO_LONG and self.judges):
                    reply = refused(reply.refusal)
                elif reply.status == 403 and control != text and self._answers(client, control, sampling):
                    reply = refused("forbidden")
                elif self._gives_up_a_setting(reply, fields):
                    continue
                else:
                    raise self._explained(reply)
            if (self._fields(text, sampling).keys() - fields.keys()) & set(server_defaults.FIELDS):
                # This reply showed what the server is, and was sampled with the checkpoint's own settings.
                continue
            applied = _applied(fields) | reply.applied
            if (reply.tokens or 0) > applied.get("max_new_tokens", math.inf):
                if _LIMIT in fields and _LIMIT not in self.request_options:
                    # Some servers know only the limit's older name, and pass over the newer one without a word.
                    self._refused.add(_LIMIT)
                    continue
                applied["max_new_tokens"] = "ignored"
            return replace(reply, text=self._credentials.hidden(reply.text), applied=applied)

    def _answers(self, client: openai.OpenAI, text: str, sampling: Sampling) -> bool:
        return isinstance(self._send(client, text, self._fields(text, replace(sampling, max_new_tokens=16))), Reply)

    def _send(self, client: openai.OpenAI, text: str, fields: Mapping[str, Any]) -> Reply | Complaint:
        """The client retries a 429, a 5xx and a dropped connection. A failure that comes as a 200 is retried here."""
        messages: Any = [{"role": role, "content": content} for role, content in with_system(text, self.system)]
        create, retries = client.chat.completions.with_raw_response.create, 0
        while True:
            try:
                response = create(model=self.name, messages=messages, extra_body=fields).http_response
            except openai.APIStatusError as error:
                response = error.response
            except openai.APIConnectionError:
                fault = f"could not be reached in {self.max_retries + 1} tries; check the address and the server"
                raise self._stop(fault) from None
            reply = read_response(response.status_code, response.text)
            if reply is None:
                raise self._stop(
                    "sent something other than a chat completion; check the address, which usually ends in /v1. "
                    f"It sent: {self._credentials.quoted(response.text)}"
                )
            if isinstance(reply, Reply) and (server := server_defaults.server_of(response.text)):
                self._seen[self.base_url] = server
            if isinstance(reply, Reply) or reply.refusal or not response.is_success or retries == self.max_retries:
                return reply
            time.sleep(_wait(response.headers.get("Retry-After", ""), retries))
            retries += 1

    def _fields(self, text: str, sampling: Sampling) -> dict[str, Any]:
        seed = sampling.seed_for(text)
        # Where no top_p is sent, vLLM applies the checkpoint's own.
        ours = {"temperature": sampling.temperature, "top_p": 1, "seed": seed and seed % 2**31}
        ours |= server_defaults.overruling(self._seen.get(self.base_url), sampling)
        if not _LIMITS & set(self.request_options):
            ours[_OLD_LIMIT if _LIMIT in self._refused else _LIMIT] = sampling.max_new_tokens
        fields = {name: value for name, value in ours.items() if name not in self._refused} | dict(self.request_options)
        return {name: value for name, value in fields.items() if value is not None}

    def _gives_up_a_setting(self, complaint: Complaint, fields: Mapping[str, Any]) -> bool:
        if complaint.status not in (400, 422) or complaint.refusal:
            return False
        said = str(complaint.error.get("param") or complaint.error.get("message") or complaint.words)
        for name in _DISPENSABLE:
            if name in fields and name not in self.request_options and re.search(rf"\b{name}\b", said):
                if name not in self._refused and name != _LIMIT:
                    say(f"{self.name} refuses the {name} that was asked for. It is left out, and the run records that.")
                self._refused.add(name)
                return True
        return False

    def _marked(self, reply: Reply) -> Reply:
        if self.final_text(reply.text).strip() or "refused" in reply.applied:
            return reply
        return replace(reply, applied=reply.applied | {"empty": True})

    def _require_room(self, replies: Collection[Reply], sampling: Sampling) -> None:
        """Where most replies end before their answer begins, a score would measure the limit and not the model."""
        ran_out = sum(map(_ran_out, replies))
        if 2 * ran_out <= len(replies):
            return
        option = "--judge-max-tokens" if self.judges else "--max-new-tokens"
        if own := _LIMITS & set(self.request_options):
            option = f"{min(own)} in {self._flag('request-option')}, which stands in for {option}"
        raise PragmaprobeError(
            f"{self.name} used up its {self.limit(sampling.max_new_tokens)} tokens before it began to answer, in "
            f"{ran_out} of {len(replies)} replies so far. A reasoning model needs thousands; raise {option}."
        )

    def _explained(self, complaint: Complaint) -> PragmaprobeError:
        if complaint.status == 401:
            # Its words are left out, as they often hold a part of the key.
            return self._stop(f"refused the key (401); {self._credentials.remedy}")
        said = self._credentials.quoted(complaint.words)
        if complaint.status == 403:
            return self._stop(f"refused the key (403) for {self.name}, saying {said}; {self._credentials.remedy}")
        if complaint.refusal == TOO_LONG:
            return self._stop(f"has no room for a prompt and its reply; lower --max-new-tokens or --shots: {said}")
        if complaint.status < 300:
            return self._stop(f"failed in {self.max_retries + 1} tries for {self.name}: {said}")
        return self._stop(f"answered {complaint.status} for {self.name}: {said}")

    def _stop(self, fault: str) -> PragmaprobeError:
        return PragmaprobeError(f"{self.base_url} {fault}. The replies so far are kept, and the same command resumes.")

    def _flag(self, name: str) -> str:
        return f"--judge-{name}" if self.judges else f"--{name}"

    @cached_property
    def _credentials(self) -> Credentials:
        return Credentials(self.base_url, self.key_variable, self._flag("api-key-env"))


def _may_be_failure(stored: Reply) -> bool:
    """A model's own empty reply is stored with a mark. Version 0.1.0 stored a server's failure as one without."""
    return not (stored.text.strip() or stored.cut_off or {"empty", "refused"} & set(stored.applied))


def _ran_out(reply: Reply) -> bool:
    return reply.cut_off and "empty" in reply.applied


def _wait(retry_after: str, retries: int) -> float:
    asked = re.fullmatch(r"\d+(\.\d+)?", retry_after)
    return min(float(retry_after), _LONGEST_WAIT) if asked else min(0.5 * 2**retries, 8)


def _applied(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Under the names of a local model's settings."""
    named = {"max_new_tokens" if name in _LIMITS else name: value for name, value in fields.items()}
    return named | {"seed": "sent"} if "seed" in named else named


def _sent(text: str) -> object:
    return text.turns if isinstance(text, Dialogue) else text
