"""Many two-level logistic regressions on one layer at once.

They differ in their labels, their training rows and how they standardise, but share the two matrix products of each
step. The objective is that of scikit-learn's `LogisticRegression`; the method is preconditioned conjugate gradients.
"""

import numpy as np
from jaxtyping import Float

from pragmaprobe.errors import PragmaprobeError

TOLERANCE = 2e-5
"""On the largest entry of the mean gradient. scikit-learn stops at 1e-4."""
MOST_STEPS = 20_000
_MOST_TRIES = 40
_AXES = 32
_LEAST_SCALE = 1e-4
"""Any less would be lost to rounding, and a step could point uphill."""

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
    weights, direction, before, margins = found.copy(), found.copy(), found.copy(), np.zeros_like(labels)
    (axes, variances), last = _main_axes(layer, np.median(factors, 0)), np.ones_like(limits)
    for _ in range(MOST_STEPS):
        misses = _miss(margins)
        residuals, curvature = -signs * shares * misses, np.vecdot(shares * misses, 1 - misses)[:, None]
        gradient = np.empty_like(weights)
        gradient[:, -1] = residuals.sum(1)
        gradient[:, :-1] = (residuals @ layer - gradient[:, -1:] * means) * factors + weights[:, :-1]
        preconditioned = precondition(gradient, curvature, axes, variances)
        descent = np.vecdot(preconditioned, gradient)
        # Polak and Ribière's rule, which starts afresh where the last direction no longer helps.
        keep = np.maximum((descent - np.vecdot(preconditioned, before)) / last, 0)
        keep *= keep * np.vecdot(direction, gradient) < 0.5 * descent
        direction, before, last = keep[:, None] * direction - preconditioned, gradient, descent
        if (done := np.abs(gradient).max(1) <= limits).any():
            found[going[done]] = weights[done]
            if done.all():
                return found[:, :-1], found[:, -1]
            state = (going, signs, shares, means, factors, limits, weights, direction, before, last, margins)
            going, signs, shares, means, factors, limits, weights, direction, before, last, margins = (
                each[~done] for each in state
            )
        along, scaled = direction[:, :-1], direction[:, :-1] * factors
        moves = signs * (scaled @ layer.T + (direction[:, -1] - np.vecdot(scaled, means))[:, None])
        steps = _line_search(margins, moves, shares, np.vecdot(weights[:, :-1], along), np.vecdot(along, along))
        weights += steps[:, None] * direction
        margins += steps[:, None] * moves
    raise PragmaprobeError(f"A linear probe did not converge in {MOST_STEPS:,} steps; check the states for outliers.")


def _main_axes(layer: np.ndarray, factors: np.ndarray) -> tuple[Float[np.ndarray, "width axis"], np.ndarray]:
    """Roughly the scaled layer's leading principal axes, and their variances, least first. They only set the pace."""
    scales = factors[:, None]
    axes = np.random.default_rng(0).standard_normal((layer.shape[1], _AXES), dtype=np.float32)
    for _ in range(2):
        axes = np.linalg.qr(scales * (layer.T @ (layer @ (scales * axes)))).Q
    projected = layer @ (scales * axes)
    variances, turn = np.linalg.eigh(projected.T @ projected / len(layer))
    return axes @ turn, np.maximum(variances, 0)


def precondition(gradient: np.ndarray, curvature: np.ndarray, axes: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """Make the loss about as steep along each main axis, and along the intercept, as along the least of those axes."""
    steepness, scaled = 1 + curvature * variances, gradient.copy()
    scales = np.maximum(steepness[:, :1] / steepness, _LEAST_SCALE)
    scaled[:, :-1] += (gradient[:, :-1] @ axes * (scales - 1)) @ axes.T
    scaled[:, -1:] *= steepness[:, :1] / (curvature + 1e-3)
    return scaled


def _line_search(margins: ByRow, moves: ByRow, shares: ByRow, linear: np.ndarray, square: np.ndarray) -> np.ndarray:
    """Newton's method on each fit's slope, which is kept between the last points on either side of its zero."""
    pulls = shares * moves
    # A floor under the curvature. It scales with the direction, or a short direction would get hardly any step.
    floor = 1e-12 * np.vecdot(pulls, moves) + np.finfo(np.float32).tiny
    steps, low, high = np.zeros_like(square), np.zeros_like(square), np.full_like(square, np.inf)
    for attempt in range(_MOST_TRIES):
        misses = _miss(margins + steps[:, None] * moves)
        pulled = pulls * misses
        slope = linear + steps * square - pulled.sum(1)
        if not attempt:
            small = 0.1 * np.abs(slope)
        low, high = np.where(slope < 0, steps, low), np.where(slope > 0, steps, high)
        newton = steps - slope / (square + np.vecdot(pulled * moves, 1 - misses) + floor)
        steps = np.where((low <= newton) & (newton <= high), newton, (low + np.minimum(high, 4 * steps + low)) / 2)
        if attempt and (np.abs(slope) <= small).all():
            break
    return steps


def _miss(margins: np.ndarray) -> np.ndarray:
    """The probability of the wrong level."""
    return 1 / (1 + np.exp(np.minimum(margins, 50)))
