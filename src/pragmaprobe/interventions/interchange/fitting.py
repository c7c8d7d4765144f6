"""Fit a subspace without each fold of the items, and describe what was found."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from pragmaprobe.analysis.subspaces import Vector, mean_direction, probe_direction, shuffled_direction
from pragmaprobe.data.crossed import ByRow, CrossedItems
from pragmaprobe.data.tidy import LAST, MEAN, SHUFFLED
from pragmaprobe.interventions.interchange.das import Search, Training, das
from pragmaprobe.interventions.interchange.rows import Rows
from pragmaprobe.interventions.interchange.runner import Runner, Site, States
from pragmaprobe.interventions.patching import Basis
from pragmaprobe.progress import Advance, ignore

_ROWS_FOR_UNEMBEDDING = 64


def fitted(method: str, states: States, crossed: CrossedItems, train: np.ndarray | slice, seed: int) -> Basis:
    """For the methods that need no model."""
    rows, labels = states.numpy()[train], crossed.labels[train]
    if method == SHUFFLED:
        return as_basis(shuffled_direction(rows, labels, crossed.items[train], seed))
    return as_basis((mean_direction if method == MEAN else probe_direction)(rows, labels))


def as_basis(vector: Vector) -> Basis:
    return torch.tensor(vector[:, None], dtype=torch.float32)


def by_fold(method: str, states: States, crossed: CrossedItems, folds: ByRow, seed: int) -> list[Basis]:
    return [fitted(method, states, crossed, folds != fold, seed) for fold in np.unique(folds)]


def das_by_fold(
    runner: Runner, site: Site, questions: Sequence[Rows], training: Training, advance: Advance = ignore
) -> list[list[Basis]]:
    """For each question, each fold's subspace. Where no row differs from its source, there is nothing to find."""
    trains = [np.flatnonzero(runner.folds != fold) for fold in np.unique(runner.folds)]
    if not runner.can_matter(site, questions[0]):
        return [[torch.zeros(runner.model.width, training.rank)] * len(trains) for _ in questions]
    searches = [Search(site.region, rows, train) for rows in questions for train in trains]
    bases = das(runner, site.layer, searches, training, advance)
    return [bases[start : start + len(trains)] for start in range(0, len(bases), len(trains))]


def unembedding(runner: Runner, rows: Rows) -> Vector:
    """The direction in the last layer that most raises the second meaning's answer over the first's.

    It is the difference of the two words' unembeddings, as seen through the final norm.
    """
    own = replace(rows, tokens={LAST: np.array([len(item.prompt) - 1 for item, _ in rows.answers])})
    slopes = runner.gradients(Site(LAST, runner.model.depth), own, _ROWS_FOR_UNEMBEDDING).double().numpy()
    gradient = (1 - 2 * runner.crossed.labels[: len(slopes)]) @ slopes
    return gradient / (np.linalg.norm(gradient) or 1)


def described(basis: Basis, states: States, labels: ByRow, unembedded: Vector) -> dict[str, Any]:
    """All that a `Direction` needs of one layer, as plain values. The first column points to the second meaning."""
    columns, rows = basis.double().numpy(), states.double().numpy()
    towards = mean_direction(rows, labels) @ columns
    if towards.any():
        turn = np.linalg.qr(np.column_stack([towards, np.eye(len(towards))])).Q
        columns = columns @ turn * np.sign(turn[:, 0] @ towards)
    return {
        "basis": columns.T.astype(np.float32).tolist(),
        "centre": rows.mean(0).astype(np.float32).tolist(),
        "spread": float(np.sqrt(rows.var(0).sum())),
        "cosine": float(np.linalg.norm(unembedded @ columns)),
    }
