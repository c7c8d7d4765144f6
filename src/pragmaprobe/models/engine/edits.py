"""Changes to a model's states, as data, and which of them are in force."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import torch
import xxhash
from jaxtyping import Float

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.model import Model, is_capturing

Tokens = Float[torch.Tensor, "token width"]
_ENDLESS = 2**62


@dataclass(frozen=True, eq=False)
class Projection:
    """Takes from each state the part of its distance from `centre` that `right` reads, along `left`."""

    centre: Float[torch.Tensor, "width"]
    right: Float[torch.Tensor, "rank width"]
    left: Float[torch.Tensor, "width rank"]


@dataclass(frozen=True, eq=False, repr=False)
class Edit:
    """Two edits are equal if they do the same. Its `repr` is a hash of that, and so can stand in a cache key."""

    layer: int
    start: int | None = -1
    """The first token, counted from the prompt's end: -1 is the prompt's last. None is the first of all."""
    stop: int | None = None
    """Counted alike: 0 ends with the prompt. None goes on through the reply."""
    put: Tokens | None = None
    remove: Projection | None = None
    add: Float[torch.Tensor, "width"] | Tokens | None = None
    inside: str | None = None
    """A module of the block after `layer`, whose input is edited in place of the layer itself."""
    name: str = ""
    """Keeps apart edits that do the same."""

    def span(self, prompt_length: int) -> range:
        first = 0 if self.start is None else prompt_length + self.start
        if first < 0:
            raise PragmaprobeError("A text has fewer tokens than the patch reaches back; patch a longer one.")
        return range(first, _ENDLESS if self.stop is None else prompt_length + self.stop)

    @property
    def differs_by_token(self) -> bool:
        return self.put is not None or (self.add is not None and self.add.ndim > 1)

    def apply(self, states: Tokens, offsets: torch.Tensor | slice = slice(None)) -> Tokens:
        """`offsets` are the tokens' places in the span. The sums are in float32, whatever the model's dtype."""
        device = states.device
        with torch.autocast(device.type, enabled=False):
            changed = states.float() if self.put is None else self.put[offsets].to(device)
            if part := self.remove:
                changed = (
                    changed - (changed - part.centre.to(device)) @ part.right.to(device).T @ part.left.to(device).T
                )
            if self.add is not None:
                changed = changed + (self.add[offsets] if self.add.ndim > 1 else self.add).to(device)
        return changed.to(states.dtype)

    @cached_property
    def _key(self) -> str:
        hasher = xxhash.xxh3_128(repr((self.layer, self.start, self.stop, self.inside, self.name)).encode())
        for values in (self.put, self.add, *(vars(self.remove).values() if self.remove else ())):
            if values is None:
                hasher.update(b"none")
            else:
                hasher.update(repr(values.shape).encode() + values.detach().cpu().numpy().tobytes())
        return hasher.hexdigest()

    def __repr__(self) -> str:
        return f"Edit({self._key})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Edit) and self._key == other._key

    def __hash__(self) -> int:
        return int(self._key[:15], 16)


# Kept by network, since `score` and `capture` wrap a bare network anew at every call.
_IN_FORCE: WeakKeyDictionary[torch.nn.Module, tuple[Edit, ...]] = WeakKeyDictionary()


def in_force(model: Model) -> tuple[Edit, ...]:
    return _IN_FORCE.get(model.network, ())


@contextmanager
def applying(model: Model, *edits: Edit) -> Iterator[None]:
    """Edit every pass that the engine makes with this network, until the block ends."""
    require_editable(model)
    if model.tracer and any(edit.put is not None or edit.remove for edit in edits):
        raise PragmaprobeError("Only steering runs through nnsight; pass the transformers model for other edits.")
    before = in_force(model)
    with model.network.register_forward_pre_hook(_refuse_direct_call):
        _IN_FORCE[model.network] = (*before, *edits)
        try:
            yield
        finally:
            _IN_FORCE[model.network] = before


def require_editable(model: Model) -> None:
    if model.anatomy.encoder_decoder:
        raise PragmaprobeError(f"{model.name} is an encoder-decoder; interventions need a decoder-only model.")


def require_unedited(model: Model) -> None:
    """For passes that go on from stored states."""
    require_editable(model)
    if in_force(model) or model.tracer:
        raise PragmaprobeError("This needs the plain transformers model, outside any `with` block of an edit.")


def _refuse_direct_call(network: torch.nn.Module, inputs: object) -> None:
    if not is_capturing():
        raise PragmaprobeError(
            "An edit cannot tell where the prompt ends in a direct call of the network, or in training. Inside the "
            "block, use pp.score, pp.capture or pp.generate."
        )
