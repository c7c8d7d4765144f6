"""Give each comparison one of three verdicts: an effect, no effect beyond a bound, or inconclusive.

`verdicts` says what is significant. What is not significant shows no effect only if its interval lies within the bound.
"""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np
import pandas as pd

from pragmaprobe.analysis.effects import FEWEST_SHUFFLES
from pragmaprobe.analysis.intervals import ALPHA
from pragmaprobe.analysis.power import FOR_POWER, errors_needed, standard_error
from pragmaprobe.data.tidy import EFFECT, INCONCLUSIVE, NO_EFFECT, Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.options import LARGEST_BOUND

_RANGE_OF_SHUFFLES = 3.7
"""In standard deviations, for about 20 normal values."""
_VIEW = ["model", "prompt_format", "seed", "space"]


def with_verdicts(tables: Tables, bound: float) -> Tables:
    """Add `verdict`, `bound` and `detectable` to every table of comparisons. `bound` is a share of the scale."""
    if not 0 < bound <= LARGEST_BOUND:
        raise PragmaprobeError(f"bound is a share of the scale, above 0 and up to {LARGEST_BOUND}; 0.05 is 5 points.")
    compared = [name for name in _RULES if len(tables.get(name, ()))]
    return tables | {name: _RULES[name](tables[name], bound, tables) for name in compared}


def _judged(
    rows: pd.DataFrame,
    effect: pd.Series,
    low: pd.Series,
    high: pd.Series,
    bound: float | pd.Series,
    tested: bool | pd.Series = True,
) -> pd.DataFrame:
    """`low` and `high` are counted from the value that stands for no effect."""
    within = (low > -bound) & (high < bound)
    verdicts = np.select([effect & tested, within & tested], [EFFECT, NO_EFFECT], INCONCLUSIVE)
    return rows.assign(verdict=verdicts, bound=bound)


def _contrasts(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    """An effect of tuning must also hold where the seeds are resampled with the items."""
    low, high = (rows.get(f"joint_{end}", rows[end]) for end in ("low", "high"))
    lost_to_seeds = (low <= 0) & (high >= 0) & ((low < rows["low"]) | (high > rows["high"]))
    return _judged(rows, rows["reliable"] & ~lost_to_seeds, low, high, bound)


def _tests(rows: pd.DataFrame, bound: float, tables: Tables, prefix: str = "", centre: float = 0) -> pd.DataFrame:
    low, high = (rows[prefix + end].astype(float) - centre for end in ("low", "high"))
    return _judged(rows, rows["reliable"], low, high, bound)


def _retention(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    judged = _tests(rows, bound, tables, "difference_")
    return judged.assign(verdict=judged["verdict"].where(rows["layers"] != "base", ""))


def _judged_contrasts(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    """A judge that has not passed its audit shows nothing."""
    return _judged(rows, rows["reliable"], rows["low"], rows["high"], bound, rows["judge_passes"])


def _rankings(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    return _tests(rows, bound * (tables["points"]["system"].nunique() - 1), tables, "difference_")


def _bands(rows: pd.DataFrame, bound: float | pd.Series, tables: Tables) -> pd.DataFrame:
    centre = rows["chance"] if "above_chance" in rows else 0
    low, high = rows["band_low"] - centre, rows["band_high"] - centre
    judged = _judged(rows, (low > 0) | (high < 0), low, high, bound)
    return judged if "detectable" in rows else judged.assign(detectable=_beyond_band(rows))


def with_item_verdicts(rows: pd.DataFrame, bound: float) -> pd.DataFrame:
    """For effects in bits. There a bound of 0.05 is that of a word that becomes 5% more probable."""
    return with_bound(rows, float(np.log2(1 + bound)))


def with_bound(rows: pd.DataFrame, bound: float | pd.Series) -> pd.DataFrame:
    """For a table with `reliable`, `low` and `high`, and a bound in their own unit."""
    return _judged(rows, rows["reliable"], rows["low"], rows["high"], bound)


def _correlations(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    """By layer they have a band, and otherwise a corrected test. Those of `human-study` are no tests."""
    if "low" not in rows:
        return rows
    return (_bands if "band_low" in rows else _tests)(rows, bound, tables)


def _distances(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    """A distance with a unit has the base's own as its scale."""
    scale = rows["base_value"].abs().where(rows["measure"].isin(["distance", "cross_validated"]), 1)
    return _bands(rows, bound * scale, tables)


def _model_contrasts(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    return _distances(rows.assign(base_value=rows["against_value"]), bound, tables).drop(columns="base_value")


def _crossovers(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    """There is none if the band leaves no room for one factor to lead by the bound, and the other at a later layer."""

    def summary(band: pd.DataFrame) -> tuple[bool, float]:
        band = band.dropna(subset=["band_low", "band_high"])
        may_have_led = (band["band_low"] <= -bound).cummax().shift(fill_value=False)
        excluded = len(band) > 0 and not (may_have_led & (band["band_high"] >= bound)).any()
        half = (band["band_high"] - band["band_low"]) / 2
        return excluded, half.median() * (1 + FOR_POWER / (errors_needed(max(len(band), 1)) - FOR_POWER))

    views = {view: summary(band) for view, band in tables["leads"].groupby(_VIEW, sort=False)}
    excluded, detectable = zip(*(views[view] for view in rows[_VIEW].itertuples(index=False, name=None)), strict=True)
    verdicts = np.select([rows["claimed"], np.array(excluded)], [EFFECT, NO_EFFECT], INCONCLUSIVE)
    return rows.assign(verdict=verdicts, bound=bound, detectable=detectable)


def _edits(rows: pd.DataFrame, bound: float, tables: Tables) -> pd.DataFrame:
    """An edit's scale is the separation of the contexts, and without one there is nothing that it could change."""
    keys = ["model", "prompt_format", "dataset", "seed"]
    unedited = rows[keys].merge(tables["separation"], "left", keys).set_axis(rows.index)
    scale = unedited["separation"].abs().where(rows["method"] != "patch", 1)
    # The gap along a direction is in the states' own units, in which no bound can be stated.
    scale = scale.mask(rows["outcome"] == "gap along the direction")
    enough, reliable = rows["shuffles"] >= FEWEST_SHUFFLES, rows["reliable"] & (rows["p_rank"] <= ALPHA)
    judged = _judged(rows, reliable, rows["low"], rows["high"], bound * scale, enough & unedited["reliable"] | reliable)
    spread = (rows["shuffled_max"] - rows["shuffled_min"]) / _RANGE_OF_SHUFFLES
    tests = rows.groupby([*keys, "source", "method"])["effect"].transform("size")
    detectable = errors_needed(tests) * spread.clip(lower=standard_error(rows["low"], rows["high"]))
    return judged.assign(reliable=reliable, detectable=detectable.where(enough))


def _beyond_band(rows: pd.DataFrame) -> pd.Series:
    return (rows["band_high"] - rows["band_low"]) / 2 + FOR_POWER * standard_error(rows["low"], rows["high"])


_RULES: Mapping[str, Callable[[pd.DataFrame, float, Tables], pd.DataFrame]] = {
    "contrasts": _contrasts,
    "pair_tests": _contrasts,
    "retention": _retention,
    "judged_contrasts": _judged_contrasts,
    "differences": _rankings,
    "wins": partial(_tests, centre=0.5),
    "probes": _bands,
    "selectivity": _bands,
    "advantages": _bands,
    "probe_changes": _bands,
    "distance_changes": _distances,
    "model_contrasts": _model_contrasts,
    "crossovers": _crossovers,
    "claims": _edits,
    "correlations": _correlations,
    "correlation_contrasts": _correlations,
    "region_contrasts": _bands,
}
