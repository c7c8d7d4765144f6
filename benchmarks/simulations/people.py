"""The tests of factors over items, and the correlations with people's ratings."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import stats

import pragmaprobe as pp
from benchmarks.simulations.answers import Outcome, noise
from pragmaprobe.analysis.correlation import bounded
from pragmaprobe.analysis.design import crossed
from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.analysis.tables.crossover import unpacked_curve
from pragmaprobe.analysis.tables.rated_layers import SAMPLES, Ratings
from pragmaprobe.analysis.tables.surprisal import condition_tables
from pragmaprobe.data.tidy import RSA

DESIGNS = {"equal groups": 48, "few groups": 12, "heavy tails": 24, "skewed": 24}
"""The number of items, of four rows each."""
LAYERS, WIDTH = 4, 30


def labels(items: int) -> pd.DataFrame:
    item, cell = np.divmod(np.arange(4 * items), 4)
    return pd.DataFrame({"a": cell // 2, "b": cell % 2, "item": item})


def by_item(kind: str, items: int, generator: np.random.Generator) -> np.ndarray:
    """Half of the variance is the item's."""
    return np.repeat(noise(kind, items, generator), 4) + noise(kind, 4 * items, generator)


def measures(kind: str, items: int, generator: np.random.Generator) -> tuple[np.ndarray, ...]:
    """People's ratings, two equally good measures, and one that knows nothing."""
    people, one, other, unrelated = (by_item(kind, items, generator) for _ in range(4))
    return people, 0.7 * people + one, 0.7 * people + other, unrelated


@cache
def true_correlations(kind: str) -> tuple[float, float]:
    people, one, *_ = measures(kind, 100_000, np.random.default_rng(0))
    return 0.7 / np.hypot(0.7, 1), stats.spearmanr(people, one).statistic


def rating_run(kind: str, seed: int) -> Outcome:
    generator, table = np.random.default_rng([seed, 17]), labels(DESIGNS[kind])
    people, one, other, unrelated = measures(kind, DESIGNS[kind], generator)
    estimates = {
        "Pearson's r": (pp.stats.correlation(one, people, table["item"]), true_correlations(kind)[0]),
        "Spearman's rho": (pp.stats.correlation(one, people, table["item"], ranks=True), true_correlations(kind)[1]),
        "an r of zero": (pp.stats.correlation(unrelated, people, table["item"]), 0),
        "a difference in r": (pp.stats.correlation_difference(one, other, people, table["item"]), 0),
    }
    found = {f"covers: {name}": own.low <= truth <= own.high for name, (own, truth) in estimates.items()}
    slopes = np.repeat(1 + noise(kind, DESIGNS[kind], generator), 4)
    rows = pd.DataFrame({"model": "", "prompt_format": "", "region": "", "surprisal": unrelated + slopes * table["a"]})
    planted, *nulls = condition_tables(rows, crossed(table, ["a", "b"]))["effects"].itertuples()
    return found | {
        "covers: an effect over items": planted.low <= 1 <= planted.high,
        "false: an effect over items": any(each.reliable for each in nulls),
    }


def rated_layers_run(kind: str, seed: int) -> Outcome:
    """The states differ by item, as the ratings do, and know nothing of them."""
    generator, design = np.random.default_rng([seed, 18]), crossed(labels(DESIGNS[kind]), ["a"])
    states = np.transpose([by_item(kind, DESIGNS[kind], generator) for _ in range(LAYERS * WIDTH)])
    ratings = Ratings(design, {"r": by_item(kind, DESIGNS[kind], generator)})
    samples = ratings.samples(Activations(states.reshape(-1, LAYERS, WIDTH), tuple(range(LAYERS)), design, 0))[SAMPLES]
    found = {}
    for (measure, statistic), rows in samples.groupby(["measure", "statistic"]):
        score = bounded(unpacked_curve(rows, ratings.rated("r", 0, measure == RSA).resamples))
        found[f"false: {measure}, {statistic}"] = bool(((score.band_low > 0) | (score.band_high < 0)).any())
    return found
