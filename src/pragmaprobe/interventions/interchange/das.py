"""Distributed alignment search (Geiger et al. 2024): train a subspace whose interchange gives the source's answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from jaxtyping import Int
from torch.nn.utils.parametrizations import orthogonal

from pragmaprobe.interventions.interchange.rows import Rows
from pragmaprobe.interventions.interchange.runner import Runner, Site, frozen
from pragmaprobe.interventions.patching import Basis, interchange
from pragmaprobe.models.engine.onednn import fast_short_products
from pragmaprobe.progress import Advance, ignore

WARMUP = 0.1
"""The share of the steps over which the rate rises. It then falls to zero, as in CausalGym."""


@dataclass(frozen=True)
class Search:
    region: str
    rows: Rows
    train: Int[np.ndarray, "row"]


@dataclass(frozen=True)
class Training:
    """The defaults are those of CausalGym (Arora, Jurafsky and Potts 2024)."""

    rank: int = 1
    steps: int = 100
    batch_size: int = 4
    learning_rate: float = 5e-3
    seed: int = 0
    is_constant: bool = False
    """Whether the rate stays as it is."""


def das(
    runner: Runner, layer: int, searches: Sequence[Search], training: Training, advance: Advance = ignore
) -> list[Basis]:
    """The searches are independent, and share each pass through the model."""
    differences = [runner.differences(Site(each.region, layer), each.rows) for each in searches]
    subspaces = [_subspace(runner.model.width, training) for _ in searches]
    optimizer = torch.optim.Adam([each for own in subspaces for each in own.parameters()], training.learning_rate)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: _rate(step, training))
    batches = [_batches(each.train, training) for each in searches]
    with frozen(runner.model), fast_short_products(runner.model.device, runner.model.dtype):
        for step in range(training.steps):
            bases, items = [own.weight for own in subspaces], []
            for index, search in enumerate(searches):
                for row in next(batches[index]):
                    start, difference = search.rows.from_end(search.region, row), differences[index][row, None]
                    # Without a name, equal edits of two searches would count as one, and only one would learn.
                    edit = interchange(layer, start, difference, bases[index], name=str(index))
                    items.append(replace(search.rows.answers[row][1], edits=(edit,)))
            optimizer.zero_grad()
            runner.recording.backward(runner.model, items, np.full(len(items), -1 / training.batch_size))
            optimizer.step()
            schedule.step()
            advance((step + 1) / training.steps)
    return [own.weight.detach() for own in subspaces]


def _subspace(width: int, training: Training) -> torch.nn.Linear:
    """Its weight stays orthonormal."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(training.seed)
        subspace = torch.nn.Linear(training.rank, width, bias=False)
        orthogonal(subspace)
    return subspace


def _rate(step: int, training: Training) -> float:
    if training.is_constant:
        return 1
    rising = WARMUP * training.steps
    return min((step + 1) / rising, (training.steps - step) / (training.steps - rising), 1)


def _batches(rows: np.ndarray, training: Training) -> Iterator[list[int]]:
    generator = np.random.default_rng(training.seed)
    while True:
        order = rows[generator.permutation(len(rows))].tolist()
        yield from (order[start : start + training.batch_size] for start in range(0, len(order), training.batch_size))
