"""Tell what a server sent: a model's reply, a refusal of one prompt, or a failure of its own."""

import json
import re
from dataclasses import dataclass
from typing import Any

from pragmaprobe.models.generation.replies import Reply

FILTERED, TOO_LONG = "content_filter", "context_length_exceeded"

# Any other finish_reason is a failure, so that one which we have not met cannot pass for an answer.
_ENDED = {"", "stop", "eos", "eos_token", "end_turn", "stop_sequence", "complete", "tool_calls", "function_call"}
_CUT_OFF = {"length", "max_tokens", "model_length", "repetition"}
_FILTER_ENDING = re.compile(r"filter|safety|refus|recitation|prohibited|blocklist|sensitive|guardrail|moderation")
_FILTER_WORDS = re.compile(
    r"content[ _](filter|(management |usage )?policy|exists risk)|invalid_prompt|\b(flagged|moderation|guardrails?)\b"
    r"|(inappropriate|prohibited|unsafe|sensitive)[ _]content|safety (system|filter|polic)"
)
_ACCOUNT_WORDS = re.compile(r"\b(account|key|organi[sz]ation)\b")
_LENGTH_WORDS = re.compile(
    r"context[ _](length|size|window)|max(imum)?[ _](model|sequence)[ _]len|string_above_max_length"
    r"|(prompt|input|message)s? (is |are )?too long|tokens \+ `max_new_tokens`|exceeds the maximum number of tokens"
)


@dataclass(frozen=True)
class Complaint:
    """A server's words in place of a reply."""

    status: int
    content: Any

    @property
    def error(self) -> dict[str, Any]:
        content = self.content[0] if isinstance(self.content, list) and self.content else self.content
        inner = content.get("error") or content if isinstance(content, dict) else content
        return inner if isinstance(inner, dict) else {"message": inner}

    @property
    def words(self) -> str:
        """Written anew, so that no escape in the server's JSON can disguise a key."""
        return self.content if isinstance(self.content, str) else json.dumps(self.content, ensure_ascii=False)

    @property
    def refusal(self) -> str | None:
        """Why the server turned down this one prompt, if that is what it says."""
        if self.status not in (200, 400, 403, 413, 422, 451):
            return None
        # The other fields may repeat the prompt, whose words must not count.
        fields = (self.error.get(name) for name in ("code", "type", "message", "detail"))
        said = " ".join(text for text in fields if isinstance(text, str)).lower()
        if self.status == 413 or _LENGTH_WORDS.search(said):
            return TOO_LONG
        about_the_account = self.status == 403 and _ACCOUNT_WORDS.search(said)
        return FILTERED if _FILTER_WORDS.search(said) and not about_the_account else None


def read_response(status: int, text: str) -> Reply | Complaint | None:
    """None for a success that is no chat completion at all, such as a web page."""
    try:
        content = json.loads(text)
    except ValueError:
        # A gateway sends 200 and white space while it waits, and may then break off.
        broken_off = text.lstrip()[:1] in ("", "{")
        return Complaint(status, text.strip() or "nothing") if status >= 300 or broken_off else None
    if status >= 300:
        return Complaint(status, content)
    try:
        if content.get("error") or content.get("object") == "error":
            return Complaint(status, {"error": content.get("error") or content})
        if not content["choices"]:
            return Complaint(status, content)
        return _read_choice(status, content["choices"][0], content.get("usage") or {})
    except (AttributeError, LookupError, TypeError):
        return None


def refused(reason: str) -> Reply:
    return Reply("", cut_off=False, applied={"refused": reason})


def _read_choice(status: int, choice: dict[str, Any], usage: dict[str, Any]) -> Reply | Complaint:
    ending = str(choice.get("finish_reason") or "").lower()
    if choice.get("error"):
        return Complaint(status, {"error": choice["error"]})
    if _FILTER_ENDING.search(ending):
        return refused(FILTERED)
    if ending not in _ENDED | _CUT_OFF or choice["message"] is None:
        return Complaint(status, {"choice": choice})
    message = choice["message"]
    text = _text(message.get("content"))
    if message.get("refusal") and not text.strip():
        return refused("refusal")
    if not ending and not text.strip():
        return Complaint(status, {"choice": choice})
    counts = [usage.get(name) for name in ("prompt_tokens", "completion_tokens")]
    prompt_tokens, tokens = (count if isinstance(count, int) else None for count in counts)
    return Reply(text, ending in _CUT_OFF, prompt_tokens, tokens)


def _text(content: Any) -> str:
    """Reasoning comes in fields or parts of its own, and is no part of the reply."""
    parts = content if isinstance(content, list) else [content or ""]
    texts = [part if isinstance(part, str) else part["text"] for part in parts if _is_text(part)]
    # JSON can carry half of a surrogate pair, which no UTF-8 file can hold.
    return "".join(texts).encode(errors="replace").decode()


def _is_text(part: Any) -> bool:
    return isinstance(part, str) or (part.get("type", "text") in ("text", "output_text") and not part.get("thought"))
