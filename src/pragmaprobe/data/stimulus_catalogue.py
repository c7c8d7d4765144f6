"""Resolve `--stimuli`: a bundled name, a published set's name, or a file."""

from collections.abc import Sequence
from pathlib import Path

from pragmaprobe.data import direct, speech_acts, switchboard
from pragmaprobe.data.broken_rows import sound
from pragmaprobe.data.questions import plain
from pragmaprobe.data.stimuli import FACTORS, StimulusSet
from pragmaprobe.data.stimulus_files import as_stimuli, read_stimuli
from pragmaprobe.data.tables import column_name
from pragmaprobe.errors import PragmaprobeError

DEFAULT = "speech_acts_plain"
PUBLISHED_PER_CELL = 200
"""The studies' cap on a published set's cells, unless the user gives one."""

_BUNDLED = ("speech_acts", "speech_acts_plain")
_PUBLISHED = {
    "switchboard": (switchboard.rows, FACTORS, switchboard.CREDIT),
    "swda": (switchboard.rows, FACTORS, switchboard.CREDIT),
    "direct": (direct.rows, ("directness",), direct.CREDIT),
}


def is_published(source: str | Path) -> bool:
    return str(source).lower() in _PUBLISHED


def load_stimuli(
    source: str | Path = DEFAULT, *, factors: Sequence[str] = (), data_dir: Path | str | None = None
) -> StimulusSet:
    """Load a whole set or file. The default factors are `form` and `intent`; in DIRECT, `directness`."""
    source, name = str(source), str(source).lower()
    factors = tuple(map(plain, [factors] if isinstance(factors, str) else factors))
    columns = [column_name(factor) for factor in factors]
    if len(set(columns)) < len(columns) or {"", "text"} & set(columns):
        raise PragmaprobeError(f"--factor must name different columns, other than 'text'; it names {list(factors)}.")
    if reserved := [column for column in columns if column in ("context", "group")]:
        raise PragmaprobeError(
            f"{reserved[0]!r} cannot be a factor: the model reads a 'context', and a 'group' is held out whole. Put "
            "the levels in a column with another name."
        )
    if name in _BUNDLED:
        rows, own, credit = speech_acts.rows(name), FACTORS, speech_acts.CREDIT.format(name)
    elif name in _PUBLISHED:
        read, own, credit = _PUBLISHED[name]
        rows, left_out = sound(read(data_dir))
        credit += left_out
    elif (path := Path(source).expanduser()).is_file():
        return StimulusSet(source, factors or FACTORS, read_stimuli(path, factors or FACTORS))
    else:
        known = ", ".join((*_BUNDLED, *_PUBLISHED))
        raise PragmaprobeError(f"{source!r} is neither a file nor a known set; the sets are {known}.")
    if not rows:
        raise PragmaprobeError(f"The file of {name} has no row to use; get it again.")
    if missing := [column for column in columns if column not in rows[0].cells]:
        raise PragmaprobeError(f"{name} has no factor {missing[0]!r}; it has {' and '.join(own)}.")
    return StimulusSet(name, factors or own, as_stimuli(rows, factors or own), credit)
