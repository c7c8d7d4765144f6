"""The output of the blocks below the tuned ones, computed once for all steps, epochs and arms."""

from collections.abc import Collection, Sequence

import numpy as np
import torch
from jaxtyping import Float

from pragmaprobe.caching import Arrays
from pragmaprobe.data.mapped import on_disk, release
from pragmaprobe.models.anatomy import TESTED_FAMILIES
from pragmaprobe.models.batching import plan
from pragmaprobe.models.engine.cache import cache_for
from pragmaprobe.models.engine.forward import NO_LAYERS, Start, finite, forward, joined
from pragmaprobe.models.engine.hooks import has_foreign_hooks, watching
from pragmaprobe.models.engine.layouts import Item, Layout
from pragmaprobe.models.engine.oom_retry import OomRetry
from pragmaprobe.models.engine.tree import count_nodes, grow
from pragmaprobe.models.model import Model
from pragmaprobe.processes import process_group
from pragmaprobe.progress import Advance, ignore

LARGEST_LAYER = 2 * 2**30
"""In bytes, on disk. It is a limit on each layer, so that no arm's result depends on which other arms there are."""


def can_freeze(model: Model, items: Sequence[Item]) -> bool:
    """Each of several processes would have to compute every question's states."""
    size = 4 * count_nodes([item.route for item in items]) * model.width
    plain = model.anatomy.family in TESTED_FAMILIES and not (model.tracer or has_foreign_hooks(model))
    return plain and process_group().size == 1 and size <= LARGEST_LAYER


class Frozen:
    """Every token's state at some layers, kept from the pass that scores the reference.

    Where the cache had a batch's scores, its states are computed when they are first needed, in that same batch.
    """

    def __init__(self, model: Model, items: Sequence[Item], layers: Collection[int]) -> None:
        self._model, self._items, self._layers = model, items, sorted(layers)
        self._plan, self._shrinking = plan(model, items, reuse_trunk=False), OomRetry()
        self._places: dict[tuple[int, ...], tuple[int, np.ndarray]] = {}
        size = 0
        for number, indices in enumerate(self._plan.batches):
            routes = [items[index].route for index in indices]
            tree = grow(routes)
            self._places |= {route: (number, size + path) for route, path in zip(routes, tree.paths, strict=True)}
            size += len(tree.tokens)
        width = model.width
        self._states = {layer: on_disk((size, width)) for layer in self._layers}
        self._filled: set[int] = set()

    def logprobs(self, advance: Advance = ignore) -> Float[np.ndarray, "item"]:
        store, found = cache_for(self._model), np.zeros(len(self._items))
        for number, indices in enumerate(self._plan.batches):
            key = (self._plan.tree, 0, NO_LAYERS, [self._items[index] for index in indices])
            if not (arrays := store and store.get(key)):
                arrays = self._fill(number)
                if store:
                    store.put(key, arrays)
            found[indices] = arrays["logprobs"]
            advance((number + 1) / len(self._plan.batches))
        return found

    def scores(self, tuned: Model, layer: int, items: Sequence[Item]) -> Float[np.ndarray, "item"]:
        """Score some of the items with a model that has this one's blocks up to `layer`."""
        job, found = plan(tuned, items, reuse_trunk=False), np.zeros(len(items))

        def one_pass(piece: Sequence[Item]) -> Arrays:
            layout = job.layout(tuned, piece)
            with tuned.reading():
                return finite(tuned, forward(tuned, piece, layout, NO_LAYERS, start=self.start(layer, piece, layout)))

        for indices in job.batches:
            found[indices] = joined(self._shrinking.pieces(one_pass, [items[index] for index in indices]))["logprobs"]
        return found

    def start(self, layer: int, items: Sequence[Item], layout: Layout) -> Start | None:
        if layer not in self._states:
            return None
        source = np.zeros(layout.size, dtype=int)
        for item, path in zip(items, layout.paths, strict=True):
            number, source[path] = self._places[item.route]
            if number not in self._filled:
                self._fill(number)
        states = torch.as_tensor(self._states[layer][source], device=self._model.device)
        release(self._states[layer])
        return Start(layer, states)

    def _fill(self, number: int) -> Arrays:
        batch = [self._items[index] for index in self._plan.batches[number]]
        arrays = joined(self._shrinking.pieces(self._run, batch))
        self._filled.add(number)
        return arrays

    def _run(self, batch: Sequence[Item]) -> Arrays:
        model, layout = self._model, self._plan.layout(self._model, batch)
        places, first = np.unique(np.concatenate([self._places[item.route][1] for item in batch]), return_index=True)
        nodes = np.concatenate(layout.paths)[first]

        def keep(layer: int, hidden: torch.Tensor) -> None:
            self._states[layer][places] = hidden.flatten(0, -2)[nodes].float().cpu().numpy()
            release(self._states[layer])

        with model.reading(), watching(model, self._layers, keep):
            return finite(model, forward(model, batch, layout, NO_LAYERS))
