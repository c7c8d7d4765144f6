"""Read a user's table under its own column names: `--column OURS=THEIRS`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from re import Pattern
from typing import Any

from pragmaprobe.data.readers.tables import MissingColumns, Row, column_name, read_table
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say

Columns = Mapping[str, Any] | Sequence[str] | str | None
UNUSED = "unused"
"""As OURS, it sets a column aside."""


@dataclass(frozen=True)
class Layout:
    """The columns that we read in one kind of table."""

    kind: str
    names: Collection[str]
    series: Pattern[str] | None = None
    """Numbered or lettered columns, such as the options."""

    def __contains__(self, name: str) -> bool:
        return name in self.names or bool(self.series and self.series.fullmatch(name))


@dataclass(frozen=True)
class _Pair:
    ours: str
    theirs: str
    written: str = field(compare=False)

    @classmethod
    def of(cls, written: str) -> "_Pair":
        ours, _, theirs = written.partition("=")
        return cls(column_name(ours), column_name(theirs), written)


@dataclass
class _Renaming:
    pairs: list[_Pair]
    applied: set[_Pair] = field(default_factory=set)
    headers: list[tuple[Path, Layout, Collection[str]]] = field(default_factory=list)
    """Of the tables that were read."""


_RENAMING = ContextVar[_Renaming | None]("renaming", default=None)


def column_pairs(column: Columns) -> list[str]:
    """Check `column`, and spell it as the flag does."""
    written: Any = [] if column is None else column
    if isinstance(column, Mapping):
        listed = {ours: theirs if isinstance(theirs, list) else [theirs] for ours, theirs in column.items()}
        written = [f"{ours}={each}" for ours, theirs in listed.items() for each in theirs]
    elif not isinstance(written, list | tuple):
        written = [written]
    for each in written:
        if not (isinstance(each, str) and all(map(column_name, each.partition("=")[::2]))):
            raise PragmaprobeError(f"--column takes OURS=THEIRS, as in text=Sentence, and not {each!r}.")
    return list(dict.fromkeys(written))


@contextmanager
def renaming(column: Columns) -> Iterator[None]:
    """Apply `column` to the user's tables that are read in this block. A pair that applies to none is refused."""
    pairs = [_Pair.of(each) for each in column_pairs(column)]
    if not pairs:
        yield
        return
    token = _RENAMING.set(state := _Renaming(list(dict.fromkeys(pairs))))
    try:
        yield
    finally:
        _RENAMING.reset(token)
    if idle := [pair for pair in state.pairs if pair not in state.applied]:
        raise PragmaprobeError(_why_idle(idle[0], state.headers))


def read_own_table(path: Path, required: Collection[str], layout: Layout) -> list[Row]:
    """Read a user's table, with our names for its columns. Bundled and published sets go to `read_table` itself."""
    state = _RENAMING.get() or _Renaming([])
    offered = [pair for pair in state.pairs if pair.ours in layout or pair.ours == UNUSED]
    try:
        rows = _read_under_any_name(path, required, offered)
        header = dict.fromkeys(name for row in rows for name in row.cells)
        pairs = [pair for pair in offered if pair.theirs in header]
        _require_no_clash(path, header, pairs)
        _require_kept(path, header, required, pairs)
    except MissingColumns as error:
        error.args = (f"{error} {_advice(path, layout, error, state.pairs)}",)
        raise
    state.applied.update(pairs)
    state.headers.append((path, layout, header))
    for pair in pairs:
        # An item already stands for a group.
        harmless = pair.ours == UNUSED or (pair.ours, pair.theirs) == ("group", "item")
        if pair.theirs in layout and not (harmless or any(each.ours == pair.theirs for each in pairs)):
            say(
                f"{path}: {pair.theirs!r} is read as {pair.ours!r} alone. To read it as both, add "
                f"--column {pair.theirs}={pair.theirs}."
            )
    return [_renamed(row, pairs) for row in rows] if pairs else rows


def _read_under_any_name(path: Path, required: Collection[str], pairs: Sequence[_Pair]) -> list[Row]:
    """A header is found by its required columns, and each may have any of its given names, or else ours."""
    names = {ours: [*(pair.theirs for pair in pairs if pair.ours == ours), ours] for ours in required}
    while True:
        try:
            return read_table(path, list(dict.fromkeys(own[0] for own in names.values())))
        except MissingColumns as error:
            if not (others := [own for own in names.values() if own[0] in error.missing and len(own) > 1]):
                raise
            for own in others:
                del own[0]


def _require_no_clash(path: Path, header: Collection[str], pairs: Sequence[_Pair]) -> None:
    moved = {pair.theirs for pair in pairs}
    taken = {name: name for name in header if name not in moved}
    for pair in pairs:
        if pair.ours != UNUSED and (other := taken.setdefault(pair.ours, pair.theirs)) != pair.theirs:
            mend = f"set its own aside with --column {UNUSED}={other}" if other == pair.ours else "give only one"
            clash = f"both {other!r} and {pair.theirs!r} would be {pair.ours!r}"
            raise PragmaprobeError(f"--column {pair.written}: in {path}, {clash}; {mend}.")


def _require_kept(path: Path, header: Collection[str], required: Collection[str], pairs: Sequence[_Pair]) -> None:
    filled = {pair.ours for pair in pairs}
    if lost := [pair for pair in pairs if pair.theirs in required and pair.theirs not in filled]:
        fault = MissingColumns(f"{path} has no column {lost[0].theirs!r} left after --column {lost[0].written}.")
        fault.missing, fault.present = list(dict.fromkeys(pair.theirs for pair in lost)), header
        fault.found = len(required) - len(fault.missing)
        raise fault


def _renamed(row: Row, pairs: Sequence[_Pair]) -> Row:
    cells: dict[str, Any] = {}
    for name, cell in row.cells.items():
        names = [pair.ours for pair in pairs if pair.theirs == name] or [name]
        cells |= {own: cell for own in names if own != UNUSED}
    return Row(row.place, cells)


def _advice(path: Path, layout: Layout, error: MissingColumns, pairs: Sequence[_Pair]) -> str:
    for pair in pairs:
        if pair.theirs in error.missing and pair.ours in error.present:
            return f"--column takes our name first: {pair.theirs}={pair.ours}."
        misspelt = pair.ours not in layout and pair.ours != UNUSED and pair.theirs in error.present
        if misspelt or (pair.ours in error.missing and pair.theirs not in error.present):
            return _why_idle(pair, [(path, layout, error.present)])
    return f"To read a column under its own name, give --column {next(iter(error.missing))}=NAME."


def _why_idle(pair: _Pair, headers: Sequence[tuple[Path, Layout, Collection[str]]]) -> str:
    if not headers:
        return (
            f"--column {pair.written} is for your own tables, and not for bundled, published or loaded sets; drop it."
        )
    fitting = {path: header for path, layout, header in headers if pair.ours in layout or pair.ours == UNUSED}
    if not fitting:
        known = dict.fromkeys(f"{layout.kind} have {', '.join(layout.names)}" for _, layout, _ in headers)
        return f"--column {pair.written}: {pair.ours!r} is not one of our columns; {'; '.join(known)}."
    has = "; ".join(f"{path} has {excerpt(', '.join(header), 120)}" for path, header in fitting.items())
    return f"--column {pair.written}: there is no column {pair.theirs!r}; {has}."
