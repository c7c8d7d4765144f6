"""Sum the scores of tokens over words and over regions."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from jaxtyping import Float

from pragmaprobe.data.stimuli import Span
from pragmaprobe.data.tidy import ENTROPY
from pragmaprobe.data.tokens import Tokens

Scores = Mapping[str, Float[np.ndarray, "token"]]
"""By measure, in bits. NaN where nothing came before a token."""
_DIGITS = 6


def by_word(texts: Sequence[str], tokens: Tokens, scores: Scores) -> pd.DataFrame:
    """`row` is the text's index, and `start` the word's first character."""
    firsts = np.flatnonzero(tokens.begins_word)
    rows, starts, stops = tokens.rows[firsts], tokens.starts[firsts], np.maximum.reduceat(tokens.stops, firsts)
    spelled: dict[str, int] = {}
    words = (texts[row][start:stop] for row, start, stop in zip(rows, starts, stops, strict=True))
    codes = np.fromiter((spelled.setdefault(word, len(spelled)) for word in words), np.int32, len(rows))
    positions = (np.arange(len(rows)) - np.searchsorted(rows, rows) + 1).astype(np.int32)
    places = {"row": rows, "start": starts, "position": positions}
    table = places | {"word": pd.Categorical.from_codes(codes, list(spelled))}
    return pd.DataFrame(table | _summed(scores, firsts, np.arange(len(tokens.rows))), copy=False)


def by_span(spans: Sequence[Span], tokens: Tokens, scores: Scores) -> pd.DataFrame:
    """A row for each text, whose span must hold a token."""
    inside = np.flatnonzero(tokens.inside(spans))
    firsts = np.searchsorted(tokens.rows[inside], np.arange(len(spans)))
    return pd.DataFrame(_summed(scores, firsts, inside))


def _summed(scores: Scores, firsts: np.ndarray, chosen: np.ndarray) -> dict[str, np.ndarray]:
    """The entropy is not summed: it is that before the first token."""
    columns = {"tokens": np.diff(firsts, append=len(chosen)).astype(np.int32)}
    for name, values in scores.items():
        own = values[chosen].astype(float)
        columns[name] = (own[firsts] if name == ENTROPY else np.add.reduceat(own, firsts)).round(_DIGITS)
    return columns
