"""Take sequences up through the layers once, and finish any number of edited passes from where they stand."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain, groupby

import numpy as np
import torch
from jaxtyping import Float, Int

from pragmaprobe.caching import Arrays, Store
from pragmaprobe.models.batching import plan
from pragmaprobe.models.engine.edits import require_unedited
from pragmaprobe.models.engine.engine import Readout
from pragmaprobe.models.engine.forward import (
    NO_LAYERS,
    CaptureSpec,
    Start,
    finite,
    forward,
    joined,
    predictions,
    states_at,
)
from pragmaprobe.models.engine.layouts import Item, Layout
from pragmaprobe.models.engine.oom_retry import OomRetry
from pragmaprobe.models.model import Model
from pragmaprobe.progress import Advance, ignore

States = Float[torch.Tensor, "place width"]


class LayerwisePass:
    """Every token's state at one layer, and no other, so that memory does not grow with the depth.

    An item's edits only keep it apart from the others here: the caller changes the states in place.
    """

    def __init__(self, model: Model, items: Sequence[Item], store: Store | None = None) -> None:
        require_unedited(model)
        self.model, self._store, self._shrinking = model, store, OomRetry()
        self._plan = plan(model, items, reuse_trunk=False)
        self._batches: list[list[Item]] = []
        self._paths: dict[tuple[int, ...], np.ndarray] = {}
        self._size = 0
        for indices in self._plan.batches:
            batch = [items[index] for index in indices]
            layout = self._plan.layout(model, batch)
            self._paths |= {item.route: self._size + path for item, path in zip(batch, layout.paths, strict=True)}
            self._batches.append(batch)
            self._size += layout.size
        self._at: Start | None = None

    def places(self, item: Item) -> Int[np.ndarray, "token"]:
        return self._paths[item.route]

    def states(self, layer: int) -> States:
        """Going up runs only the blocks between. Going down starts again."""
        at = self._at if self._at and self._at.layer <= layer else None
        if at is None or at.layer < layer:
            self._at = at = Start(layer, self._raised(at, layer))
        return at.states

    def branch(self, layer: int, items: Sequence[Item]) -> "LayerwisePass":
        """A pass of these items, from the states that their unedited copies have here."""
        other = LayerwisePass(self.model, items)
        source = np.zeros(other._size, dtype=int)
        for item in items:
            source[other.places(item)] = self._paths[item.ids]
        other._at = Start(layer, self.states(layer)[source])
        return other

    def finish(
        self, items: Sequence[Item], capture_spec: CaptureSpec = NO_LAYERS, advance: Advance = ignore
    ) -> Readout:
        """As `engine.run` on edited copies of the pass's items, without the blocks below each one's first edit."""
        logprobs, done = np.zeros(len(items)), 0
        states: dict[int, np.ndarray] = {}
        for layer, indices in self._in_batches(items, capture_spec):
            batch = [items[index] for index in indices]
            arrays = self._finished(batch, layer, capture_spec)
            logprobs[indices] = arrays["logprobs"]
            states |= dict(zip((index for index in indices if items[index].read), arrays["states"], strict=False))
            advance((done := done + len(batch)) / len(items))
        return Readout(logprobs, np.array([states[index] for index in sorted(states)], dtype=np.float32))

    def predictions(self, items: Sequence[Item]) -> Iterator[tuple[int, Float[torch.Tensor, "token vocabulary"]]]:
        """Each item's index, with the log-probabilities of all tokens at each place of its answer."""

        def one_pass(layer: int, piece: Sequence[Item]) -> list[torch.Tensor]:
            with self.model.reading():
                return predictions(self.model, piece, *self._laid_out(piece, layer, layer))

        for layer, indices in self._in_batches(items):
            found = self._shrinking.pieces(partial(one_pass, layer), [items[index] for index in indices])
            yield from zip(indices, chain.from_iterable(found), strict=True)

    def lens(self, layer: int) -> Float[np.ndarray, "item"]:
        """The log-probability of each of the pass's answers, if this layer were the last."""
        found = [self._finished(batch, layer, NO_LAYERS, self.model.depth)["logprobs"] for batch in self._batches]
        return np.concatenate(found)[np.argsort(np.concatenate(self._plan.batches))]

    def _raised(self, at: Start | None, layer: int) -> States:
        raised: list[States] = []

        def one_pass(piece: Sequence[Item]) -> None:
            layout = self._plan.layout(self.model, piece)
            own, first = np.unique(np.concatenate(layout.paths), return_index=True)
            source = np.zeros(layout.size, dtype=int)
            source[own] = np.concatenate([self.places(item) for item in piece])[first]
            found = states_at(self.model, layout, layer, at and Start(at.layer, at.states[source]))
            if not raised:
                raised.append(found.new_zeros(self._size, found.shape[1]))
            # Two pieces may each run a prefix that is one place here.
            places, once = np.unique(source[own], return_index=True)
            raised[0][places] = found[own[once]]

        with self.model.reading():
            for batch in self._batches:
                self._shrinking.pieces(one_pass, batch)
        return raised[0]

    def _in_batches(
        self, items: Sequence[Item], capture_spec: CaptureSpec = NO_LAYERS
    ) -> Iterator[tuple[int, list[int]]]:
        def first_layer(index: int) -> int:
            return min([*(edit.layer for edit in items[index].edits), *capture_spec.layers], default=0)

        for layer, group in groupby(sorted(range(len(items)), key=first_layer), first_layer):
            indices = list(group)
            for batch in plan(self.model, [items[index] for index in indices], reuse_trunk=False).batches:
                yield layer, [indices[index] for index in batch]

    def _laid_out(self, batch: Sequence[Item], layer: int, as_layer: int) -> tuple[Layout, Start]:
        layout = self._plan.layout(self.model, batch)
        source = np.zeros(layout.size, dtype=int)
        for item, path in zip(batch, layout.paths, strict=True):
            source[path] = self._paths[item.ids]
        return layout, Start(as_layer, self.states(layer)[source])

    def _finished(
        self, batch: Sequence[Item], layer: int, capture_spec: CaptureSpec, as_layer: int | None = None
    ) -> Arrays:
        key = ("layerwise", self._plan.tree, layer, as_layer, capture_spec, batch)
        if self._store and (held := self._store.get(key)):
            return held

        def one_pass(piece: Sequence[Item]) -> Arrays:
            layout, start = self._laid_out(piece, layer, layer if as_layer is None else as_layer)
            with self.model.reading():
                return finite(self.model, forward(self.model, piece, layout, capture_spec, start=start))

        arrays = joined(self._shrinking.pieces(one_pass, batch))
        if self._store:
            self._store.put(key, arrays)
        return arrays
