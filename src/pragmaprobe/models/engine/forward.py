"""One forward pass over a layout, through the network's own `forward`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from jaxtyping import Float, Int
from transformers import DynamicCache

from pragmaprobe.caching import Arrays
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.anatomy import Site, by_token
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.head import float32_head
from pragmaprobe.models.engine.hooks import Places, editing, require_one_stream, starting, watching
from pragmaprobe.models.engine.layouts import Item, Layout, PrefixCache, tree_layout
from pragmaprobe.models.engine.tree import Ids
from pragmaprobe.models.model import Model


@dataclass(frozen=True)
class CaptureSpec:
    """Which layers to read."""

    layers: tuple[int, ...] = ()
    final_norm: bool = False
    site: Site = "residual"
    word_starts: bytes | None = None
    """A bit for each token of the vocabulary that begins with a space. With it, each answer token is scored apart."""


NO_LAYERS = CaptureSpec()
_ROWS_AT_ONCE = 8
"""Of predictions over the whole vocabulary, so that they stay in the processor's cache."""


@dataclass(frozen=True)
class Output:
    logprobs: Float[torch.Tensor, "item"]
    """Each answer's summed log-probability; 0 for an item that has none."""
    states: Float[torch.Tensor, "reader layer width"]
    """A row for each item that reads."""
    tokens: Float[torch.Tensor, "token 3"] = field(default_factory=lambda: torch.empty(0, 3))
    """For each answer token, in nats: its log-probability, the entropy there, and the log-probability of a space."""


@dataclass(frozen=True)
class Start:
    """A layer's states, before any edit of that layer, for a pass to go on from."""

    layer: int
    states: Float[torch.Tensor, "place width"]


@dataclass(frozen=True)
class Target:
    edit: Edit
    places: Int[np.ndarray, "token"]
    offsets: Int[np.ndarray, "token"]

    def locate(self, columns: int) -> Places:
        return self.places, self.offsets


class _AllRead(Exception):
    """Ends a pass that scores nothing at the last layer that it reads."""


def forward(
    model: Model,
    items: Sequence[Item],
    layout: Layout,
    capture_spec: CaptureSpec,
    network: torch.nn.Module | None = None,
    start: Start | None = None,
) -> Output:
    """Run one batch. `network` is a wrapper to call in place of the model's own, such as a trainer's."""
    scoring = any(item.answer for item in items)
    layers = capture_spec.layers if any(item.read for item in items) else ()
    read_at = torch.as_tensor(np.concatenate(layout.reads))
    states: dict[int, torch.Tensor] = {}

    def read(layer: int, hidden: torch.Tensor) -> None:
        states[layer] = span_means(by_token(model.anatomy, hidden)[read_at].float(), layout).to(model.device)
        if not scoring and layer == max(layers):
            raise _AllRead

    logprobs, tokens = torch.zeros(len(items), device=model.device), torch.empty(0, 3)
    reading = watching(model, layers, read, final_norm=capture_spec.final_norm, site=capture_spec.site)
    with edited(model, items, layout, start), reading, suppress(_AllRead):
        logits, rows = _logits(model, layout, model.network if network is None else network)
        answers = torch.tensor([token for item in items for token in item.answer], device=logits.device)
        if capture_spec.word_starts is None:
            scores = logits.log_softmax(-1)[rows, answers]
        else:
            totals, entropies, spaces = _summaries(logits, capture_spec.word_starts)[rows].T
            scores = logits[rows, answers] - totals
            tokens = torch.column_stack([scores, entropies, spaces])
        logprobs = answer_sums(items, scores).to(model.device)
    if missed := set(layers) - set(states):
        raise PragmaprobeError(f"A pass of {model.name} never reached layer {min(missed)}; read other layers.")
    if len({each.shape for each in states.values()}) > 1:
        raise PragmaprobeError(
            f"The layers of {model.name} to be read differ in width; read fewer at once, or leave final_norm off."
        )
    stacked = torch.stack([states[layer] for layer in layers], 1) if layers else torch.empty(0, 0, 0)
    return Output(logprobs, stacked, tokens)


def finite(model: Model, output: Output) -> Arrays:
    arrays = {name: values.cpu().numpy() for name, values in vars(output).items()}
    if not all(np.isfinite(values).all() for values in arrays.values()):
        raise PragmaprobeError(f"{model.name} gave values that are not finite in {model.dtype}.")
    return arrays


def joined(pieces: Sequence[Arrays]) -> Arrays:
    """A piece in which no item reads has no states."""
    return {
        name: np.concatenate([piece[name] for piece in pieces if piece[name].size] or [values])
        for name, values in pieces[0].items()
    }


def predictions(
    model: Model, items: Sequence[Item], layout: Layout, start: Start | None = None
) -> list[Float[torch.Tensor, "token vocabulary"]]:
    with edited(model, items, layout, start):
        logits, rows = _logits(model, layout, model.network)
    predicted = logits.log_softmax(-1)
    return [predicted[own] for own in rows.split([len(item.answer) for item in items])]


def states_at(model: Model, layout: Layout, layer: int, start: Start | None) -> Float[torch.Tensor, "place width"]:
    """Every place's state at one layer, with no edit."""
    found = []

    def read(layer: int, hidden: torch.Tensor) -> None:
        require_one_stream(model, hidden)
        found.append(hidden.flatten(0, -2).to(model.device))
        raise _AllRead

    with edited(model, (), layout, start), watching(model, [layer], read), suppress(_AllRead):
        model.network(**layout.inputs)
    return found[0]


@contextmanager
def edited(model: Model, items: Sequence[Item], layout: Layout, start: Start | None = None) -> Iterator[None]:
    edits = [(target.edit, target.locate) for target in targets(items, layout)]
    resumed = starting(model, start.layer, start.states) if start else nullcontext()
    with resumed, editing(model, edits), model.precision():
        yield


def targets(items: Sequence[Item], layout: Layout) -> list[Target]:
    """Where each edit applies. A node that several items share is edited once."""
    found: dict[tuple[tuple[Edit, ...], int], dict[int, int]] = {}
    for item, path in zip(items, layout.paths, strict=False):
        for index, span in enumerate(item.spans):
            offsets = found.setdefault((item.edits, index), {})
            offsets.update(zip(path[span.start : span.stop].tolist(), range(len(span)), strict=True))
    return [
        Target(edits[index], np.array(list(offsets)), np.array(list(offsets.values())))
        for (edits, index), offsets in found.items()
        if offsets
    ]


def span_means(tokens: Float[torch.Tensor, "token width"], layout: Layout) -> Float[torch.Tensor, "reader width"]:
    lengths = [len(places) for places in layout.reads if len(places)]
    return torch.stack([span.mean(0) for span in tokens.split(lengths)]) if len(tokens) > len(lengths) else tokens


def answer_sums(items: Sequence[Item], tokens: Float[torch.Tensor, "token"]) -> Float[torch.Tensor, "item"]:
    return torch.stack([answer.sum() for answer in tokens.split([len(item.answer) for item in items])])


def run_trunk(model: Model, prefix: Ids) -> PrefixCache:
    # A cache built without the configuration keeps every key; the tree's mask applies the sliding window.
    cache = DynamicCache()
    inputs = tree_layout(model, [Item(prefix)]).inputs | {"past_key_values": cache, "use_cache": True}
    if model.anatomy.keeps_logits:
        inputs["logits_to_keep"] = 1
    with model.precision():
        model.network(**inputs)
    return PrefixCache(len(prefix), [(layer.keys, layer.values) for layer in cache.layers])


def _summaries(logits: Float[torch.Tensor, "place vocabulary"], word_starts: bytes) -> Float[torch.Tensor, "place 3"]:
    """At each place: the log of the sum that normalises it, the entropy, and the log-probability of a space."""
    bits = np.unpackbits(np.frombuffer(word_starts, np.uint8), count=logits.shape[1])
    begins_a_word, found = torch.as_tensor(bits, device=logits.device).float(), []
    for piece in logits.split(_ROWS_AT_ONCE if logits.device.type == "cpu" else len(logits)):
        highest = piece.amax(-1)
        below = piece - highest[:, None]
        weights = below.exp()
        total = weights.sum(-1)
        space = ((weights * begins_a_word).sum(-1) / total).clamp(min=torch.finfo(total.dtype).tiny)
        entropy = total.log() - weights.mul_(below).nansum(-1) / total
        found.append(torch.column_stack([highest + total.log(), entropy, space.log()]))
    return torch.cat(found)


def _encoded(model: Model, inputs: dict[str, Any], rows: torch.Tensor) -> dict[str, Any]:
    """Encode each prompt once, for all its answers."""
    mask = inputs["attention_mask"]
    states = model.network.get_encoder()(input_ids=inputs["input_ids"], attention_mask=mask).last_hidden_state
    return inputs | {"input_ids": None, "attention_mask": mask[rows], "encoder_outputs": (states[rows.cpu()],)}


def _logits(model: Model, layout: Layout, network: torch.nn.Module) -> tuple[torch.Tensor, torch.Tensor]:
    """In float32, at each place that predicts, and each answer token's row among them."""
    places, place_of_token = np.unique(np.concatenate(layout.predictors), return_inverse=True)
    rows, columns = np.divmod(places, layout.columns)
    inputs = layout.inputs
    if layout.encoder_rows is not None:
        inputs = _encoded(model, inputs, layout.encoder_rows)
    if model.anatomy.keeps_logits:
        kept, columns = np.unique(columns, return_inverse=True)
        # A device map would move a tensor to the first GPU, and leaves the last states on another.
        is_spread = hasattr(model.network, "_hf_hook")
        inputs = inputs | {"logits_to_keep": kept.tolist() if is_spread else torch.as_tensor(kept)}
    with float32_head(model):
        logits = network(**inputs).logits
    wanted = logits.flatten(0, 1)
    if len(wanted) != len(places):
        wanted = wanted[torch.as_tensor(rows * logits.shape[1] + columns, device=logits.device)]
    return wanted.float(), torch.as_tensor(place_of_token, device=logits.device)
