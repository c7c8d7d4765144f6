"""The models that a study asks: local ones, known in outline until their turn comes, and endpoints."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.behaviour.settings import BehaviourSettings
from pragmaprobe.experiments.provenance import describe_model, note_environment
from pragmaprobe.experiments.settings import LoadingSettings
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.devices import pick_device, pick_dtype
from pragmaprobe.models.endpoints import Endpoint
from pragmaprobe.models.entailment import Entailer
from pragmaprobe.models.generation import LocalRespondent
from pragmaprobe.models.layouts import Item
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.models.replies import Respondent
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.models.tree import count_nodes
from pragmaprobe.reports.run_folder import RunFolder

CHARACTERS_PER_TOKEN = 4
"""A guess, for an endpoint, whose tokenizer is not known."""


@dataclass(frozen=True)
class Cost:
    prompts: int
    prompt_tokens: int
    """For a local model, the nodes of the prefix tree: what really runs."""
    most_new_tokens: int = 0


@dataclass(frozen=True, eq=False)
class Local:
    name: str
    source: ModelSource
    outline: Model
    prompters: Mapping[PromptFormat, Prompter]
    loading: Mapping[str, Any]

    @property
    def formats(self) -> list[PromptFormat]:
        return list(self.prompters)

    @cached_property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.outline.network.parameters())

    def cost(self, prompt_format: PromptFormat, texts: Sequence[str], max_new_tokens: int) -> Cost:
        prompts = list(map(LocalRespondent(self.outline, self.prompters[prompt_format]).ids, texts))
        refuse_long_items(self.outline, [Item(prompt) for prompt in prompts])
        return Cost(len(prompts), count_nodes(prompts), len(prompts) * max_new_tokens)

    def columns(self, cost: Cost) -> dict[str, object]:
        width: float = pick_dtype(self.loading["dtype"], pick_device(self.loading["device"])).itemsize
        width = {"8bit": 1, "4bit": 0.5}.get(self.loading["quantize"], width)
        return {"requests": 0, "tokens_are": "counted", "least_memory_gb": round(self.size * width / 1e9, 2)}

    def arrive(self, run: RunFolder, section: str = "models") -> "Present":
        model = load_model(self.source, **self.loading)
        run.claim_entry(section, self.name, describe_model(model))
        note_environment(run, model)
        return Present({name: LocalRespondent(model, prompter) for name, prompter in self.prompters.items()}, model)


@dataclass(frozen=True, eq=False)
class Remote:
    name: str
    endpoint: Endpoint
    formats: tuple[PromptFormat, ...] = ("chat",)
    size: int = 1

    def cost(self, prompt_format: PromptFormat, texts: Sequence[str], max_new_tokens: int) -> Cost:
        distinct = set(texts)
        characters = sum(len(text) + len(self.endpoint.system or "") for text in distinct)
        most_new_tokens = len(distinct) * self.endpoint.limit(max_new_tokens)
        return Cost(len(distinct), characters // CHARACTERS_PER_TOKEN, most_new_tokens)

    def columns(self, cost: Cost) -> dict[str, object]:
        return {"requests": cost.prompts, "tokens_are": "estimated", "least_memory_gb": 0.0}

    def arrive(self, run: RunFolder, section: str = "models") -> "Present":
        """An address is claimed only once it has answered, so that a mistyped one can be mended."""
        if self.name in run.record.get(section, {}):
            self.claim(run, section)
        return Present({"chat": self.endpoint})

    def claim(self, run: RunFolder, section: str = "models") -> None:
        run.claim_entry(section, self.name, self.endpoint.describe())


@dataclass(frozen=True, eq=False)
class Classifier:
    """An entailment model. It can judge, and cannot answer."""

    name: str
    entailer: Entailer

    @property
    def size(self) -> int:
        return self.entailer.parameters

    def columns(self, cost: Cost) -> dict[str, object]:
        return {"requests": 0, "tokens_are": "counted", "least_memory_gb": round(4 * self.size / 1e9, 2)}

    def arrive(self, run: RunFolder, section: str) -> "Present":
        run.claim_entry(section, self.name, self.entailer.describe())
        return Present({})


Participant = Local | Remote | Classifier


@dataclass(frozen=True)
class Present:
    """A participant whose weights, if it has any, are in memory."""

    respondents: Mapping[PromptFormat, Respondent]
    loaded: Model | None = None

    @property
    def model(self) -> Model:
        if self.loaded is None:
            raise PragmaprobeError("An endpoint gives only text, and this needs a local model.")
        return self.loaded


def participants(
    settings: BehaviourSettings, given: Mapping[str, ModelSource], for_judges: Collection[str] = ()
) -> list[Local | Remote]:
    """`for_judges` are the template options that a judge takes, and that a model therefore need not know."""
    if settings.base_url is None:
        if settings.api_key_env or settings.request_option:
            raise PragmaprobeError("--api-key-env and --request-option are for an endpoint; add --base-url.")
        chat = (settings.system, settings.template_option, settings.chat_template, for_judges)
        return [local(name, given.get(name, name), settings, settings.prompt_format, *chat) for name in settings.model]
    if "raw" in settings.prompt_format or set(settings.template_option) - set(for_judges) or settings.chat_template:
        raise PragmaprobeError("An endpoint applies its own chat template; drop the raw format and template options.")
    if "model" not in settings.model_fields_set or not all(isinstance(source, str) for source in given.values()):
        raise PragmaprobeError("With --base-url, give each --model by the name that the endpoint knows it by.")
    address = (settings.base_url, settings.api_key_env, settings.system, settings.request_option)
    connection = (settings.concurrency, settings.max_retries)
    return [Remote(name, Endpoint(name, *address, *connection, final_text=after_thinking)) for name in settings.model]


def local(
    name: str,
    source: ModelSource,
    settings: LoadingSettings,
    formats: Sequence[PromptFormat] = (),
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    chat_template: str | None = None,
    for_judges: Collection[str] = (),
) -> Local:
    loading = settings.loading | {"chat_template": chat_template}
    outline = load_model(
        source, device="meta", chat_template=chat_template, trust_remote_code=settings.trust_remote_code
    )
    formats = formats or ["chat" if outline.chat_template else "raw"]
    given = template_options or {}
    known = known_options(outline, given) if "chat" in formats else {}
    options = {key: value for key, value in given.items() if key in known or key not in for_judges}
    # Beside a chat condition, a raw one does without the chat's options.
    prompters = {
        each: Prompter(outline, each, *(() if each == "raw" and "chat" in formats else (system, options)))
        for each in formats
    }
    return Local(name, source, outline, prompters, loading)


def known_options(model: Model, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the template options that the model's template mentions."""
    words = set(re.findall(r"\w+", model.chat_template or ""))
    return {key: value for key, value in options.items() if key in words}
