"""Pack token sequences into prefix trees, so that each distinct prefix runs once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from jaxtyping import Bool, Int

Ids = tuple[int, ...]
Nodes = slice | Int[np.ndarray, "node"]


@dataclass(frozen=True)
class Tree:
    """Nodes in depth-first order: the descendants of node k are the nodes from k + 1 up to `ends[k]`."""

    tokens: Int[np.ndarray, "node"]
    positions: Int[np.ndarray, "node"]
    ends: Int[np.ndarray, "node"]
    paths: list[Int[np.ndarray, "token"]]
    """For each sequence, in input order, the node of each of its tokens."""

    def visibility(self, queries: Nodes = slice(None), keys: Nodes = slice(None)) -> Bool[np.ndarray, "query key"]:
        """Which of the keys each of the queries may attend to: itself and its ancestors."""
        nodes = np.arange(len(self.tokens))
        return (nodes[keys] <= nodes[queries, None]) & (nodes[queries, None] < self.ends[keys])


def shared_length(first: Ids, second: Ids) -> int:
    for index, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            return index
    return min(len(first), len(second))


def grow(sequences: Sequence[Ids]) -> Tree:
    tokens: list[int] = []
    positions: list[int] = []
    paths = [np.empty(0, dtype=np.int64)] * len(sequences)
    ends = np.zeros(sum(map(len, sequences)), dtype=np.int64)
    previous: Ids = ()
    path = np.empty(0, dtype=np.int64)
    # In sorted order, a sequence shares no more with any earlier one than with the one just before it.
    for index in sorted(range(len(sequences)), key=sequences.__getitem__):
        ids = sequences[index]
        shared = shared_length(previous, ids)
        path = np.concatenate([path[:shared], len(tokens) + np.arange(len(ids) - shared)])
        tokens += ids[shared:]
        positions += range(shared, len(ids))
        ends[path] = len(tokens)
        paths[index], previous = path, ids
    return Tree(np.array(tokens), np.array(positions), ends[: len(tokens)], paths)


def count_nodes(sequences: Sequence[Ids]) -> int:
    ordered = sorted(sequences)
    return sum(len(ids) - shared_length(before, ids) for before, ids in zip([(), *ordered], ordered, strict=False))


def split_into_trees(sequences: Sequence[Ids], budget: int) -> list[list[int]]:
    """Group the sequences' indices so that no group's tree has more than `budget` nodes, unless one sequence does."""
    order = sorted(range(len(sequences)), key=sequences.__getitem__)
    shared = [0] + [shared_length(sequences[one], sequences[other]) for one, other in pairwise(order)]
    groups, start = [], 0
    while start < len(order):
        stop, size = start + 1, len(sequences[order[start]])
        while stop < len(order) and (size := size + len(sequences[order[stop]]) - shared[stop]) <= budget:
            stop += 1
        if stop < len(order):
            # What two neighbours share runs twice if a cut parts them, so back up to the cheapest cut nearby.
            stop = min(range(stop, stop - (stop - start) // 3 - 1, -1), key=shared.__getitem__)
        groups.append(order[start:stop])
        start = stop
    return groups
