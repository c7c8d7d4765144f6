"""Go on with smaller batches when a GPU runs out of memory."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from pragmaprobe.models.devices import is_out_of_memory, release_memory
from pragmaprobe.progress import say

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class OomRetry:
    """Remembers what did not fit, so that one job does not run into the same wall in every batch."""

    most: int = sys.maxsize

    def pieces(self, work: Callable[[Sequence[T]], R], batch: Sequence[T]) -> list[R]:
        """The results of the batch's pieces, in order. One item that does not fit is an error."""
        results, done = [], 0
        while done < len(batch):
            piece = batch[done : done + self.most]
            try:
                results.append(work(piece))
                done += len(piece)
                continue
            except RuntimeError as error:
                if len(piece) == 1 or not is_out_of_memory(error):
                    raise
            # Out here, the error no longer holds the failed pass's tensors.
            self.most = halved(len(piece))
        return results


def halved(size: int) -> int:
    release_memory()
    say(f"Out of memory with {size} at once; going on with {(size + 1) // 2}.")
    return (size + 1) // 2
