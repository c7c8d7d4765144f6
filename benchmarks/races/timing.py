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
from pragmaprobe.models.layouts import Item
from pragmaprobe.models.tree import count_nodes

T = TypeVar("T")
HEADER = ("Work", "Against", "Ours (s)", "Theirs (s)", "Ratio", "Target", "Ceiling", "Of peak", "Difference")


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
    target: float,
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
    sides = [race.ours, *(peer.run for peer in race.peers)]
    seconds, peaks, differences = np.zeros((repeats, len(sides))), [], np.zeros(len(race.peers))
    for repeat in range(repeats):
        peaks.append(matmul_peak(model))
        seconds[repeat], (ours, *theirs) = zip(*map(timed, sides), strict=True)
        differences = np.maximum(differences, [race.difference(ours, each) for each in theirs])
    own, *others = np.median(seconds, axis=0)
    share = f"{race.flops / own / statistics.median(peaks):.0%}" if race.flops else ""
    for peer, other, difference in zip(race.peers, others, differences, strict=True):
        agrees = difference <= race.tolerance[model.dtype != torch.float32]
        figures = (f"{own:.1f}", f"{other:.1f}", f"{other / own:.1f}" if agrees else "RESULTS DIFFER")
        limits = (f"{limit:.3g}" if limit else "" for limit in (peer.target, peer.ceiling))
        yield race.work, peer.name, *figures, *limits, share, f"{difference:.0e}" if difference else "0"


def matmul_peak(model: pp.Model) -> float:
    """In FLOP/s: the best, over three shapes, of the median of seven products."""
    side = 2048 if model.device.type == "cpu" else 8192
    rates = []
    for size in (side // 2, side, 3 * side // 2):
        first, second = (
            torch.randn(count, size, dtype=model.dtype, device=model.device) for count in (side // 2, size)
        )
        product = partial(torch.mm, first, second.T, out=torch.empty_like(first))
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
