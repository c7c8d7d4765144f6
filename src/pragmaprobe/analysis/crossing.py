"""Where one factor overtakes another."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Float
from scipy import stats

from pragmaprobe.analysis.intervals import LEVEL
from pragmaprobe.analysis.resampling import Curve


@dataclass(frozen=True)
class Descriptive:
    """The first layer from which the lead stays above zero. On noise, this rule fires half the time.

    A resample with no such layer counts as later than every layer, so an end of the interval can be None too.
    """

    layer: int | None
    low: int | None
    high: int | None
    share_without: float


@dataclass(frozen=True)
class Crossover:
    """The band lies below zero at the layer before `low`, and above zero at `high`, so the sign changes in between."""

    layer: int
    low: int
    high: int
    reverts: int | None
    """A still later layer at which the band lies below zero again."""


def describe(lead: Curve, layers: Sequence[int]) -> Descriptive:
    defined = ~np.isnan(lead.value)
    named = [*(layer for layer, known in zip(layers, defined, strict=True) if known), None]
    lead = lead.at(defined)
    found = int(_start_of_lead(lead.value[None])[0])
    if not lead.freedoms or not defined.any():
        return Descriptive(named[found], None, None, np.nan)
    widened = lead.value + lead.scores * lead.error * lead.reach() / stats.norm.ppf((1 + LEVEL) / 2)
    low, high = np.quantile(_start_of_lead(widened), [(1 - LEVEL) / 2, (1 + LEVEL) / 2], method="inverted_cdf")
    without = float(np.mean(_start_of_lead(lead.value + lead.scores * lead.error) == len(lead.value)))
    return Descriptive(named[found], named[min(int(low), found)], named[max(int(high), found)], without)


def find_crossover(gap: Curve, layers: Sequence[int]) -> Crossover | None:
    """The last time that the simultaneous band goes from below zero to above it, if it ever does."""
    low, high = gap.interval(simultaneous=True)
    above, below = np.flatnonzero(low > 0), np.flatnonzero(high < 0)
    if not len(above) or not (below < above[-1]).any():
        return None
    start = below[below < above[-1]][-1]
    stop = above[above > start][0]
    crossing = _start_of_lead(gap.value[None, : stop + 1])[0]
    later = below[below > stop]
    return Crossover(layers[crossing], layers[start] + 1, layers[stop], layers[later[0]] if len(later) else None)


def advantage(gap: Curve, rival: Curve) -> Curve:
    """The paired difference between a model's gap and a rival's. Where nothing varies, the rival has no lead."""
    return gap - Curve(np.nan_to_num(rival.value), np.nan_to_num(rival.draws), rival.freedoms)


def survives(low: Float[np.ndarray, "layer"], high: Float[np.ndarray, "layer"]) -> bool:
    """Whether a crossover is more than a rival's, from the advantage's band at the layers where the claim has a lead.

    The band must lie above zero at most of those layers, and below zero at none. The first of them has only just
    cleared zero, so a rule that asked for all would be decided by noise.
    """
    return bool(np.mean(low > 0) > 0.5 and not np.any(high < 0))


def _start_of_lead(curves: Float[np.ndarray, "curve layer"]) -> np.ndarray:
    """For each curve, the index from which it stays positive; its length if it does not end so."""
    return curves.shape[1] - np.cumprod(curves[:, ::-1] > 0, axis=1).sum(1)
