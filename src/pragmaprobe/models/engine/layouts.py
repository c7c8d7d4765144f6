"""Lay a batch out as a network's inputs: one tree-masked row, or padded rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from transformers import DynamicCache

from pragmaprobe.models.anatomy import TESTED_FAMILIES
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.tiles import tiled
from pragmaprobe.models.engine.tree import Ids, Nodes, Tree, grow
from pragmaprobe.models.model import Model
from pragmaprobe.models.vision.image_inputs import ImageInput, showing

KeysValues = tuple[torch.Tensor, torch.Tensor]
_TOKEN_BITS, _MARK_BITS = 22, 40
_TOKEN = 2**_TOKEN_BITS - 1


@dataclass(frozen=True)
class Item:
    """One sequence to run: a prompt, an answer to score if any, and the prompt's tokens to average states over."""

    prompt: Ids
    answer: Ids = ()
    read: range = range(0)
    edits: tuple[Edit, ...] = ()
    image_input: ImageInput | None = None
    appended: int = 0
    """How many of the prompt's last tokens a reply would not follow: an empty thought, or a tokenizer's EOS."""
    mask_at: int | None = None
    """For a masked model: the place in the prompt whose hidden token is the answer."""

    @property
    def ids(self) -> Ids:
        """What a decoder is fed. The answer's last token is only predicted."""
        return self.prompt + self.answer[:-1]

    @cached_property
    def spans(self) -> list[range]:
        """The tokens that each edit changes."""
        # A donor's states go to the same tokens, whether the prompt is read, scored or continued.
        ends = (len(self.prompt) - (0 if edit.put is None else self.appended) for edit in self.edits)
        whole, spans = range(len(self.ids)), map(Edit.span, self.edits, ends)
        return [whole[span.start : span.stop] for span in spans]

    @cached_property
    def route(self) -> Ids:
        """The ids, with a mark on each edited one, so that a node is shared only by items that edit it alike.

        An image marks the first two ids, as one mark is too short to keep a whole data set's images apart.
        """
        if not self.edits and not self.image_input:
            return self.ids
        route, together = list(self.ids), hash(self.edits)
        if self.image_input:
            for place, mark in enumerate(divmod(int(self.image_input.key, 16) % 4**_MARK_BITS, 2**_MARK_BITS)):
                route[place] |= mark << _TOKEN_BITS
        for index, (edit, span) in enumerate(zip(self.edits, self.spans, strict=True)):
            for offset, place in enumerate(span):
                mark = hash((route[place], together, index, offset * edit.differs_by_token)) % 2**_MARK_BITS
                route[place] = mark << _TOKEN_BITS | route[place] & _TOKEN
        return tuple(route)

    @property
    def first_predictor(self) -> int:
        return len(self.prompt) - 1 if self.mask_at is None else self.mask_at

    @property
    def first_needed(self) -> int:
        return min([self.read.start if self.read else len(self.prompt) - 1, *(span.start for span in self.spans)])


@dataclass(frozen=True)
class PrefixCache:
    """The keys and values of a prefix that every item of a job starts with."""

    length: int
    layers: list[KeysValues]


@dataclass(frozen=True)
class Layout:
    """A network's inputs, and where each item's results lie, as indices into the flattened rows."""

    inputs: dict[str, Any]
    paths: list[Int[np.ndarray, "token"]]
    """Those of tokens that come from a cache are negative."""
    reads: list[Int[np.ndarray, "token"]]
    predictors: list[Int[np.ndarray, "token"]]
    columns: int
    """The length of a row of logits."""
    encoder_rows: torch.Tensor | None = None
    """In an encoder-decoder, the row of the encoder that each row of the decoder attends to."""

    @property
    def size(self) -> int:
        return self.inputs["input_ids"].numel()


def takes_tiles(model: Model, planned: torch.device | None = None) -> bool:
    """Tiles have been measured only on a CPU. A model without weights needs the device that is `planned` for it."""
    config, device = model.network.config.get_text_config(), planned or model.device
    return device.type == "cpu" and config.model_type in TESTED_FAMILIES and config._attn_implementation == "sdpa"


def tree_layout(model: Model, items: Sequence[Item], prefix_cache: PrefixCache | None = None) -> Layout:
    tree = grow([item.route for item in items])
    first = prefix_cache.length if prefix_cache else 0
    inputs = _tree_inputs(model, tree, slice(first, None), slice(None))
    # The tree holds each image's tokens once, in the order of the routes.
    image_inputs = dict.fromkeys(item.image_input for item in sorted(items, key=lambda item: item.route[:2]))
    inputs |= showing(model, list(image_inputs), len(tree.tokens))
    if prefix_cache:
        inputs |= _from_cache(dict(enumerate(prefix_cache.layers)))
    return _decoder_layout(inputs, items, [path - first for path in tree.paths])


def resumed_layout(
    model: Model, items: Sequence[Item], tree: Tree, held: Int[np.ndarray, "node"], blocks: Mapping[int, KeysValues]
) -> Layout:
    """Lay out the tree of these items without the nodes `held`, whose keys and values are given for each block."""
    running = np.setdiff1d(np.arange(len(tree.tokens)), held)
    order = np.concatenate([held, running])
    places = np.argsort(order) - len(held)
    inputs = _tree_inputs(model, tree, running, order) | _from_cache(blocks)
    return _decoder_layout(inputs, items, [places[path] for path in tree.paths])


def padded_layout(model: Model, items: Sequence[Item]) -> Layout:
    """Pad on the right, where no causal layer can see it, whatever the tokenizer's own padding side."""
    if not model.anatomy.encoder_decoder:
        routes, mask, places = _pad(model, [item.route for item in items])
        shown = showing(model, list({item.route: item.image_input for item in items}.values()), routes.shape[1])
        inputs = {"input_ids": routes & _TOKEN, "attention_mask": mask, "use_cache": False}
        return _decoder_layout(inputs | shown, items, places)
    ids, mask, places = _pad(model, [item.prompt for item in items])
    start = model.network.generation_config.decoder_start_token_id
    sources = [int(path[0]) // ids.shape[1] for path in places]
    # Led by its encoder row, a decoder row is shared only among the answers to one prompt.
    rows = [(source, start, *item.answer[:-1]) for source, item in zip(sources, items, strict=True)]
    led, _, led_places = _pad(model, rows)
    answers = led[:, 1:].contiguous()
    answer_places = [path[:-1] - path[0] // led.shape[1] for path in led_places]
    return Layout(
        {"input_ids": ids, "attention_mask": mask, "decoder_input_ids": answers, "use_cache": False},
        places,
        [path[item.read.start : item.read.stop] for item, path in zip(items, places, strict=True)],
        [path[: len(item.answer)] for item, path in zip(items, answer_places, strict=True)],
        answers.shape[1],
        led[:, 0],
    )


def _tree_inputs(model: Model, tree: Tree, queries: Nodes, keys: Nodes) -> dict[str, Any]:
    visible = tree.visibility(queries, keys)
    mask: Any
    if model.anatomy.window is None:
        mask = _additive(model, visible)
    else:
        # A 4D mask is used as given, so the window has to be part of it.
        is_near = tree.positions[queries, None] - tree.positions[keys] < model.anatomy.window
        mask = _additive(model, visible & is_near)
        if model.anatomy.mixed_windows:
            mask = {"full_attention": _additive(model, visible), "sliding_attention": mask}
    return {
        "input_ids": torch.as_tensor(tree.tokens[None, queries] & _TOKEN, device=model.device),
        "position_ids": torch.as_tensor(tree.positions[None, queries], device=model.device),
        "attention_mask": mask,
        "use_cache": False,
    }


def _from_cache(blocks: Mapping[int, KeysValues]) -> dict[str, Any]:
    cache = DynamicCache()
    for block, (keys, values) in blocks.items():
        cache.update(keys, values, block)
    return {"past_key_values": cache, "use_cache": True}


def _decoder_layout(inputs: dict[str, Any], items: Sequence[Item], paths: list[np.ndarray]) -> Layout:
    return Layout(
        inputs,
        paths,
        [path[item.read.start : item.read.stop] for item, path in zip(items, paths, strict=True)],
        [path[item.first_predictor :][: len(item.answer)] for item, path in zip(items, paths, strict=True)],
        inputs["input_ids"].shape[1],
    )


def _additive(model: Model, visible: np.ndarray) -> torch.Tensor:
    """Boolean masks are silently wrong under eager attention; an additive one is right under eager and sdpa."""
    blocked = torch.as_tensor(~visible, device=model.device)
    mask = torch.zeros(visible.shape, dtype=model.dtype, device=model.device)
    mask = mask.masked_fill_(blocked, torch.finfo(model.dtype).min)[None, None]
    return tiled(mask, visible) if takes_tiles(model) else mask


def _pad(model: Model, rows: Sequence[Ids]) -> tuple[torch.Tensor, torch.Tensor, list[np.ndarray]]:
    """Equal rows run once."""
    distinct = {row: index for index, row in enumerate(dict.fromkeys(rows))}
    width = max(map(len, rows))
    ids = torch.tensor([row + row[-1:] * (width - len(row)) for row in distinct], device=model.device)
    mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in distinct], device=model.device)
    return ids, mask, [distinct[row] * width + np.arange(len(row)) for row in rows]
