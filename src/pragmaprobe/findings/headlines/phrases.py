"""What the headlines share."""

from collections.abc import Iterable

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, NO_EFFECT, short_names
from pragmaprobe.reports.views import amount, typical_detectable

MOST_WORDS = 35
_LONGEST_NAME = 3


def brief(name: object, otherwise: str, among: Iterable[str] = ()) -> str:
    """A name without its folders, unless it has too many words for a headline."""
    short = short_names(dict.fromkeys([*among, str(name)]))[str(name)]
    return short if 0 < len(short.split()) <= _LONGEST_NAME else otherwise


def model_of(row: pd.Series, table: pd.DataFrame) -> str:
    return brief(row["model"], "one model", table["model"])


def effects(tests: pd.DataFrame, column: str = "difference", sign: int = 0) -> pd.DataFrame:
    """The rows that show an effect, the largest first. A `sign` keeps those on one side."""
    found = tests[tests["verdict"] == EFFECT]
    found = found[sign * found[column] > 0] if sign else found
    return found.sort_values(column, key=abs, ascending=False, kind="stable")


def null_clause(tests: pd.DataFrame, *, in_points: bool = True, unit: str = "") -> str:
    """What tests that found no effect do show."""
    if len(tests) and (tests["verdict"] == NO_EFFECT).all():
        return f"any effect is under {amount(tests['bound'].max(), in_points)}{unit}"
    if pd.isna(detectable := typical_detectable(tests)) or (in_points and detectable > 1):
        return "the run is too small to tell"
    return f"this is inconclusive, as effects under {amount(detectable, in_points)}{unit} could go unseen"


def counted(found: int, of: int, things: str) -> str:
    """Nothing where there is one thing only."""
    return f" ({found} of {of} {things})" if of > 1 else ""
