"""Two linear read-outs of a factor from one layer. Each is scaled and fitted on its training rows alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float, Int
from sklearn.linear_model import LogisticRegression

from pragmaprobe.analysis.design import Codes
from pragmaprobe.analysis.logistic import solve
from pragmaprobe.analysis.resampling import ratio
from pragmaprobe.analysis.spaces import Layer, centred
from pragmaprobe.data.mapped import pieces

Kind = Literal["linear", "mass_mean"]
KINDS: tuple[Kind, ...] = ("linear", "mass_mean")
C = 1.0
"""The inverse strength of the L2 penalty. It is scikit-learn's default, and is never tuned."""
_FARTHEST = 100
"""In standard deviations."""


@dataclass(frozen=True, eq=False)
class Probe:
    mean: Float[np.ndarray, "width"]
    weights: Float[np.ndarray, "width level"]
    bias: Float[np.ndarray, "level"]

    def scores(self, layer: Layer) -> Float[np.ndarray, "item level"]:
        """The linear probe's are logits."""
        return (layer - self.mean) @ self.weights + self.bias


@dataclass(frozen=True, eq=False)
class Problem:
    labels: Codes
    """Of all the layer's rows."""
    levels: int
    rows: Int[np.ndarray, "row"]
    """Those to train on."""


def fit_probe(kind: Kind, layer: Layer, labels: Codes, cells: Codes, levels: int, *, scale: bool = True) -> Probe:
    return fit_probes(kind, layer, [Problem(labels, levels, np.arange(len(layer)))], cells, scale=scale)[0]


def fit_probes(
    kind: Kind, layer: Layer, problems: Sequence[Problem], cells: Codes, *, scale: bool = True
) -> list[Probe]:
    """Fit a logistic regression, or pick the nearest level's centroid. All cells weigh the same, whatever their size.

    With a level missing, or nothing that varies, a probe scores all levels alike.
    """
    features, centre = centred(layer), layer.mean(0, dtype=np.float64)
    return [
        probe
        for own in pieces(len(problems), len(layer))
        for probe in _together(kind, layer, features, centre, problems[own], cells, scale)
    ]


def _together(
    kind: Kind,
    layer: Layer,
    features: Layer,
    centre: np.ndarray,
    problems: Sequence[Problem],
    cells: Codes,
    scale: bool,
) -> list[Probe]:
    members, shares = np.zeros((2, len(problems), len(layer)))
    for index, rows in enumerate(problem.rows for problem in problems):
        sizes = np.bincount(cells[rows])
        members[index, rows], shares[index, rows] = 1 / len(rows), len(rows) / np.sum(sizes > 0) / sizes[cells[rows]]
    means = members @ features
    squares = sum(members[:, rows] @ features[rows] ** 2 for rows in pieces(*features.shape))
    spreads = np.sqrt(np.maximum(squares - means**2, 0))
    spreads[spreads <= 2 * np.finfo(np.float32).eps * np.maximum(np.abs(centre + means), np.abs(means))] = 0
    factors = np.nan_to_num(ratio(np.ones(1), spreads)) if scale else (spreads > 0).astype(float)
    # Where the training rows hardly vary and lie far from the others, the shared centre would cost their digits.
    apart = ((np.abs(means) > _FARTHEST * spreads) & (spreads > 0)).any(1) & (members == 0).any(1)
    learns = spreads.any(1) & ~apart & [np.unique(own.labels[own.rows]).size == own.levels for own in problems]
    weights = [np.zeros((layer.shape[1], problem.levels)) for problem in problems]
    biases = [np.zeros(problem.levels) for problem in problems]
    if len(chosen := np.flatnonzero(learns & [kind == "linear" and own.levels == 2 for own in problems])):
        labels = np.array([problems[index].labels for index in chosen.tolist()])
        solved = solve(features, labels, C * shares[chosen], means[chosen], factors[chosen])
        # With two levels there is one logit, which is the second level's.
        for index, weight, bias in zip(chosen.tolist(), *solved, strict=True):
            weights[index][:, 1], biases[index][1] = weight, bias
    for index in np.setdiff1d(np.flatnonzero(learns), chosen).tolist():
        problem = problems[index]
        if kind == "linear":
            rows = (features[problem.rows] - means[index]) * factors[index]
            fitted = LogisticRegression(C=C, max_iter=2000)
            fitted.fit(rows, problem.labels[problem.rows], shares[index, problem.rows])
            weights[index], biases[index] = fitted.coef_.T, fitted.intercept_
        else:
            own = np.eye(problem.levels)[:, problem.labels] * shares[index]
            weights[index] = ((own @ features / own.sum(1, keepdims=True) - means[index]) * factors[index]).T
            biases[index] = -np.sum(weights[index] ** 2, axis=0) / 2
    return [
        fit_probe(kind, layer[own.rows], own.labels[own.rows], cells[own.rows], own.levels, scale=scale)
        if apart[index]
        else Probe(centre + means[index], weights[index] * factors[index, :, None], biases[index])
        for index, own in enumerate(problems)
    ]
