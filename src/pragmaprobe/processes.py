"""The processes that run one study together. Each runs the same code, so all must make the same calls in turn."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from pragmaprobe.errors import PragmaprobeError

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")


@dataclass(frozen=True)
class ProcessGroup:
    rank: int
    size: int
    gather: Callable[[Any], list[Any]]
    """Takes this process's value, waits for the others', and returns them all by rank."""


ALONE = ProcessGroup(0, 1, lambda value: [value])
_GROUP = ContextVar[ProcessGroup | None]("process_group", default=None)


def process_group() -> ProcessGroup:
    return _GROUP.get() or ALONE


def has_joined() -> bool:
    return _GROUP.get() is not None


@contextmanager
def joined(new: ProcessGroup) -> Iterator[None]:
    token = _GROUP.set(new)
    try:
        yield
    finally:
        _GROUP.reset(token)


def shared_out(function: Callable[[S], T], work: Sequence[S]) -> Iterator[T]:
    """Map `function` over the work, with the processes taking turns. Each gets all the results, in order."""
    whole = process_group()
    for start in range(0, len(work), whole.size):
        turn = work[start : start + whole.size]
        yield from whole.gather(function(turn[whole.rank]) if whole.rank < len(turn) else None)[: len(turn)]


def on_first(function: Callable[P, T]) -> Callable[P, T]:
    """Only the first process makes the call, and all get its result or its fault. Inside it, that one is alone."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if (whole := process_group()).size == 1:
            return function(*args, **kwargs)
        outcome: tuple[Any, Exception | None] = (None, None)
        if whole.rank == 0:
            try:
                with joined(ALONE):
                    outcome = (function(*args, **kwargs), None)
            except (PragmaprobeError, OSError) as error:
                outcome = (None, error)
        result, fault = whole.gather(outcome)[0]
        if fault:
            raise fault
        return result

    return call
