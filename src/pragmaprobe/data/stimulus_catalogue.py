"""Resolve `--stimuli`: a bundled name, a published set's name, a file, or data in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from pragmaprobe.data import sources
from pragmaprobe.data.datasets import crossed_sets, direct, scalar, speech_acts, switchboard
from pragmaprobe.data.datasets.broken_rows import sound
from pragmaprobe.data.licences import note_loaded, origin
from pragmaprobe.data.questions import plain
from pragmaprobe.data.ratings import with_ratings
from pragmaprobe.data.readers.columns import Columns, renaming
from pragmaprobe.data.readers.stimulus_files import AS_WRITTEN, as_stimuli, read_stimuli
from pragmaprobe.data.readers.tables import Row, column_name
from pragmaprobe.data.stimuli import FACTORS, StimulusSet
from pragmaprobe.errors import PragmaprobeError

DEFAULT = "speech_acts_plain"
PUBLISHED_PER_CELL = 200
"""The studies' cap on a published set's cells, unless the user gives one."""

_BUNDLED = ("speech_acts", "speech_acts_plain")
_Read = Callable[[Path | str | None], Sequence[Row | PragmaprobeError]]
_PUBLISHED: dict[str, tuple[_Read, tuple[str, ...], str]] = {
    "switchboard": (switchboard.rows, FACTORS, switchboard.CREDIT),
    "swda": (switchboard.rows, FACTORS, switchboard.CREDIT),
    "direct": (direct.rows, ("directness",), direct.CREDIT),
    **{f"scalar:{name}": (partial(scalar.rows, name), (), credit) for name, credit in scalar.CREDITS.items()},
}


def is_capped(source: str | Path) -> bool:
    """Sets without factors have no cells to cap."""
    name = origin(str(source)).lower()
    return name in _PUBLISHED and bool(_PUBLISHED[name][1])


def load_stimuli(
    source: sources.Source = DEFAULT,
    *,
    factors: Sequence[str] = (),
    regions: Sequence[str] = (),
    ratings: Sequence[str] = (),
    context_separator: str | None = None,
    column: Columns = None,
    data_dir: Path | str | None = None,
) -> StimulusSet:
    """Load sentences with their levels from a set's name, a file, a DataFrame or a Dataset.

    The default factors are a set's own, and in a table `form` and `intent` if it has both. In a table with no `text`,
    the columns `regions` are the text. `ratings` are columns of people's numbers. `column` gives a table's own names
    for our columns, as in `{"text": "Sentence"}`.
    """
    factors, regions, ratings = ([each] if isinstance(each, str) else each for each in (factors, regions, ratings))
    with sources.holding(), renaming(column):
        name = note_loaded(sources.source_name("stimuli", source))
        loaded = with_ratings(_load(name, factors, regions, ratings, data_dir), ratings, regions)
    if context_separator is None:
        return loaded
    return replace(loaded, stimuli=tuple(replace(each, separator=context_separator) for each in loaded.stimuli))


def _load(
    source: str, factors: Sequence[str], regions: Sequence[str], ratings: Sequence[str], data_dir: Path | str | None
) -> StimulusSet:
    name = source.lower()
    factors = tuple(map(plain, factors))
    columns = [column_name(factor) for factor in factors]
    if len(set(columns)) < len(columns) or {"", "text"} & set(columns):
        raise PragmaprobeError(f"--factor must name different columns, other than 'text'; it names {list(factors)}.")
    if reserved := [column for column in columns if column in ("context", "group")]:
        raise PragmaprobeError(
            f"{reserved[0]!r} cannot be a factor: the model reads a 'context', and a 'group' is held out whole. Put "
            "the levels in a column with another name."
        )
    if isinstance(loaded := sources.held(source), StimulusSet):
        return _with_factors(replace(loaded, name=source), factors or loaded.factors)
    if name in _BUNDLED:
        rows, own, credit = speech_acts.rows(name), FACTORS, speech_acts.CREDIT.format(name)
    elif crossed := crossed_sets.named(name):
        rows, own, credit = crossed_sets.rows(name), crossed.factors, crossed_sets.CREDIT.format(name)
    elif name in _PUBLISHED:
        read, own, credit = _PUBLISHED[name]
        rows, left_out = sound(read(data_dir))
        credit += left_out
    elif sources.is_table(path := sources.path_of(source)):
        stimuli, found = read_stimuli(path, factors, regions, ratings)
        return StimulusSet(source, found, stimuli)
    else:
        known = ", ".join((*_BUNDLED, *crossed_sets.SETS, *_PUBLISHED))
        raise PragmaprobeError(f"{source!r} is neither a file nor a known set; the sets are {known}.")
    sources.note_namesake(source)
    if not rows:
        raise PragmaprobeError(f"The file of {name} has no row to use; get it again.")
    if missing := [column for column in columns if column not in rows[0].cells]:
        raise PragmaprobeError(f"{name} has no factor {missing[0]!r}; it has {' and '.join(own) or 'none'}.")
    is_rated = scalar.RATING in rows[0].cells
    whole = StimulusSet(name, factors or own, as_stimuli(rows, factors or own, ids_may_repeat=is_rated), credit)
    return with_ratings(whole, [scalar.RATING] if is_rated else [])


def _with_factors(loaded: StimulusSet, factors: tuple[str, ...]) -> StimulusSet:
    """Any other column that every row has filled in can become a factor."""
    own, wanted = list(map(column_name, loaded.factors)), list(map(column_name, factors))
    rows = [{**dict(zip(own, each.levels, strict=True)), **each.columns} for each in loaded.stimuli]
    if missing := [factor for factor in factors if not all(row.get(column_name(factor)) for row in rows)]:
        raise PragmaprobeError(
            f"{loaded.name} has no factor {missing[0]!r}; it has {' and '.join(loaded.factors) or 'none'}. Name the "
            "factors in load_stimuli."
        )
    stimuli = tuple(
        replace(
            each,
            levels=tuple(plain(row[column]) for column in wanted),
            columns={name: cell for name, cell in row.items() if name not in wanted or name in AS_WRITTEN},
        )
        for each, row in zip(loaded.stimuli, rows, strict=True)
    )
    return replace(loaded, factors=factors, stimuli=stimuli)
