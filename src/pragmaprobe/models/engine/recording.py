"""Run sequences once, so that their edited copies need neither the layers below an edit nor the tokens before it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from jaxtyping import Float, Int
from transformers import DynamicCache

from pragmaprobe.caching import Arrays, Store
from pragmaprobe.data.mapped import LARGEST_IN_MEMORY, on_disk, release
from pragmaprobe.models.anatomy import TESTED_FAMILIES
from pragmaprobe.models.batching import plan, row_budget, shares_keys
from pragmaprobe.models.engine.edits import require_unedited
from pragmaprobe.models.engine.forward import NO_LAYERS, Start, finite, forward, joined
from pragmaprobe.models.engine.hooks import require_one_stream, watching
from pragmaprobe.models.engine.layouts import Item, KeysValues, Layout, resumed_layout
from pragmaprobe.models.engine.oom_retry import OomRetry
from pragmaprobe.models.engine.tree import Ids, count_nodes, grow, split_into_trees
from pragmaprobe.models.model import Model
from pragmaprobe.progress import Advance, ignore

MOST_HELD = 4
"""A resumed row may hold this many times the usual number of nodes, if most of them do not run."""


@dataclass(eq=False)
class Recording:
    """Each token's states at some layers, and its keys and values. It holds no weights, and so can outlive them.

    Build one with `record`. A large one lies on disk.
    """

    places: dict[Ids, Int[np.ndarray, "token"]]
    """By an item's ids. Equal prefixes have the same places, and so exactly the same states."""
    has_keys: bool
    """Without them, an edited copy runs all its tokens."""
    is_large: bool
    size: int
    logprobs: dict[tuple[Ids, Ids], float] = field(default_factory=dict)
    """By prompt and answer."""
    _arrays: dict[tuple[str, int], np.ndarray] = field(default_factory=dict)
    _devices: dict[int, torch.device] = field(default_factory=dict)
    _oom_retry: OomRetry = field(default_factory=OomRetry)

    def states(self, layer: int, places: Int[np.ndarray, "place"]) -> Float[torch.Tensor, "place width"]:
        """In float32, on the CPU."""
        return self._read("states", layer, places)

    def unedited(self, items: Sequence[Item]) -> Float[np.ndarray, "item"]:
        return np.array([self.logprobs[item.prompt, item.answer] for item in items])

    def finish(
        self, model: Model, items: Sequence[Item], store: Store | None = None, advance: Advance = ignore
    ) -> Float[np.ndarray, "item"]:
        """Score the answers of copies of the recorded items, each of which has an edit."""

        def one_pass(piece: Sequence[Item]) -> Arrays:
            layout, start = self._laid_out(model, piece)
            return finite(model, forward(model, piece, layout, NO_LAYERS, start=start))

        logprobs, done = np.zeros(len(items)), 0
        with model.reading():
            for indices in self._batches(model, items):
                batch = [items[index] for index in indices]
                key = ("resumed", self.has_keys, batch)
                if not (arrays := store and store.get(key)):
                    arrays = joined(self._oom_retry.pieces(one_pass, batch))
                    if store:
                        store.put(key, arrays)
                logprobs[indices] = arrays["logprobs"]
                advance((done := done + len(batch)) / len(items))
        return logprobs

    def backward(self, model: Model, items: Sequence[Item], weights: Float[np.ndarray, "item"]) -> None:
        """As `finish`, and add to the edits' gradient that of the log-probabilities' weighted sum."""

        def one_pass(indices: Sequence[int]) -> None:
            batch = [items[index] for index in indices]
            layout, start = self._laid_out(model, batch)
            logprobs = forward(model, batch, layout, NO_LAYERS, start=start).logprobs
            # Several batches can share a part of the graph: that which makes an edit.
            (logprobs * logprobs.new_tensor(weights[list(indices)])).sum().backward(retain_graph=True)

        for indices in self._batches(model, items):
            self._oom_retry.pieces(one_pass, indices)

    def _batches(self, model: Model, items: Sequence[Item]) -> list[list[int]]:
        if not items:
            return []
        if not self.has_keys:
            return plan(model, items, reuse_trunk=False).batches
        routes = [item.route for item in items]
        nodes = count_nodes(routes)
        running = nodes - count_nodes([item.ids[: _first_edited(item)] for item in items])
        size = int(row_budget(model) * min(nodes / running, MOST_HELD))
        return split_into_trees(routes, min(size, model.anatomy.context_length or size))

    def _laid_out(self, model: Model, batch: Sequence[Item]) -> tuple[Layout, Start]:
        layer = min(edit.layer for item in batch for edit in item.edits)
        layout = self._resumed(model, batch, layer) if self.has_keys else plan(model, batch).layout(model, batch)
        source = np.zeros(layout.size, dtype=int)
        for item, path in zip(batch, layout.paths, strict=True):
            source[path[path >= 0]] = self.places[item.ids][path >= 0]
        return layout, Start(layer, self.states(layer, source).to(model.device))

    def _resumed(self, model: Model, batch: Sequence[Item], layer: int) -> Layout:
        tree = grow([item.route for item in batch])
        recorded = np.full(len(tree.tokens), -1)
        for item, path in zip(batch, tree.paths, strict=True):
            first = _first_edited(item)
            recorded[path[:first]] = self.places[item.ids][:first]
        held = np.flatnonzero(recorded >= 0)

        def keys_and_values(block: int) -> KeysValues:
            keys, values = (self._read(kind, block, recorded[held]).transpose(0, 1) for kind in ("keys", "values"))
            return keys[None].to(self._devices[block], model.dtype), values[None].to(self._devices[block], model.dtype)

        blocks = [block for block in self._devices if block >= _first_block(model, layer)]
        return resumed_layout(model, batch, tree, held, {block: keys_and_values(block) for block in blocks})

    def _read(self, kind: str, index: int, places: np.ndarray) -> torch.Tensor:
        array = self._arrays[kind, index]
        return torch.from_numpy(array).index_select(0, torch.as_tensor(places))

    def _write(self, kind: str, index: int, places: np.ndarray, values: torch.Tensor) -> None:
        if (kind, index) not in self._arrays:
            shape = (self.size, *values.shape[1:])
            self._arrays[kind, index] = on_disk(shape) if self.is_large else np.empty(shape, np.float32)
        self._arrays[kind, index][places] = values.float().cpu().numpy()
        release(self._arrays[kind, index])

    def _take(self, model: Model, batch: Sequence[Item], layout: Layout, layers: Collection[int]) -> None:
        places, first = np.unique(np.concatenate([self.places[item.ids] for item in batch]), return_index=True)
        nodes = torch.as_tensor(np.concatenate(layout.paths)[first])

        def keep(layer: int, hidden: torch.Tensor) -> None:
            require_one_stream(model, hidden)
            self._write("states", layer, places, hidden.flatten(0, -2)[nodes])

        # A cache built without the configuration keeps every key; the tree's mask applies the sliding window.
        cache = DynamicCache()
        if self.has_keys:
            layout.inputs.update(past_key_values=cache, use_cache=True)
        with watching(model, list(layers), keep):
            logprobs = finite(model, forward(model, batch, layout, NO_LAYERS))["logprobs"].tolist()
        self.logprobs |= {(item.prompt, item.answer): own for item, own in zip(batch, logprobs, strict=True)}
        for block, own in enumerate(cache.layers):
            if block >= _first_block(model, min(layers)):
                self._devices[block] = own.keys.device
                self._write("keys", block, places, own.keys[0].transpose(0, 1)[nodes])
                self._write("values", block, places, own.values[0].transpose(0, 1)[nodes])


def record(model: Model, items: Sequence[Item], layers: Collection[int], advance: Advance = ignore) -> Recording:
    """Score the items, and keep all that edits at these layers go on from."""
    require_unedited(model)
    job, sequences = plan(model, items, reuse_trunk=False), list(dict.fromkeys(item.ids for item in items))
    tree, has_keys = grow(sequences), job.tree and shares_keys(model, max(map(len, sequences)))
    is_large = recorded_bytes(model, len(tree.tokens), layers) > LARGEST_IN_MEMORY
    recording = Recording(dict(zip(sequences, tree.paths, strict=True)), has_keys, is_large, len(tree.tokens))

    def take(piece: Sequence[Item]) -> None:
        recording._take(model, piece, job.layout(model, piece), layers)

    oom_retry = OomRetry()
    with model.reading():
        for done, indices in enumerate(job.batches, 1):
            oom_retry.pieces(take, [items[index] for index in indices])
            advance(done / len(job.batches))
    return recording


def recorded_bytes(model: Model, nodes: int, layers: Collection[int]) -> int:
    """Needs no weights."""
    share_of_blocks = 1 - _first_block(model, min(layers)) / model.depth
    return int(4 * nodes * (len(layers) * model.width + share_of_blocks * model.anatomy.cached_per_token))


def _first_edited(item: Item) -> int:
    return min(span.start for span in item.spans)


def _first_block(model: Model, layer: int) -> int:
    """The index of the first block that runs when a pass goes on from this layer."""
    return layer if model.anatomy.family in TESTED_FAMILIES else 0
