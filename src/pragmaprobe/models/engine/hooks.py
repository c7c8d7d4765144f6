"""The one set of hooks on the residual stream. No hook outlives its `with` block."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import numpy as np
import torch
from jaxtyping import Int
from torch.utils.hooks import RemovableHandle

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.anatomy import TESTED_FAMILIES, Site, sublayer
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.model import Model

_KNOWN_HOOKS = {"pragmaprobe", "torch", "transformers", "peft", "accelerate", "nnsight"}

Visitor = Callable[[int, torch.Tensor], object]
"""Called with a layer's number and its states, [row, column, width], which it may change in place."""
Places = tuple[Int[np.ndarray, "token"], Int[np.ndarray, "token"]]
"""Indices into the flattened rows, and each one's offset in an edit's span."""
Locator = Callable[[int], Places]
"""Told how many columns the pass has."""


@contextmanager
def watching(
    model: Model, layers: Sequence[int], visit: Visitor, *, final_norm: bool = False, site: Site = "residual"
) -> Iterator[None]:
    """Show `visit` each of these layers during a forward pass. Hooks run in the order in which they were set.

    Layer 0 is the first block's input, and layer i the output of block i. With `final_norm`, the last layer is the
    final norm's output instead. At another `site`, layer i is what block i's attention or MLP adds.
    """

    def after(layer: int, module: torch.nn.Module, args: tuple[Any, ...], output: Any) -> None:
        visit(layer, output if isinstance(output, torch.Tensor) else output[0])

    def after_norm(module: torch.nn.Module, args: tuple[Any, ...], output: Any) -> None:
        # A network may put its embeddings through the same norm.
        if begun:
            after(model.depth, module, args, output)

    begun: list[bool] = []
    with ExitStack() as hooks:
        blocks = model.blocks
        for layer in set(layers):
            if site != "residual":
                part = blocks[layer - 1].get_submodule(str(sublayer(blocks[layer - 1], site)))
                hooks.enter_context(part.register_forward_hook(partial(after, layer)))
            elif final_norm and layer == len(blocks):
                hooks.enter_context(_on_input(blocks[0], lambda _: begun.append(True)))
                hooks.enter_context(_final_norm(model).register_forward_hook(after_norm))
            elif layer == 0 or layer in model.anatomy.read_late:
                following = blocks[layer] if layer < len(blocks) else _final_norm(model)
                hooks.enter_context(_on_input(following, partial(visit, layer)))
            else:
                hooks.enter_context(blocks[layer - 1].register_forward_hook(partial(after, layer)))
        yield


@contextmanager
def editing(model: Model, edits: Sequence[tuple[Edit, Locator]]) -> Iterator[None]:
    def change(edit: Edit, locate: Locator, layer: int, hidden: torch.Tensor) -> None:
        require_one_stream(model, hidden)
        places, offsets = locate(hidden.shape[1])
        cells = tuple(torch.as_tensor(part, device=hidden.device) for part in np.divmod(places, hidden.shape[1]))
        hidden[cells] = edit.apply(hidden[cells], torch.as_tensor(offsets))

    with ExitStack() as hooks:
        for edit, locate in edits:
            visit = partial(change, edit, locate)
            if edit.inside:
                module = model.blocks[edit.layer].get_submodule(edit.inside)
                hooks.enter_context(_on_input(module, partial(visit, edit.layer)))
            else:
                hooks.enter_context(watching(model, [edit.layer], visit))
        yield


@contextmanager
def starting(model: Model, layer: int, states: torch.Tensor) -> Iterator[None]:
    """Put these states in a layer's place. The blocks below then have nothing to give, and are passed over.

    In an untested family they still run, as they may hand on more than their states.
    """
    passed = model.blocks[:layer] if model.anatomy.family in TESTED_FAMILIES else ()
    own = [vars(block).get("forward") for block in passed]
    try:
        for block in passed:
            vars(block)["forward"] = _unchanged
        with watching(model, [layer], lambda _, hidden: hidden.copy_(states.view(hidden.shape))):
            yield
    finally:
        for block, forward in zip(passed, own, strict=True):
            del vars(block)["forward"]
            vars(block).update({"forward": forward} if forward else {})


def require_one_stream(model: Model, hidden: torch.Tensor) -> None:
    if hidden.dim() > 3:
        raise PragmaprobeError(
            f"{model.name} has several residual streams for each token, and an edit or the logit lens needs one. "
            "Capture, scoring and generation work."
        )


def has_foreign_hooks(model: Model) -> bool:
    """Whether somebody else's hook, or TransformerLens's own code, may be changing the output."""
    return type(model.blocks[0]).__module__.startswith("transformer_lens.") or any(
        not getattr(hook, "__module__", "").startswith(("transformers.", Edit.__module__))
        for module in model.network.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )


def has_users_hooks(model: Model) -> bool:
    """Whether there is a hook that may take a row for one whole text, as in `output[:, -1] += vector`."""
    hooks = (
        getattr(hook, "func", hook)
        for module in model.network.modules()
        for hook in (*module._forward_hooks.values(), *module._forward_pre_hooks.values())
    )
    return any(str(getattr(hook, "__module__", "")).partition(".")[0] not in _KNOWN_HOOKS for hook in hooks)


def final_norm_name(model: Model) -> str:
    if model.anatomy.final_norm is None:
        raise PragmaprobeError(f"No final norm was found in {model.name}; leave final_norm off.")
    return model.anatomy.final_norm


def _final_norm(model: Model) -> torch.nn.Module:
    return model.network.get_submodule(final_norm_name(model))


def _on_input(module: torch.nn.Module, visit: Callable[[torch.Tensor], object]) -> RemovableHandle:
    def before(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        visit(args[0] if args else kwargs["hidden_states"])

    return module.register_forward_pre_hook(before, with_kwargs=True)


def _unchanged(hidden_states: torch.Tensor, *args: Any, **kwargs: Any) -> torch.Tensor:
    return hidden_states
