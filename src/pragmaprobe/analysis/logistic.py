"""Many two-level logistic regressions on one layer at once.

They differ in their labels, their training rows and how they standardise, but share the two matrix products of each
step. The objective is that of scikit-learn's `LogisticRegression`; the method is conjugate gradients.
"""

import numpy as np
from jaxtyping import Float

from pragmaprobe.errors import PragmaprobeError

TOLERANCE = 2e-5
"""On the largest entry of the mean gradient. scikit-learn stops at 1e-4."""
MOST_STEPS = 20_000
_MOST_TRIES = 40

ByRow = Float[np.ndarray, "fit item"]
ByWidth = Float[np.ndarray, "fit width"]


def solve(
    layer: Float[np.ndarray, "item width"], labels: ByRow, shares: ByRow, means: ByWidth, factors: ByWidth
) -> tuple[ByWidth, Float[np.ndarray, "fit"]]:
    """Minimise each fit's summed, weighted log loss plus half its squared weights, on `(layer - mean) * factor`.

    A row that a fit does not train on has a share of 0. Gives the weights and the intercepts.
    """
    layer, labels, shares, means, factors = (
        each.astype(np.float32, copy=False) for each in (layer, labels, shares, means, factors)
    )
    # The intercept is the last column. With these signs, a row's loss falls as its margin grows.
    found = np.zeros((len(labels), layer.shape[1] + 1), dtype=np.float32)
    signs, limits, going = 2 * labels - 1, TOLERANCE * shares.sum(1), np.arange(len(labels))
    weights, direction, before, margins = found.copy(), found.copy(), np.ones_like(found), np.zeros_like(labels)
    for _ in range(MOST_STEPS):
        residuals = -signs * shares * _miss(margins)
        gradient = np.empty_like(weights)
        gradient[:, -1] = residuals.sum(1)
        gradient[:, :-1] = (residuals @ layer - gradient[:, -1:] * means) * factors + weights[:, :-1]
        if (done := np.abs(gradient).max(1) <= limits).any():
            found[going[done]] = weights[done]
            if done.all():
                return found[:, :-1], found[:, -1]
            state = (going, signs, shares, means, factors, limits, weights, direction, before, margins, gradient)
            going, signs, shares, means, factors, limits, weights, direction, before, margins, gradient = (
                each[~done] for each in state
            )
        # Polak and Ribière's rule, which starts afresh where the last direction no longer helps.
        keep = np.maximum(np.vecdot(gradient, gradient - before) / np.vecdot(before, before), 0)
        keep *= keep * np.vecdot(direction, gradient) < 0.5 * np.vecdot(gradient, gradient)
        direction, before = keep[:, None] * direction - gradient, gradient
        along, scaled = direction[:, :-1], direction[:, :-1] * factors
        moves = signs * (scaled @ layer.T + (direction[:, -1] - np.vecdot(scaled, means))[:, None])
        steps = _line_search(margins, moves, shares, np.vecdot(weights[:, :-1], along), np.vecdot(along, along))[
            :, None
        ]
        weights += steps * direction
        margins += steps * moves
    raise PragmaprobeError(f"A linear probe did not converge in {MOST_STEPS:,} steps; check the states for outliers.")


def _line_search(margins: ByRow, moves: ByRow, shares: ByRow, linear: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Newton's method on each fit's slope, which is kept between the last points on either side of its zero."""
    pulls = shares * moves
    steps, low, high = np.zeros_like(square), np.zeros_like(square), np.full_like(square, np.inf)
    for attempt in range(_MOST_TRIES):
        misses = _miss(margins + steps[:, None] * moves)
        pulled = pulls * misses
        slope = linear + steps * square - pulled.sum(1)
        if not attempt:
            small = 0.1 * np.abs(slope)
        low, high = np.where(slope < 0, steps, low), np.where(slope > 0, steps, high)
        newton = steps - slope / (square + np.vecdot(pulled * moves, 1 - misses) + np.finfo(np.float32).eps)
        steps = np.where((low <= newton) & (newton <= high), newton, (low + np.minimum(high, 4 * steps + low)) / 2)
        if attempt and (np.abs(slope) <= small).all():
            break
    return steps


def _miss(margins: np.ndarray) -> np.ndarray:
    """The probability of the wrong level."""
    return 1 / (1 + np.exp(np.minimum(margins, 50)))
