"""Two conditions on their paths through training, which `compare` sets against each other.

Both learn the same. Each run also drifts by item, and may have luck of its own that all items share. In the planted
case, one condition's intent distance grows further, from a known step and layer on.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from benchmarks.simulations.states import Outcome, covered, labels, states
from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.analysis.tables.model_contrasts import model_contrasts
from pragmaprobe.analysis.tables.steps import RESAMPLED, Checkpoint, resampled_changes

LAYERS, STEPS, QUESTIONS = 4, (10, 20, 30), 200
FIRST_STEP, FIRST_LAYER, PLANTED = 20, 2, 3.0
DRIFT = 0.15


@dataclass(frozen=True)
class Seeds:
    count: int = 2
    luck: tuple[float, float] = (0.1, 0.1)
    """How far each condition's runs differ in the distance of intent, and in the odds of a right answer."""
    by_layer: bool = False
    items: str = "equal groups"


DESIGNS = {
    "one run each": Seeds(1, (0, 0)),
    "seeds differ by item alone": Seeds(luck=(0, 0)),
    "seeds differ in one way": Seeds(),
    "seeds differ by layer": Seeds(by_layer=True),
    "one condition varies more": Seeds(luck=(0.3, 0.03)),
    "three seeds that differ much": Seeds(3, (0.3, 0.3), items="unequal groups"),
}


def path_run(kind: str, seed: int) -> Outcome:
    generator, seeds = np.random.default_rng([seed, 105]), DESIGNS[kind]
    design, flat = crossed(labels(seeds.items, generator)), np.zeros(LAYERS)
    start = states(seeds.items, design, flat + 4, flat + 2, generator)
    intent = (design.factors[1].codes - 0.5)[:, None, None] * np.resize([1, 1, -1, -1], start.shape[2])
    intent /= np.sqrt(start.shape[2])
    ease, base = generator.normal(size=QUESTIONS), Activations(start, tuple(range(LAYERS)), design, seed)

    def answers(odds: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"dataset": "test", "cluster": np.arange(QUESTIONS) // 2, "correct": 1.0 * (odds > 0)})

    def checkpoint(condition: str, run: int, step: int, values: np.ndarray, odds: np.ndarray) -> Checkpoint:
        changes = pd.concat(resampled_changes(Activations(values, base.layers, design, seed), base))
        return Checkpoint(condition, run, step, {}, {RESAMPLED: changes, "answers": answers(odds)})

    alike, planted = [], []
    for condition, spread in zip("AB", seeds.luck, strict=True):
        for run in range(seeds.count):
            values, odds = start, ease
            luck = spread * generator.normal(size=(LAYERS if seeds.by_layer else 1, 1))
            for step in STEPS:
                values = values + DRIFT * states(seeds.items, design, flat, flat, generator) + (0.2 + luck / 3) * intent
                odds = odds + 0.1 + luck[0] / 3 + 0.3 * generator.normal(size=QUESTIONS)
                alike.append(checkpoint(condition, run, step, values, odds))
                further = values + PLANTED * intent * (np.arange(LAYERS) >= FIRST_LAYER)[:, None]
                is_planted = condition == "A" and step >= FIRST_STEP
                planted.append(checkpoint(condition, run, step, further, odds) if is_planted else alike[-1])

    none, some = (
        model_contrasts("base", {"answers": answers(ease)}, each, design, seed).query("against == 'B'")
        for each in (alike, planted)
    )
    found = some[some["reliable"]]
    return {
        "false: a difference between like conditions": none["reliable"].any(),
        "covers: a difference of zero": np.mean(covered(none["low"].to_numpy(), none["high"].to_numpy(), 0)),
        "finds: a planted difference": len(found) > 0,
        "finds: a planted difference's step and layer": len(found) > 0
        and (found["step"].min(), found["layer"].min()) == (FIRST_STEP, FIRST_LAYER),
    }
