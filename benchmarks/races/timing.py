"""Time both sides in turn, check that they agree, and give the table's rows."""

import os
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

import pragmaprobe as pp
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.onednn import uses_onednn
from pragmaprobe.models.engine.tree import count_nodes

T = TypeVar("T")
HEADER = ("Work", "Against", "Ours (s)", "Theirs (s)", "Ratio", "Same kernels", "Target", "Ceiling", "Of peak", "Gap")


@dataclass(frozen=True)
class Peer:
    name: str
    target: float | None
    run: Callable[[], Any]
    ceiling: float | None = None
    """Plain tokens over tree nodes."""


@dataclass(frozen=True)
class Race:
    work: str
    ours: Callable[[], Any]
    peers: Sequence[Peer]
    difference: Callable[[Any, Any], float]
    tolerance: tuple[float, float]
    """In float32, and in narrower dtypes."""
    flops: float | None = None
    """Of our linear maps, counting each distinct prefix once."""
    runs_model: bool = True
    has_short_passes: bool = False
    """These take oneDNN on more processors."""


@contextmanager
def cache_in(folder: str) -> Iterator[None]:
    before = os.environ.get("PRAGMAPROBE_CACHE", "")
    os.environ["PRAGMAPROBE_CACHE"] = folder
    try:
        yield
    finally:
        os.environ["PRAGMAPROBE_CACHE"] = before


def timed(work: Callable[[], T]) -> tuple[float, T]:
    """Each timing starts with an empty cache."""
    with tempfile.TemporaryDirectory() as cache, cache_in(cache):
        start = time.perf_counter()
        result = work()
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter() - start, result


def tuned_peer(
    name: str,
    target: float | None,
    run: Callable[[Sequence[T], int], Any],
    inputs: Sequence[T],
    sizes: Sequence[int],
    ceiling: float | None = None,
) -> Peer:
    """Give a peer the batch size at which it is fastest on one batch of the largest."""
    sizes = (*sizes, 128, 256, 512) if torch.cuda.is_available() else sizes
    trial = inputs[:: max(len(inputs) // max(sizes), 1)][: max(sizes)]
    run(trial[:2], 2)
    best = min(sizes, key=lambda size: timed(partial(run, trial, size))[0])
    return Peer(f"{name}, batches of {best}", target, partial(run, inputs, best), ceiling)


def rows(race: Race, model: pp.Model, repeats: int) -> Iterator[tuple[str, ...]]:
    """Where the engine picks other kernels than the peers have, our side also runs on theirs."""
    twice = race.runs_model and (uses_onednn(model.device) or race.has_short_passes) and model.dtype == torch.float32
    without_onednn = torch.backends.mkldnn.flags(enabled=False, allow_tf32=None)
    own_sides = [race.ours, without_onednn(race.ours)] if twice else [race.ours]
    sides, split = [*own_sides, *(peer.run for peer in race.peers)], len(own_sides)
    seconds, peaks, differences = np.zeros((repeats, len(sides))), [], np.zeros(len(race.peers))
    for repeat in range(repeats):
        peaks.append(matmul_peak(model))
        seconds[repeat], results = zip(*map(timed, sides), strict=True)
        gaps = [max(race.difference(ours, theirs) for ours in results[:split]) for theirs in results[split:]]
        differences = np.maximum(differences, gaps)
    own, others = np.split(np.median(seconds, axis=0), [split])
    share = f"{race.flops / own[0] / max(peaks):.0%} of {max(peaks) / 1e9:.0f}" if race.flops else ""
    for peer, other, difference in zip(race.peers, others, differences, strict=True):
        agrees = difference <= race.tolerance[model.dtype != torch.float32]
        ratios = (f"{other / each:.1f}" if agrees else "RESULTS DIFFER" for each in (own[0], own[-1]))
        limits = (f"{limit:.3g}" if limit else "" for limit in (peer.target, peer.ceiling))
        gap = f"{difference:.0e}" if difference else "0"
        yield race.work, peer.name, f"{own[0]:.1f}", f"{other:.1f}", *ratios, *limits, share, gap


def matmul_peak(model: pp.Model) -> float:
    """In FLOP/s, on the engine's kernels: the best, over three shapes, of the median of seven products."""
    side = 2048 if model.device.type == "cpu" else 8192
    rates = []
    for size in (side // 2, side, 3 * side // 2):
        factors = [torch.randn(count, size, dtype=model.dtype, device=model.device) for count in (side // 2, size)]
        product = partial(torch.nn.functional.linear, *factors)
        with model.precision():
            rates.append(side * size**2 / statistics.median(timed(product)[0] for _ in range(7)))
    return max(rates)


def sharing(items: Sequence[Item]) -> float:
    return sum(len(item.ids) for item in items) / count_nodes([item.ids for item in items])


def costs(model: pp.Model) -> Mapping[str, int]:
    """The FLOPs of one token in one block, and in the head."""
    block = sum(weight.numel() for weight in model.blocks[0].parameters())
    return {"block": 2 * block, "head": 2 * model.network.get_output_embeddings().weight.numel()}


def forward_flops(model: pp.Model, items: Sequence[Item]) -> float:
    scored = {item.ids[: len(item.prompt) + place] for item in items for place in range(len(item.answer))}
    cost = costs(model)
    return count_nodes([item.ids for item in items]) * model.depth * cost["block"] + len(scored) * cost["head"]


def largest_gap(ours: Any, theirs: Any) -> float:
    return float(np.abs(np.subtract(ours, theirs)).max())
