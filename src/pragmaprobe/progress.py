"""Progress and the time left: a bar in a terminal, occasional lines in a log."""

import time
from collections.abc import Callable
from datetime import timedelta
from types import TracebackType

import rich.progress
from rich.console import Console

from pragmaprobe.processes import process_group

Advance = Callable[[float], None]
"""Told what share of a stage is done, from 0 to 1."""

SECONDS_BEFORE_BAR = 2
SECONDS_BETWEEN_LINES = 20


def ignore(share: float) -> None:
    """The `Advance` of work that nobody watches."""


def say(message: str) -> None:
    if process_group().rank == 0:
        Console(stderr=True).print(message, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Progress:
    """A job of several stages, each with its share of the total work. Short jobs show nothing."""

    def __init__(self, work: float = 1.0) -> None:
        self._work = work
        self._handed_out = 0.0
        self._start = self._last_line = time.monotonic()
        self._bar = rich.progress.Progress(
            rich.progress.BarColumn(bar_width=20),
            rich.progress.TextColumn("{task.description}", markup=False),
            console=Console(stderr=True),
            transient=True,
        )
        self._task = self._bar.add_task("", total=1.0)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        if self._bar.live.is_started:
            self._bar.stop()

    def stage(self, name: str, work: float = 1.0) -> Advance:
        before = self._handed_out
        self._handed_out += work
        return lambda share: self.show(name, before + share * work)

    def show(self, name: str, work_done: float) -> None:
        now, done = time.monotonic(), work_done / self._work
        if process_group().rank or done <= 0 or now - self._start < SECONDS_BEFORE_BAR:
            return
        left = timedelta(seconds=round((now - self._start) * max(1 - done, 0) / done))
        line = f"{done:4.0%}, about {left} left: {name}"
        if self._bar.console.is_terminal:
            self._bar.update(self._task, completed=done, description=line)
            self._bar.start()
        elif now - self._last_line >= SECONDS_BETWEEN_LINES:
            self._last_line = now
            say(line)


def portion(advance: Advance, index: int, count: int) -> Advance:
    """The `Advance` of one of `count` equal portions of a stage."""
    return lambda share: advance((index + share) / count)
