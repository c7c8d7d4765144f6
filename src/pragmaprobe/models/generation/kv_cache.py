"""A KV cache with room to spare. transformers' own copies all that it holds at each step, and when a row ends."""

from collections.abc import Sequence
from typing import Any

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

SPARE = 64


class _RoomyLayer(DynamicLayer):
    """`keys` and `values` are the filled part of `rooms`."""

    def __init__(self, rooms: Sequence[torch.Tensor], length: int) -> None:
        super().__init__()
        self.lazy_initialization(*rooms)
        self.rooms = list(rooms)
        self.show(length)

    def show(self, length: int) -> None:
        self.keys, self.values = (room[:, :, :length] for room in self.rooms)

    def update(self, keys: torch.Tensor, values: torch.Tensor, *args: Any, **kwargs: Any) -> tuple[torch.Tensor, ...]:
        start, stop = self.keys.shape[2], self.keys.shape[2] + keys.shape[2]
        if stop > self.rooms[0].shape[2]:
            self.rooms = [torch.nn.functional.pad(room, (0, 0, 0, stop - start + SPARE)) for room in self.rooms]
        for room, new in zip(self.rooms, (keys, values), strict=True):
            room[:, :, start:stop] = new
        self.show(stop)
        return self.keys, self.values


def roomy_cache(layers: Sequence[Sequence[torch.Tensor]], length: int) -> DynamicCache:
    """`layers` hold keys and values, [row, head, column, width], of which `length` columns are filled."""
    cache = DynamicCache()
    cache.layers.extend(_RoomyLayer(rooms, length) for rooms in layers)
    return cache


def drop_rows(cache: DynamicCache, going: Sequence[int]) -> list[int]:
    """Move the last rows into the places of those that ended. Gives each remaining row's former place."""
    holes = sorted(set(range(len(going))) - set(going))
    moves = dict(zip(holes, going[len(going) - len(holes) :], strict=True))
    for layer in cache.layers:
        if isinstance(layer, _RoomyLayer):
            for room in layer.rooms:
                for hole, place in moves.items():
                    room[hole] = room[place]
            layer.rooms = [room[: len(going)] for room in layer.rooms]
            layer.show(layer.keys.shape[2])
        else:
            layer.batch_select_indices(torch.tensor([moves.get(at, at) for at in range(len(going))], dtype=torch.long))
    return [moves.get(place, place) for place in range(len(going))]
