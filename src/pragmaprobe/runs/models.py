"""The models that jobs need: local ones, known without their weights until their turn comes, and served ones."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar

import torch

from pragmaprobe.data.mapped import LARGEST_IN_MEMORY
from pragmaprobe.models.batching import reading_peak, refuse_long_items
from pragmaprobe.models.budget import Budget
from pragmaprobe.models.devices import device_memory, planned_device
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.recording import MOST_HELD
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.entailment import Entailer
from pragmaprobe.models.generation.endpoints import Endpoint
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import Respondent
from pragmaprobe.models.loading import ModelSource, dtype_for, load_model
from pragmaprobe.models.memory import published_quantization, weight_bytes
from pragmaprobe.models.model import Model
from pragmaprobe.models.placement import QUANTIZATIONS, Placement, require_quantizer
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.models.random_init import random_init
from pragmaprobe.models.recorded_base import read_base
from pragmaprobe.models.sources import split_base
from pragmaprobe.runs.facts import Added
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.provenance import describe_model, note_environment

CHARACTERS_PER_TOKEN = 4
"""A guess, for an endpoint, whose tokenizer is not known."""


@dataclass(frozen=True)
class Cost:
    prompts: int = 0
    prompt_tokens: float = 0
    """For a local model, the nodes of the prefix tree: what really runs."""
    most_new_tokens: int = 0


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """Says how to load a model, and what the run folder is to know of it."""

    name: str
    section: str = field(default="models", kw_only=True)
    """Of run.json."""
    is_checked: ClassVar[bool] = True
    """Whether a resumed run compares it with its record, even if it has no work left."""

    @property
    def size(self) -> int:
        return 1

    @property
    def was_given_loaded(self) -> bool:
        """The caller then holds it, so a run cannot free it."""
        return False

    def load(self, folder: RunFolder) -> Any:
        raise NotImplementedError

    def has_answered(self, folder: RunFolder) -> None:
        """Called before each of its results is saved."""

    def require_room(self) -> None:
        """Refuse, before any weights are read, a model that cannot fit in the device's memory."""

    def columns(self, cost: Cost) -> dict[str, object]:
        """For a dry run."""
        return {"requests": 0, "tokens_are": "counted", "least_memory_gb": round(4 * self.size / 1e9, 2)}


@dataclass(frozen=True, eq=False)
class LocalModel(ModelSpec):
    source: ModelSource
    meta_model: Model
    """The model without its weights."""
    loading: Mapping[str, Any]
    """The arguments of `load_model`."""
    prompters: Mapping[PromptFormat, Prompter] = field(default_factory=dict)
    precision: list[Any] = field(default_factory=list, init=False)
    """Its device and dtype, once it has been loaded."""
    memory: float | None = field(default=None, kw_only=True)
    """In GB. None means the device's own."""
    scored_share: float = field(default=0.5, kw_only=True)
    """Of its tokens, about how many are scored. Their logits can take more memory than all the rest of a pass."""
    in_host: float = field(default=0, kw_only=True)
    """The bytes of states that its study keeps in the host's memory, which on a CPU is the model's too."""
    held_tokens: int = field(default=0, kw_only=True)
    """As in `Budget`."""

    @property
    def formats(self) -> list[PromptFormat]:
        return list(self.prompters)

    @property
    def was_given_loaded(self) -> bool:
        return isinstance(self.source, Model)

    @cached_property
    def size(self) -> int:
        return sum(weight.numel() for weight in self.meta_model.network.parameters())

    @cached_property
    def placement(self) -> Placement:
        """As it will be loaded, or as it was given."""
        model, loading = self.meta_model, self.loading
        if self.was_given_loaded:
            return Placement(model.device, model.weight_dtype, compact=True)
        name, device = str(self.source), planned_device(loading["device"])
        quantize = loading["quantize"] or (read_base(split_base(name)[1]).quantize if model.composed else None)
        holding = {"compact": loading["compact"], "offload": loading.get("offload", False)}
        return Placement(device, dtype_for(name, loading["dtype"], device), quantize, loading["device_map"], **holding)

    @cached_property
    def budget(self) -> Budget:
        return self.budget_for(self.placement)

    def budget_for(self, placement: Placement) -> Budget:
        model, device = self.meta_model, placement.device
        is_spread = bool(placement.device_map or len(getattr(model.network, "hf_device_map", ())) > 1)
        limit = 1e9 * self.memory if self.memory else device_memory(device, spread=is_spread)
        is_shared = device.type == "cpu" and not self.memory
        quantized = bool(placement.quantize or published_quantization(model))
        weights, reserved = weight_bytes(model, placement), self.in_host if device.type == "cpu" else 0
        return Budget(device, placement.dtype, limit, weights, quantized, reserved, is_shared, self.held_tokens)

    def for_patching(self) -> "LocalModel":
        """With room for a recording, and for the passes that go on from it."""
        return replace(self, in_host=LARGEST_IN_MEMORY, held_tokens=MOST_HELD)

    def peak(self, placement: Placement | None = None) -> float:
        return reading_peak(self.meta_model, self.budget_for(placement or self.placement), self.scored_share)

    def require_room(self) -> None:
        if self.placement.quantize:
            require_quantizer()
        if self.was_given_loaded or self.budget.fits(self.peak()) is not False:
            return
        leaner = {"--dtype bfloat16": replace(self.placement, dtype=torch.bfloat16)}
        leaner |= {f"--quantize {kind}": replace(self.placement, quantize=kind) for kind in QUANTIZATIONS}
        raise self.budget.refusal(self.name, self.peak(), {flag: self.peak(each) for flag, each in leaner.items()})

    def load(self, folder: RunFolder) -> Any:
        model = replace(self.prepared(load_model(self.source, **self.loading)), budget=self.budget)
        folder.pin_entry(self.section, self.name, self.facts(model))
        note_environment(folder, model)
        self.precision[:] = model.device, model.dtype
        return model

    def prepared(self, model: Model) -> Model:
        return model

    def facts(self, model: Model) -> dict[str, Any]:
        return describe_model(model)

    def respondent(self, model: Model, prompt_format: PromptFormat) -> Respondent:
        return LocalRespondent(model, self.prompters[prompt_format])

    def cost(self, texts: Sequence[str], prompt_format: PromptFormat | None = None, max_new_tokens: int = 0) -> Cost:
        """The cost of reading these texts, and of replying to them. A text that is too long is refused."""
        prompt_format = prompt_format or self.formats[0]
        prompter = self.prompters.get(prompt_format) or Prompter(self.meta_model, prompt_format)
        prompts = list(map(LocalRespondent(self.meta_model, prompter).ids, texts))
        refuse_long_items(self.meta_model, [Item(prompt) for prompt in prompts])
        return Cost(len(prompts), count_nodes(prompts), len(prompts) * max_new_tokens)

    def columns(self, cost: Cost) -> dict[str, object]:
        weights = {"least_memory_gb": round(self.budget.weights / 1e9, 2)}
        return super().columns(cost) | weights | self.budget.columns(self.peak())


@dataclass(frozen=True, eq=False)
class UntrainedModel(ModelSpec):
    is_checked: ClassVar[bool] = False

    trained: LocalModel
    seed: int

    @property
    def size(self) -> int:
        return self.trained.size

    def load(self, folder: RunFolder) -> Model:
        """It is never quantised or spread. Beside a model that is, its blocks' matrices stay in the host's memory."""
        trained, (device, dtype) = self.trained, self.trained.precision
        offload = trained.budget.quantized or bool(trained.placement.device_map)
        placement = Placement(device, dtype, compact=trained.placement.compact, offload=offload)
        return replace(random_init(trained.meta_model, placement, self.seed), budget=trained.budget)

    def columns(self, cost: Cost) -> dict[str, object]:
        return self.trained.columns(cost)


@dataclass(frozen=True, eq=False)
class ServedModel(ModelSpec):
    endpoint: Endpoint
    formats: tuple[PromptFormat, ...] = ("chat",)

    def load(self, folder: RunFolder) -> Endpoint:
        """An address is pinned only once it has answered, so that a mistyped one can be mended."""
        if self.name in folder.record.get(self.section, {}):
            self.has_answered(folder)
        return self.endpoint

    def has_answered(self, folder: RunFolder) -> None:
        # The run may know the model only by a label.
        served_as = Added(self.endpoint.name, before=self.endpoint.name)
        folder.pin_entry(self.section, self.name, self.endpoint.describe() | {"served_as": served_as})

    def respondent(self, model: Endpoint, prompt_format: PromptFormat) -> Respondent:
        return model

    def cost(self, texts: Sequence[str], prompt_format: PromptFormat | None = None, max_new_tokens: int = 0) -> Cost:
        distinct = set(texts)
        characters = sum(len(text) + len(self.endpoint.system or "") for text in distinct)
        most_new_tokens = len(distinct) * self.endpoint.limit(max_new_tokens)
        return Cost(len(distinct), characters // CHARACTERS_PER_TOKEN, most_new_tokens)

    def columns(self, cost: Cost) -> dict[str, object]:
        return {"requests": cost.prompts, "tokens_are": "estimated", "least_memory_gb": 0.0}


@dataclass(frozen=True, eq=False)
class EntailmentModel(ModelSpec):
    """It can judge, and cannot answer."""

    entailer: Entailer
    memory: float | None = field(default=None, kw_only=True)
    """As in `LocalModel`."""

    @property
    def size(self) -> int:
        return self.entailer.parameters

    @cached_property
    def budget(self) -> Budget:
        device = planned_device(self.entailer.device)
        return Budget(device, torch.float32, 1e9 * self.memory if self.memory else device_memory(device), 4 * self.size)

    def peak(self) -> float:
        return self.budget.taken + self.entailer.pass_bytes

    def require_room(self) -> None:
        if self.budget.fits(self.peak()) is False:
            raise self.budget.refusal(self.name, self.peak(), {})

    def columns(self, cost: Cost) -> dict[str, object]:
        return super().columns(cost) | self.budget.columns(self.peak())

    def load(self, folder: RunFolder) -> Entailer:
        """The weights go into a copy, so that they are freed with it."""
        entailer = replace(self.entailer)
        folder.pin_entry(self.section, self.name, entailer.describe())
        return entailer


def meta_model_of(source: ModelSource, loading: Mapping[str, Any]) -> Model:
    """A model's configuration, tokenizer and template, on which all input is checked before any weights are read."""
    return load_model(
        source,
        device="meta",
        compact=True,
        chat_template=loading.get("chat_template"),
        trust_remote_code=loading["trust_remote_code"],
    )


def prompters_for(
    meta_model: Model, formats: Sequence[PromptFormat], system: str | None, template_options: Mapping[str, Any]
) -> dict[PromptFormat, Prompter]:
    """By default in a chat, if the model has a template. Beside a chat, raw text does without the chat's options."""
    formats = formats or ["chat" if meta_model.chat_template else "raw"]
    return {
        each: Prompter(meta_model, each)
        if each == "raw" and "chat" in formats
        else Prompter(meta_model, each, system, template_options)
        for each in formats
    }


def known_options(model: Model, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the template options that the model's template mentions."""
    words = set(re.findall(r"\w+", model.chat_template or ""))
    return {key: value for key, value in options.items() if key in words}
