"""Continue one batch of prompts, token by token."""

from collections.abc import Collection, Sequence, Sized
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from transformers import DynamicCache, GenerationConfig

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.batching import plan
from pragmaprobe.models.engine.edits import Edit, in_force
from pragmaprobe.models.engine.forward import edited
from pragmaprobe.models.engine.hooks import Places, editing
from pragmaprobe.models.engine.layouts import Item, PrefixCache, tree_layout
from pragmaprobe.models.engine.onednn import fast_short_products
from pragmaprobe.models.engine.tree import Ids
from pragmaprobe.models.generation.kv_cache import SPARE, drop_rows, roomy_cache
from pragmaprobe.models.generation.replies import Sampling
from pragmaprobe.models.generation.shared_keys import can_share_keys, sharing_keys
from pragmaprobe.models.model import Model
from pragmaprobe.models.vision.image_inputs import showing


class Chooser:
    """Picks each row's next token from that row's logits, past and random numbers alone."""

    def __init__(self, model: Model, prompts: Sequence[Ids], sampling: Sampling) -> None:
        self._model, self._sampling = model, sampling
        seeds = (sampling.seed_for(prompt) or 0 for prompt in prompts)
        self._generators = [torch.Generator(model.device).manual_seed(seed) for seed in seeds]

    def __call__(
        self, logits: Float[torch.Tensor, "row token"], past: Int[torch.Tensor, "row column"], rows: Sequence[int]
    ) -> Int[torch.Tensor, "row"]:
        scores = logits.to(past.device, torch.float32)
        if not torch.isfinite(scores.amax(-1)).all():
            raise PragmaprobeError(f"{self._model.name} gave values that are not finite in {self._model.dtype}.")
        if (penalty := self._sampling.repetition_penalty) != 1:
            seen = scores.gather(1, past)
            scores = scores.scatter(1, past, torch.where(seen < 0, seen * penalty, seen / penalty))
        if self._sampling.temperature:
            # With Gumbel noise, a batch's rounding can only change a draw whose two best tokens all but tie.
            size, device = scores.shape[1], scores.device
            uniform = torch.stack([torch.rand(size, generator=self._generators[row], device=device) for row in rows])
            scores = scores / self._sampling.temperature - uniform.log_().neg_().log_()
        return scores.argmax(-1)


def decode_shared(
    model: Model,
    prompts: Sequence[Ids],
    limits: Sequence[int],
    sampling: Sampling,
    stops: Collection[int],
    prefix_cache: PrefixCache | None,
) -> list[Ids]:
    """Read the prompts as a tree, then go on in left-padded rows. A row leaves the batch when it ends."""
    width = max(map(len, prompts))
    shares = can_share_keys(model, width + max(limits) - 1)
    common = prefix_cache.length if prefix_cache and shares else 0
    # Padding repeats a row's own token, so that the repetition penalty can read the rows as they are.
    past = torch.tensor([prompt[:1] * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(prompt)) + [1] * len(prompt) for prompt in prompts], device=model.device)
    cache = _prefill(model, [prompt[:-1] for prompt in prompts], prefix_cache, max(limits), common)
    choose, rows = Chooser(model, prompts, sampling), list(range(len(prompts)))
    replies: list[list[int]] = [[] for _ in prompts]
    while rows:
        positions = mask.sum(1, keepdim=True) - 1
        # The rows are padded on the left, so each one's own tokens are in the last columns.
        own = _own_keys(model, positions - common, mask.shape[1] - common) if shares else mask
        with (
            _editing_step(model, [len(prompts[row]) for row in rows], replies[rows[0]]),
            sharing_keys(model, prefix_cache) if shares else nullcontext(),
            fast_short_products(model.device, model.dtype),
        ):
            output = model.network(
                past[:, -1:], attention_mask=own, position_ids=positions, past_key_values=cache, use_cache=True
            )
        tokens = choose(output.logits[:, -1], past, rows)
        past, mask = torch.cat([past, tokens[:, None]], 1), torch.cat([mask, mask[:, -1:]], 1)
        going = []
        for place, (row, token) in enumerate(zip(rows, tokens.tolist(), strict=True)):
            replies[row].append(token)
            if token not in stops and len(replies[row]) < limits[row]:
                going.append(place)
        if len(going) < len(rows):
            kept = drop_rows(cache, going)
            past, mask, rows = past[kept], mask[kept], [rows[place] for place in kept]
    return list(map(tuple, replies))


def decode_plain(
    model: Model, items: Sequence[Item], limit: int, sampling: Sampling, stops: Collection[int]
) -> list[Ids]:
    """Use the network's own `generate`. Only an encoder's rows may differ in length, so no decoder sees padding."""
    prompts = [item.prompt for item in items]
    width = max(map(len, prompts))
    shown = showing(model, [item.image_input for item in items], width)
    ids = torch.tensor([prompt + prompt[-1:] * (width - len(prompt)) for prompt in prompts], device=model.device)
    mask = torch.tensor([[1] * len(prompt) + [0] * (width - len(prompt)) for prompt in prompts], device=model.device)
    choose, steps = Chooser(model, [item.route for item in items], sampling), []

    def only_the_chosen(past: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        chosen = choose(logits, past, range(len(prompts))).to(logits.device)
        steps.append(chosen)
        return torch.full_like(logits, -torch.inf).scatter(1, chosen[:, None], 0)

    own = model.network.generation_config
    # `generate` fills every setting that it is not given from the checkpoint's own.
    model.network.generation_config = GenerationConfig(
        max_new_tokens=limit,
        eos_token_id=list(stops) or None,
        pad_token_id=min(stops, default=0),
        decoder_start_token_id=own.decoder_start_token_id,
        forced_bos_token_id=own.forced_bos_token_id,
    )
    try:
        with _editing_step(model, [width] * len(prompts), steps):
            output = model.network.generate(
                input_ids=ids, attention_mask=mask, logits_processor=[only_the_chosen], **shown
            )
    finally:
        model.network.generation_config = own
    rows = output[:, 1 if model.anatomy.encoder_decoder else width :].tolist()
    return [tuple(row[: next((at + 1 for at, token in enumerate(row) if token in stops), None)]) for row in rows]


def _editing_step(model: Model, lengths: Sequence[int], written: Sized) -> AbstractContextManager[None]:
    """A pass holds each row's last tokens: one with a KV cache, and all without. `written` grows with the replies."""

    def locate(edit: Edit, columns: int) -> Places:
        first, stop = np.array([(span.start, span.stop) for span in map(edit.span, lengths)]).T[..., None]
        positions = np.array(lengths)[:, None] + len(written) - columns + np.arange(columns)
        inside = (first <= positions) & (positions < stop)
        return np.flatnonzero(inside), (positions - first)[inside]

    return editing(model, [(edit, partial(locate, edit)) for edit in in_force(model)])


def _own_keys(model: Model, before: Int[torch.Tensor, "row 1"], columns: int) -> Float[torch.Tensor, "row 1 1 column"]:
    """An additive mask, by which each row sees its token and so many before it."""
    blocked = torch.arange(columns, device=before.device).flip(0) > before
    return (blocked.to(model.dtype) * torch.finfo(model.dtype).min)[:, None, None]


def _prefill(
    model: Model, prefixes: Sequence[Ids], prefix_cache: PrefixCache | None, steps: int, common: int
) -> DynamicCache:
    """Each row's keys and values after the `common` ones, padded on the left.

    A cache built without the configuration keeps every key.
    """
    width = max(map(len, prefixes)) - common
    filled = [row for row, prefix in enumerate(prefixes) if prefix]
    # A prefix ends one token before the prompt, from whose end the edits count.
    edits = tuple(replace(edit, start=_next(edit.start), stop=_next(edit.stop)) for edit in in_force(model))
    items = [Item(prefixes[row], edits=edits) for row in filled]
    layers: list[list[torch.Tensor]] = []
    for batch in plan(model, items, reuse_trunk=False).batches if items else ():
        own = [items[index] for index in batch]
        layout = tree_layout(model, own, prefix_cache)
        inputs: dict[str, Any] = {"past_key_values": DynamicCache()} | layout.inputs
        with edited(model, own, layout):
            model.network.base_model(**inputs | {"use_cache": True})
        pairs = [(layer.keys[0], layer.values[0]) for layer in inputs["past_key_values"].layers]
        shape = len(prefixes), width + min(steps, SPARE)
        layers = layers or [[t.new_zeros(shape[0], len(t), shape[1], t.shape[2]) for t in pair] for pair in pairs]
        paths = [path[common:] + (prefix_cache.length if prefix_cache else 0) for path in layout.paths]
        rows = np.repeat([filled[index] for index in batch], list(map(len, paths)))
        columns = np.concatenate([np.arange(width - len(path), width) for path in paths])
        # On the CPU, the indices serve every layer, on whichever GPU it lies.
        rows_at, columns_at, nodes = map(torch.as_tensor, (rows, columns, np.concatenate(paths)))
        for target, source in zip(chain.from_iterable(layers), chain.from_iterable(pairs), strict=True):
            target[rows_at, :, columns_at] = source.transpose(0, 1)[nodes]
    return roomy_cache(layers, width)


def _next(place: int | None) -> int | None:
    return None if place is None else place + 1
