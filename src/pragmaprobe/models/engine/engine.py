"""Run a job of items: planned into batches, cached, and returned in input order."""

import functools
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from jaxtyping import Float

from pragmaprobe.caching import Arrays
from pragmaprobe.data.mapped import allocate, release
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.batching import plan
from pragmaprobe.models.engine.cache import cache_for
from pragmaprobe.models.engine.edits import in_force
from pragmaprobe.models.engine.forward import NO_LAYERS, CaptureSpec, Start, finite, forward, joined, run_trunk
from pragmaprobe.models.engine.head import float32_head
from pragmaprobe.models.engine.layouts import Item, Layout, PrefixCache, padded_layout
from pragmaprobe.models.engine.oom_retry import OomRetry
from pragmaprobe.models.engine.packing_check import require_site
from pragmaprobe.models.engine.tracing import trace
from pragmaprobe.models.model import Model
from pragmaprobe.processes import process_group, shared_out
from pragmaprobe.progress import Advance, ignore
from pragmaprobe.storage import digest


@dataclass(frozen=True)
class Readout:
    logprobs: Float[np.ndarray, "item"]
    states: Float[np.ndarray, "reader layer width"]
    """A row for each item that reads, in float32. Large results are mapped from disk."""
    tokens: Float[np.ndarray, "token 3"] = field(default_factory=lambda: np.empty((0, 3), np.float32))
    """As in `Output`, for all the answers in turn."""


def run(
    model: Model,
    items: Sequence[Item],
    capture_spec: CaptureSpec = NO_LAYERS,
    *,
    cache: bool = True,
    budget: int | None = None,
    advance: Advance = ignore,
) -> Readout:
    if edits := in_force(model):
        items = [replace(item, edits=edits + item.edits) for item in items]
    job = plan(model, items, budget=budget)
    require_site(model, capture_spec.site)
    store = cache_for(model) if cache else None
    row_of_item = np.cumsum([bool(item.read) for item in items]) - 1
    logprobs, oom_retry = np.zeros(len(items)), OomRetry()
    states = np.empty((0, 0, 0), dtype=np.float32)
    ends = np.cumsum([0, *(len(item.answer) for item in items)])
    tokens = np.empty((0 if capture_spec.word_starts is None else ends[-1], 3), dtype=np.float32)
    if process_group().size > 1 and len(set(process_group().gather(digest([job, capture_spec, items])))) > 1:
        raise PragmaprobeError("The processes have different inputs; give all the same, and each gets every result.")

    @functools.cache
    def prefix_cache() -> PrefixCache | None:
        return run_trunk(model, items[0].ids[: job.prefix_cache]) if job.prefix_cache else None

    def one_pass(batch: Sequence[Item]) -> Arrays:
        layout = job.layout(model, batch, prefix_cache())
        if model.tracer is None:
            return finite(model, forward(model, batch, layout, capture_spec))
        with nullcontext() if model.tracer.remote else float32_head(model):
            return finite(model, trace(model, model.tracer, batch, layout, capture_spec))

    def compute(indices: list[int]) -> Arrays:
        batch = [items[index] for index in indices]
        key = (job.tree, job.prefix_cache, capture_spec, batch)
        if store and (held := store.get(key)):
            return held
        arrays = joined(oom_retry.pieces(one_pass, batch))
        if store:
            store.put(key, arrays)
        return arrays

    with model.reading():
        for done, (indices, arrays) in enumerate(zip(job.batches, shared_out(compute, job.batches), strict=True), 1):
            logprobs[indices] = arrays["logprobs"]
            if len(tokens):
                tokens[np.concatenate([np.arange(ends[at], ends[at + 1]) for at in indices])] = arrays["tokens"]
            if arrays["states"].size:
                if not states.size:
                    states = allocate((int(row_of_item[-1]) + 1, *arrays["states"].shape[1:]))
                states[[row_of_item[index] for index in indices if items[index].read]] = arrays["states"]
                release(states)
            advance(done / len(job.batches))
    return Readout(logprobs, states, tokens)


def logprobs_with_gradient(
    model: Model,
    items: Sequence[Item],
    network: torch.nn.Module,
    start: Callable[[Sequence[Item], Layout], Start | None] = lambda items, layout: None,
    *,
    in_one_pass: bool = False,
) -> Float[torch.Tensor, "item"]:
    """Score the answers for a training step, through the trainer's wrapper of the network."""
    if in_one_pass:
        return forward(model, items, padded_layout(model, items), NO_LAYERS, network).logprobs
    job = plan(model, items, reuse_trunk=False)
    scores = []
    for indices in job.batches:
        batch = [items[index] for index in indices]
        layout = job.layout(model, batch)
        scores.append(forward(model, batch, layout, NO_LAYERS, network, start(batch, layout)).logprobs)
    return torch.cat(scores)[np.argsort(np.concatenate(job.batches))]
