"""The intervals and verdicts on hidden states.

Every run draws new states, with noise that rows share by group, task and frame, and that neighbouring layers share.
"""

import numpy as np
import pandas as pd
from scipy.linalg import hadamard

from pragmaprobe.analysis.crossing import advantage, describe, find_crossover, survives
from pragmaprobe.analysis.design import Design, crossed
from pragmaprobe.analysis.geometry import Geometry, coordinates, geometry
from pragmaprobe.analysis.permutation import null, permuted_cells
from pragmaprobe.analysis.probes import KINDS
from pragmaprobe.analysis.probing import accuracy, accuracy_change, fit
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.similarity import direction_cosines
from pragmaprobe.analysis.spaces import Space, project
from pragmaprobe.analysis.splits import holding_out, strictest

LAYERS, WIDTH = 8, 32
PLANTED = 4
"""The first layer at which intent is the larger effect."""
SPREADS = {"group": 0.7, "task": 0.4, "frame": 0.5}
DESIGNS = {
    "equal groups": [1] * 40,
    "unequal groups": [12, 8, 6, 4, 3, 2, 2, 2] + [1] * 20,
    "one huge group": [85] + [1] * 20,
    "repeated rows": [4] * 12,
    "few groups": [1] * 5,
    "heavy tails": [1] * 40,
    "tasks and frames": [1] * 100,
    "unbalanced cells": [],
}
"""The rows that each group has in every cell."""
FRESH = 8
"""New samples on which a fitted probe's true accuracy is found."""

_FALLING = np.interp(np.arange(LAYERS), [0, PLANTED - 0.5, LAYERS - 1], [7, 4.5, 2])
EFFECTS = {"planted": (_FALLING, _FALLING[::-1]), "none": (0 * _FALLING,) * 2, "equal": (_FALLING[::-1],) * 2}
# These directions weigh all dimensions alike, so equal effects are still equal once the dimensions are standardised.
_DIRECTIONS = hadamard(WIDTH)[1:3] / np.sqrt(WIDTH)
_SCALES = np.geomspace(0.4, 1.6, WIDTH)

Outcome = dict[str, float]


def labels(kind: str, generator: np.random.Generator) -> pd.DataFrame:
    cells = pd.DataFrame([(f, i) for f in ("declarative", "interrogative") for i in ("assertive", "request")])
    cells.columns = ["form", "intent"]
    if kind == "unbalanced cells":
        return cells.loc[np.repeat(range(4), [100, 20, 12, 60])].reset_index(drop=True)
    groups = np.repeat(np.arange(len(DESIGNS[kind])), DESIGNS[kind])
    table = cells.loc[np.tile(range(4), len(groups))].assign(group=groups.repeat(4)).reset_index(drop=True)
    if kind == "tasks and frames":
        table["task"] = table["group"] // 10
        frames = np.transpose([10 * cell + generator.permutation(100) % 10 for cell in range(4)])
        table["frame"] = frames.ravel()
    return table


def states(
    kind: str, design: Design, form: np.ndarray, intent: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """`form` and `intent` are the true distances between the levels at each layer."""

    def noise(count: int) -> np.ndarray:
        drawn = generator.standard_normal((count, len(form), WIDTH))
        for layer in range(1, len(form)):
            drawn[:, layer] = 0.8 * drawn[:, layer - 1] + 0.6 * drawn[:, layer]
        if kind == "heavy tails":
            drawn /= np.sqrt(generator.chisquare(3, (count, 1, 1)))
        return drawn * _SCALES

    # A group's rows of one cell share noise too, which is what makes a large group count for little.
    twins = np.unique([design.groups, design.cells], axis=1, return_inverse=True)[1].ravel()
    values = 0.7 * noise(twins.max() + 1)[twins]
    values += 0.7 * (noise(twins.max() + 1)[twins] if kind == "repeated rows" else noise(len(design)))
    values += sum(SPREADS[unit] * noise(codes.max() + 1)[codes] for unit, codes in design.units.items())
    if "task" in design.units:
        # An effect differs a little from task to task, which is why tasks have to be resampled.
        values += 0.3 * noise(4 * (design.units["task"].max() + 1))[4 * design.units["task"] + design.cells]
    for factor, distance, direction in zip(design.factors, (form, intent), _DIRECTIONS, strict=True):
        values += (factor.codes - 0.5)[:, None, None] * distance[:, None] * direction
    return values


def covered(low: np.ndarray, high: np.ndarray, truth: np.ndarray | float) -> np.ndarray:
    """NaN where there is no interval."""
    return np.where(np.isnan(low), np.nan, (low <= truth) & (truth <= high))


def crossover_run(kind: str, seed: int) -> Outcome:
    generator = np.random.default_rng([seed, 100])
    design = crossed(labels(kind, generator))
    resamples, outcome = resample(design, seed), {}

    def measured(effect: str, space: Space = "standardised") -> Geometry:
        values = states(kind, design, *EFFECTS[effect], generator)
        return geometry(values, project(values), space, resamples)

    planted, twin, none, equal = map(measured, ("planted", "planted", "none", "equal"))
    found = find_crossover(planted.gap, range(LAYERS))
    outcome["finds: a planted crossover"] = found is not None
    outcome["covers: the crossover's layer"] = found.low <= PLANTED <= found.high if found else np.nan
    seen = describe(planted.lead("relative"), range(LAYERS))
    low, high = (LAYERS if end is None else end for end in (seen.low, seen.high))
    outcome["covers: the descriptive layer"] = low <= PLANTED <= high if resamples.units else np.nan
    outcome["false: a crossover with no effect"] = find_crossover(none.gap, range(LAYERS)) is not None
    outcome["false: a crossover of equal effects"] = find_crossover(equal.gap, range(LAYERS)) is not None
    outcome["false: a crossover of equal effects, PCA"] = (
        find_crossover(measured("equal", "pca").gap, range(LAYERS)) is not None
    )
    outcome["fires: the descriptive rule on noise"] = describe(none.lead("relative"), range(LAYERS)).layer is not None

    leading = (planted.gap.interval(simultaneous=True)[0] > 0) & (
        np.arange(LAYERS) >= (found.high if found else LAYERS)
    )
    for name, rival in (
        ("finds: survival of a rival with no lead", equal),
        ("false: survival of an equal rival", twin),
    ):
        low, high = advantage(planted.gap, rival.gap).interval(simultaneous=True)
        outcome[name] = bool(found) and survives(low[leading], high[leading])
    outcome["covers: no advantage over an equal rival"] = covered(*(planted.gap - twin.gap).interval(), 0).mean()
    change = planted.lead("relative") - twin.lead("relative")
    outcome["covers: a change in relative distance"] = covered(*change.interval(), 0).mean()
    low, high = change.interval(simultaneous=True)
    outcome["false: a change in relative distance"] = np.any((low > 0) | (high < 0))

    full, (form, intent) = measured("planted", "full"), EFFECTS["planted"]
    band = full.lead("cross_validated").interval(simultaneous=True)
    outcome["covers: the whole curve of the gap"] = covered(*band, intent**2 - form**2).min()
    interval = full.separations["intent"].cross_validated.interval()
    outcome["covers: a cross-validated distance"] = covered(*interval, intent**2).mean()
    return outcome


def null_run(kind: str, seed: int) -> Outcome:
    """The null takes the frames as fixed, so to it their noise is an effect, and a design with frames is left out."""
    generator = np.random.default_rng([seed, 300])
    design = crossed(labels(kind, generator))
    if "frame" in design.units:
        return {}
    values, factor = states(kind, design, np.full(3, 4.0), np.zeros(3), generator), design.factors[1]
    found = null(
        coordinates(values, project(values), "standardised"), design, factor, permuted_cells(design, factor, seed, 199)
    )
    return {"false: a distance beyond its permutation null": found.p.min() < 0.05}


def probe_run(kind: str, seed: int, layers: int = 3) -> Outcome:
    """Form always has an effect, which the probe for intent must not profit from."""
    generator = np.random.default_rng([seed, 200])
    design = crossed(labels(kind, generator))
    resamples, folds = resample(design, seed), holding_out(design, str(strictest(design)), seed)

    def drawn(intent: np.ndarray) -> np.ndarray:
        return states(kind, design, np.full(layers, 4.0), intent, generator)

    intent, outcome = np.linspace(1.5, 4, layers), {}
    none, planted, twin, *fresh = drawn(0 * intent), *(drawn(intent) for _ in range(FRESH + 2))
    for probe in KINDS:
        fitted = [fit(probe, each, design.factors[1].codes, design.cells, folds) for each in (none, planted, twin)]
        hits = [own.hits(values) for own, values in zip(fitted, (none, planted, twin), strict=True)]
        chance, score = accuracy(hits[0], resamples), accuracy(hits[1], resamples)
        truth = resamples.cell_mean(np.mean([fitted[1].hits(each) for each in fresh], axis=0)).value
        change = accuracy_change(hits[2], hits[1], resamples)
        outcome |= {
            f"false: above chance, {probe}": np.any(chance.band_low > 0.5),
            f"false: below chance, {probe}": np.any(chance.band_high < 0.5),
            f"covers: chance, {probe}": covered(chance.low, chance.high, 0.5).mean(),
            f"covers: the accuracy on new data, {probe}": covered(score.low, score.high, truth).mean(),
            f"finds: a planted factor, {probe}": np.any(score.band_low > 0.5),
            f"false: a change in accuracy, {probe}": np.any((change.band_low > 0) | (change.band_high < 0)),
        }
    return outcome


def shift_run(kind: str, seed: int) -> Outcome:
    """The shift is along form, and so at a right angle to intent."""
    generator = np.random.default_rng([seed, 400])
    design, effect = crossed(labels(kind, generator)), np.full(1, 8.0)
    resamples, factor = resample(design, seed), design.factors[1]
    base = states(kind, design, effect, effect, generator)
    tuned = base + 0.3 * states(kind, design, 0 * effect, 0 * effect, generator) + 3 * _DIRECTIONS[0]
    [(of_shift, _)] = direction_cosines(base, tuned, factor, resamples).values()
    shifts = 5 + states(kind, design, 0 * effect, 0 * effect, generator)[..., -1]
    return {
        "covers: a mean shift": covered(*resamples.item_mean(shifts).interval(), 5).mean(),
        "covers: the cosine of a shift": covered(*of_shift.interval(), 0).mean(),
    }
