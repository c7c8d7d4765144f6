"""Compare the tree with the padded path on first use, for the sake of architectures that nobody has tested."""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch

from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.models.anatomy import TESTED_FAMILIES, Anatomy, Site, sublayer
from pragmaprobe.models.devices import is_out_of_memory
from pragmaprobe.models.engine.forward import CaptureSpec, Output, forward, run_trunk
from pragmaprobe.models.engine.hooks import watching
from pragmaprobe.models.engine.layouts import Item, padded_layout, tree_layout
from pragmaprobe.models.model import Model

_TOLERANCE = {torch.bfloat16: 5e-2, torch.float16: 1e-2}


@dataclass(frozen=True)
class Verdict:
    obstacle: str | None
    """Why the model must take the padded path, if it must."""
    prefix_cache: bool = False
    """Whether a common prefix can be reused through the KV cache."""


# The forks of a model share its anatomy, and so its verdict.
_VERDICTS: WeakKeyDictionary[Anatomy, dict[torch.dtype, Verdict]] = WeakKeyDictionary()


def verdict(model: Model, budget: int) -> Verdict:
    known = _VERDICTS.setdefault(model.anatomy, {})
    if model.dtype not in known:
        with model.reading():
            known[model.dtype] = _compare(model, budget)
    return known[model.dtype]


def _compare(model: Model, budget: int) -> Verdict:
    anatomy = model.anatomy
    if anatomy.encoder_decoder:
        return Verdict(anatomy.tree_obstacle)
    # An unknown family may limit attention by a node's place in the row, which only a full row shows.
    quick = anatomy.family in TESTED_FAMILIES or anatomy.tree_obstacle
    items = _trial_items(model, branches=2 if quick else max(2, budget // 8 - 1))
    capture_spec = CaptureSpec((model.depth,))
    visited: list[int] = []
    with watching(model, range(model.depth + 1), lambda layer, _: visited.append(layer)):
        padded = forward(model, items, padded_layout(model, items), capture_spec)
    if visited != list(range(model.depth + 1)):
        raise PragmaprobeError(
            f"{model.name} does not run each of its blocks once, in order; use another architecture."
        )
    if not torch.isfinite(padded.states).all():
        raise PragmaprobeError(f"{model.name} gives values that are not finite; check its weights, or use float32.")
    if not _close(model, padded.states[0], padded.states[1]):
        raise PragmaprobeError(
            f"{model.name} looks ahead, like a masked language model, and cannot continue a text; use a causal model."
        )
    if anatomy.tree_obstacle:
        return Verdict(anatomy.tree_obstacle)

    def obstacle(with_trunk: bool) -> str | None:
        # Whatever an unknown architecture raises on a tree mask, the padded path still serves it.
        try:
            prefix_cache = run_trunk(model, items[0].prompt[:2]) if with_trunk else None
            packed = forward(model, items, tree_layout(model, items, prefix_cache), capture_spec)
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return f"it refused a tree mask ({first_line(error)})"
        return None if _agree(model, packed, padded) else "a trial tree gave other numbers than padded rows"

    reason = obstacle(with_trunk=False)
    return Verdict(reason, prefix_cache=reason is None and obstacle(with_trunk=True) is None)


def require_sublayers(model: Model, site: Site) -> None:
    """Needs no weights."""
    if site != "residual" and (model.tracer or not all(sublayer(block, site) for block in model.blocks)):
        cause = "runs through nnsight" if model.tracer else "has blocks whose parts pragmaprobe does not know"
        raise PragmaprobeError(f"{model.name} {cause}, so only the site 'residual' can be read.")


def require_site(model: Model, site: Site) -> None:
    """In an untested family, a module's name is no proof: each block must add just these two outputs to its input."""
    require_sublayers(model, site)
    if site == "residual" or model.anatomy.family in TESTED_FAMILIES or model.anatomy.masked:
        return
    items, layers = _trial_items(model, 1)[:1], tuple(range(model.depth + 1))
    specs = CaptureSpec(layers), CaptureSpec(layers[1:], site="attention"), CaptureSpec(layers[1:], site="mlp")
    with model.reading():
        stream, attention, mlp = (forward(model, items, padded_layout(model, items), spec).states for spec in specs)
    if attention.shape != stream[:, 1:].shape or not _close(model, stream[:, :-1] + attention + mlp, stream[:, 1:]):
        raise PragmaprobeError(
            f"The blocks of {model.name} do more than add their attention's and their MLP's output, so only the site "
            "'residual' can be read."
        )


def _trial_items(model: Model, branches: int) -> list[Item]:
    """Branches of 8 tokens on a stem of 4. The first two items read the same token, before different futures."""
    words = np.setdiff1d(np.arange(min(len(model.tokenizer), 5000)), model.tokenizer.all_special_ids)
    draws = np.random.default_rng(0).choice(words, size=(branches + 1, 9)).tolist()
    stem = tuple(draws[0][:4])
    sharing = [Item(stem + tuple(draw[:2]), (), range(3, 4)) for draw in draws[1:3]]
    return sharing + [Item(stem + tuple(draw[:7]), tuple(draw[7:]), range(10, 11)) for draw in draws[1:]]


def _agree(model: Model, first: Output, second: Output) -> bool:
    return _close(model, first.states, second.states) and _close(model, first.logprobs, second.logprobs)


def _close(model: Model, first: torch.Tensor, second: torch.Tensor) -> bool:
    return bool(((first - second).norm(dim=-1) <= _TOLERANCE.get(model.dtype, 1e-4) * second.norm(dim=-1)).all())
