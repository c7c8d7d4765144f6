"""Show images to an image-text model. Its encoder runs once for each, and the cache keeps the result."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from transformers import AutoProcessor

from pragmaprobe.caching import Arrays, Store
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line
from pragmaprobe.models.damage import explained
from pragmaprobe.models.engine.cache import cache_for
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.vision.image_inputs import FEATURES, PER_TOKEN, ImageInput, as_input
from pragmaprobe.processes import shared_out
from pragmaprobe.progress import Advance, ignore
from pragmaprobe.storage import digest

_TILING = ("do_image_splitting", "crop_to_patches")
_PLAIN_OUTPUT = {"last_hidden_state", "pooler_output", "hidden_states", "attentions"}


class Viewable(Protocol):
    @property
    def content_hash(self) -> str: ...

    def load(self) -> Image.Image: ...


def load_processor(model: Model, trust: bool = False) -> Any:
    """It gives one tile for each image, where the processor has such a setting."""
    if not hasattr(model.network.config, "vision_config") or model.anatomy.encoder_decoder:
        raise PragmaprobeError(
            f"{model.name} is no image-text model with a decoder; use one like HuggingFaceTB/SmolVLM-256M-Instruct."
        )
    with explained(model.name):
        processor = AutoProcessor.from_pretrained(
            model.network.name_or_path, revision=model.revision, trust_remote_code=trust
        )
    if not hasattr(processor, "image_processor"):
        raise PragmaprobeError(f"{model.name} has no image processor; save one there with processor.save_pretrained.")
    for name in filter(partial(hasattr, processor.image_processor), _TILING):
        setattr(processor.image_processor, name, False)
    return processor


class Viewer:
    """One model with one instruction. With a model that has no weights, only `prompt` works."""

    def __init__(
        self,
        model: Model,
        processor: Any,
        instruction: str,
        system: str | None = None,
        template_options: Mapping[str, Any] | None = None,
        *,
        keep_features: bool = True,
    ) -> None:
        self.model = replace(model, chat_template=processor.chat_template or model.chat_template)
        if self.model.chat_template is None:
            raise PragmaprobeError(f"{model.name} has no chat template; borrow one with --chat-template NAME.")
        self.prompter = Prompter(self.model, "chat", system, template_options)
        for text in (instruction, system or ""):
            if self.prompter.has_special(text):
                raise PragmaprobeError(f"{excerpt(text)} holds a special token of {model.name}; remove it.")
        self.processor, self._options, self._keep = processor, template_options or {}, keep_features
        self._instruction, self._system = instruction, system

    def prompt(self, image: Viewable) -> tuple[int, ...]:
        return (*self._pixels(image)["input_ids"][0].tolist(), *self.prompter.thought_ids)

    def look(self, images: Sequence[Viewable], advance: Advance = ignore) -> list[Item]:
        """Give each image's prompt, with its input. A model that thinks gets an empty thought, and goes on to reply."""

        def first_look(image: Viewable) -> tuple[list[int], bool]:
            arrays = self._features(image) if self._store else self._pixels(image)
            return arrays["input_ids"][0].tolist(), any(name.startswith(FEATURES) for name in arrays)

        items = []
        for image, (ids, encoded) in zip(images, shared_out(first_look, images), strict=True):
            load = partial(_without_ids, self._features if encoded else self._pixels, image)
            items.append(
                Item((*ids, *self.prompter.thought_ids), image_input=ImageInput(self._key(image), encoded, load))
            )
            advance(len(items) / len(images))
        return items

    def _key(self, image: Viewable) -> str:
        return digest([image.content_hash, self._preparation])

    @cached_property
    def _preparation(self) -> str:
        chat = [self.model.chat_template, self._instruction, self._system, self._options]
        return digest([self.processor.to_dict(), self.processor.image_processor.to_dict(), chat])

    @cached_property
    def _store(self) -> Store | None:
        takes_features = "mm_encoder_outputs" in inspect.signature(type(self.model.network).forward).parameters
        return cache_for(self.model) if self._keep and takes_features else None

    def _pixels(self, image: Viewable) -> Arrays:
        asked = [{"type": "image", "image": image.load()}, {"type": "text", "text": self._instruction}]
        turns = {"system": self._system and [{"type": "text", "text": self._system}], "user": asked}
        try:
            inputs = self.processor.apply_chat_template(
                [{"role": role, "content": content} for role, content in turns.items() if content],
                chat_template=self.prompter.frame and self.prompter.frame.template,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **self._options,
            )
        except (ValueError, TypeError) as error:
            raise PragmaprobeError(
                f"The processor of {self.model.name} refused an image ({first_line(error)})."
            ) from error
        ids = inputs.pop("input_ids")
        return {"input_ids": ids.numpy()} | {
            (PER_TOKEN + name if values.shape[:2] == ids.shape and "pixel" not in name else name): values.numpy()
            for name, values in inputs.items()
            if name != "attention_mask"
        }

    def _features(self, image: Viewable) -> Arrays:
        assert self._store
        if held := self._store.get(self._key(image)):
            return held
        model, arrays = self.model, self._pixels(image)
        encode = model.network.base_model.get_image_features
        wanted = inspect.signature(encode).parameters
        taken = {name: as_input(model, values) for name, values in arrays.items() if name in wanted}
        with model.reading(), model.precision():
            output = encode(**taken, return_dict=True)
        arrays = {name: values for name, values in arrays.items() if "pixel" not in name}
        # An encoder that hands on more than its final features has to run in every pass.
        if set(output) <= _PLAIN_OUTPUT:
            features = output.pooler_output
            whole = isinstance(features, torch.Tensor)
            named = {FEATURES: features} if whole else {f"{FEATURES}.{n}": part for n, part in enumerate(features)}
            arrays |= {name: np.ascontiguousarray(part.float().cpu()) for name, part in named.items()}
        self._store.put(self._key(image), arrays)
        return arrays


def _without_ids(read: Callable[[Viewable], Arrays], image: Viewable) -> Arrays:
    return {name: values for name, values in read(image).items() if name != "input_ids"}
