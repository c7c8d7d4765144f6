"""Servers that sample as the checkpoint advises wherever a request is silent, and the fields that overrule that.

OpenAI's API has none of these fields and refuses them, so they go only to a server that has shown what it is.
"""

import json
from typing import Any, Literal

from pragmaprobe.models.generation.replies import Sampling

Server = Literal["vllm", "transformers"]
FIELDS = ("top_k", "min_p", "repetition_penalty", "generation_config")


def server_of(completion: str) -> Server | None:
    """Told from the text of a chat completion."""
    content = json.loads(completion)
    if "prompt_logprobs" in content and "stop_reason" in content["choices"][0]:
        return "vllm"
    return "transformers" if str(content.get("model")).endswith("@main") else None


def overruling(server: Server | None, sampling: Sampling) -> dict[str, Any]:
    """The fields with which that server samples as a local model does."""
    shared = {"min_p": 0.0, "repetition_penalty": float(sampling.repetition_penalty)}
    if server == "vllm":
        return {"top_k": -1, **shared}
    if server == "transformers":
        return {"generation_config": json.dumps({"do_sample": sampling.temperature > 0, "top_k": 0, **shared})}
    return {}
