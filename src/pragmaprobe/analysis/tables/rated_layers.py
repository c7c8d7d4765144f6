"""How well each layer agrees with people's ratings: by a regression, by a factor's probe, and by RSA."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import Ridge

from pragmaprobe.analysis.correlation import Rated, bounded, widened
from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.probing import SHARED_TRAINING, scored
from pragmaprobe.analysis.resampling import Curve, ratio
from pragmaprobe.analysis.rounding import varying
from pragmaprobe.analysis.spaces import Layer, standardised
from pragmaprobe.analysis.splits import Fold, holding_out, strictest
from pragmaprobe.analysis.tables.activations import Activations, change_columns, score_columns
from pragmaprobe.analysis.tables.changes import paired_layers
from pragmaprobe.analysis.tables.crossover import packed_curve, unpacked_curve
from pragmaprobe.data.mapped import layers_of
from pragmaprobe.data.tidy import REGRESSION, RSA, Tables, before, headlines, rows_of, where

SAMPLES = "rating_samples"
"""The table that correlations and their contrasts are made from. A run does not publish it."""
MOST_FOR_RSA = 1500
_KEY = ["model", "prompt_format", "seed", "region", "rating", "measure", "statistic"]


@dataclass(frozen=True, eq=False)
class Ratings:
    design: Design
    means: Mapping[str, np.ndarray]
    """By rating. NaN for a row that has none."""

    @cached_property
    def rated(self) -> Any:
        """By the rating's name, the seed, and whether it is for RSA."""
        units = self.design.units
        return cache(lambda name, seed, pairs: Rated.of(self.means[name], units, seed, MOST_FOR_RSA if pairs else None))

    def samples(self, activations: Activations) -> Tables:
        pieces = [
            activations.by_layer({"rating": name, "measure": measure, "statistic": kind}, samples=packed_curve(curve))
            for name in self.means
            for measure, kind, curve in self._curves(name, activations)
        ]
        return {SAMPLES: pd.concat(pieces, ignore_index=True)} if pieces else {}

    def tables(self, tables: Tables) -> Tables:
        """The correlations and their paired contrasts take the place of the resamples."""
        kept = {name: table for name, table in tables.items() if not name.endswith(SAMPLES)}
        if SAMPLES not in tables:
            return kept
        for name, keys in (("", _KEY), ("baseline_", [*_KEY, "baseline"])):
            pieces = [
                pd.DataFrame({**key, "layer": rows["layer"], **score_columns(bounded(self._of(rows)), "correlation")})
                for key, rows in _by_key(tables[name + SAMPLES], keys)
            ]
            kept[f"{name}correlations"] = pd.concat(pieces, ignore_index=True)
        return kept | {"correlation_contrasts": pd.concat(self._contrasts(tables), ignore_index=True)}

    def _curves(self, name: str, activations: Activations) -> Iterator[tuple[str, str, Curve]]:
        design, seed = self.design, activations.seed
        folds, layers = holding_out(design, str(strictest(design)), seed), layers_of(activations.values)
        guesses = {REGRESSION: np.transpose([_regress(each, self.means[name], folds, activations) for each in layers])}
        for factor in (factor for factor in design.factors if len(factor.levels) == 2):
            own = activations.predictions[factor.name].probabilities
            guesses[f"probe for {factor.name}={factor.levels[1]}"] = np.where(factor.codes[:, None], own, 1 - own)
        for (measure, values), ranks in product(guesses.items(), (False, True)):
            curve = self.rated(name, seed, False).correlation(values * activations.defined, ranks=ranks)
            yield measure, "spearman" if ranks else "pearson", widened(curve, np.sqrt(SHARED_TRAINING))
        rated, scale = self.rated(name, seed, True), standardised if activations.scale else np.asarray
        yield RSA, "spearman", rated.similarity(map(scale, layers_of(activations.values)))

    def _of(self, rows: pd.DataFrame) -> Curve:
        first = rows.iloc[0]
        return unpacked_curve(rows, self.rated(first["rating"], int(first["seed"]), first["measure"] == RSA).resamples)

    def _contrasts(self, tables: Tables) -> Iterator[pd.DataFrame]:
        samples = tables[SAMPLES]
        for key, own in _by_key(samples, _KEY):
            rivals = dict(list(rows_of(tables, f"baseline_{SAMPLES}", **key).groupby("baseline", sort=False)))
            rivals[before(key["region"])] = where(samples, **key | {"region": before(key["region"])})
            alike = where(samples, **{name: key[name] for name in _KEY[2:]})
            models = alike["model"].unique().tolist()
            for model in models[: models.index(key["model"])]:
                other = where(alike, model=model)
                same = where(other, prompt_format=key["prompt_format"])
                rivals[model] = same if len(same) else headlines(other)
            for against, rows in rivals.items():
                if len(rows):
                    change = self._of(own) - self._of(rows).at(paired_layers(len(own), len(rows)))
                    columns = change_columns(scored(change), "difference")
                    yield pd.DataFrame({**key, "against": against, "layer": own["layer"], **columns})


def _by_key(table: pd.DataFrame, keys: list[str]) -> Iterator[tuple[dict[str, Any], pd.DataFrame]]:
    return ((dict(zip(keys, values, strict=True)), rows) for values, rows in table.groupby(keys, sort=False))


def _regress(layer: Layer, ratings: np.ndarray, folds: list[Fold], activations: Activations) -> np.ndarray:
    """Each held-out row's rating by a ridge regression, whose penalty is the total variance and is never tuned.

    It is given as a distance from the training rows' mean. That mean is low just where the held-out rows' is high,
    which would make every correlation too low.
    """
    guesses = np.zeros(len(layer))
    for fold in folds:
        train = fold.train[~np.isnan(ratings[fold.train])]
        if len(train) > 1 and (live := varying(layer[train])).any():
            own = layer[train][:, live].astype(float)
            centre, spread = own.mean(0), own.std(0) if activations.scale else np.ones(live.sum())
            own = ratio(own - centre, spread)
            ridge = Ridge(alpha=own.var(0).sum()).fit(own, ratings[train])
            guesses[fold.test] = ratio(layer[fold.test][:, live] - centre, spread) @ ridge.coef_
    return guesses
