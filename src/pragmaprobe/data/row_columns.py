"""Carry a stimulus file's own columns into the tables that have a row for each stimulus."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from pragmaprobe.data.ratings import mean_ratings
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import WORD_MEASURES

_OURS = {
    *("baseline", "dataset", "factor", "layer", "layers", "model", "prompt_format", "region", "run", "seed", "series"),
    *("step", "cell", "row", "pc1", "pc2", "probe", "split", "fold", "level", "predicted", "probability"),
    *("position", "tokens", "word", "words", *WORD_MEASURES),
}
"""Names that have a meaning in these tables."""
_PLAIN_NUMBER = r"-?(0|[1-9]\d{0,14})(\.\d+)?|"


def row_columns(stimuli: StimulusSet) -> pd.DataFrame:
    """Each row's levels, task and frame, its mean ratings, and the file's other cells."""
    others = pd.DataFrame([each.columns for each in stimuli.stimuli], index=range(len(stimuli)), dtype="str").fillna("")
    ratings = {name: mean_ratings(stimuli, name) for name in stimuli.ratings}
    labels = stimuli.labels.drop(columns="group")
    return pd.DataFrame({**labels, **ratings, **{name: _typed(others[name]) for name in others}}, labels.index)


def text_columns(stimuli: StimulusSet) -> list[str]:
    """Those that may quote the stimuli, by their names in the tables."""
    table, labels = row_columns(stimuli), stimuli.labels
    return [own_name(name) for name in table.select_dtypes(exclude="number") if name not in (*labels, "item")]


def own_name(column: str, taken: Collection[str] = ()) -> str:
    return f"own_{column}" if column in _OURS or column in taken else column


def with_row_columns(table: pd.DataFrame, columns: pd.DataFrame, rows: np.ndarray) -> pd.DataFrame:
    """`rows` gives the stimulus of each of the table's rows. A column named like one of ours gets `own_` before it."""
    added = {own_name(str(name), table.columns): values.array.take(rows) for name, values in columns.items()}
    return pd.concat([table, pd.DataFrame(added, table.index, copy=False)], axis=1)


def _typed(cells: pd.Series) -> pd.Series:
    """Numbers, unless that would change one, as in 007, or make two alike, as in 1.1 and 1.10."""
    if not cells.str.fullmatch(_PLAIN_NUMBER).all() or (cells == "").all():
        return cells
    numbers = pd.to_numeric(cells.replace("", None))
    return numbers if numbers.nunique(dropna=False) == cells.nunique() else cells
