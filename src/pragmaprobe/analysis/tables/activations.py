"""One model's states for the stimuli, with the analyses that several measures draw on."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.geometry import Geometry, geometry
from pragmaprobe.analysis.probing import Fitted, Predictions, Score, fit_all
from pragmaprobe.analysis.resampling import Resamples, resample
from pragmaprobe.analysis.rounding import varying
from pragmaprobe.analysis.spaces import SPACES, Layers, Projection, Space, project
from pragmaprobe.analysis.splits import holding_out, strictest
from pragmaprobe.analysis.verdicts import band_excludes_zero
from pragmaprobe.data.mapped import layers_of

WORDS = "bag of words"
UNTRAINED = "untrained"
ANALYSIS_SEED = 0
"""Where `--seed` is that of training or sampling, all seeds get the same resamples and folds."""


@dataclass(frozen=True, eq=False)
class Activations:
    """States of one design with one seed have the same resamples and folds, so their measures can be paired."""

    values: Layers
    layers: tuple[int, ...]
    design: Design
    seed: int
    basis: object = None
    """Equal where two models' dimensions mean the same."""
    inputs: object = None
    """Equal where two models were given the same tokens."""
    scale: bool = True
    """Whether probes standardise the values. Word counts share a unit, and scaling would blow up the rare words."""
    with_test: Layers | None = None
    """These rows and then those of a test set, if there is one."""

    @cached_property
    def content_hash(self) -> str:
        """Of all but the design."""
        facts = (self.values.shape, self.layers, self.seed, self.basis, self.inputs, self.scale)
        hasher = xxhash.xxh3_128(repr(facts).encode())
        for layer in layers_of(self.values if self.with_test is None else self.with_test):
            hasher.update(layer.data)
        return hasher.hexdigest()

    @cached_property
    def defined(self) -> list[bool]:
        """For each layer, whether the rows differ by more than rounding."""
        return [bool(varying(layer).any()) for layer in layers_of(self.values)]

    @cached_property
    def resamples(self) -> Resamples:
        return resample(self.design, self.seed)

    @cached_property
    def projection(self) -> Projection:
        return project(self.values)

    @cached_property
    def geometries(self) -> Mapping[Space, Geometry]:
        measured = partial(geometry, self.values, self.projection, resamples=self.resamples)
        return {space: self.standardised if space == "standardised" else measured(space) for space in SPACES}

    @cached_property
    def standardised(self) -> Geometry:
        """The headline space."""
        return geometry(self.values, self.projection, "standardised", self.resamples)

    @cached_property
    def probes(self) -> Mapping[str, Fitted]:
        """Each factor's linear probes on the strictest split; none where the design has no split."""
        if (split := strictest(self.design)) is None:
            return {}
        folds = holding_out(self.design, split, self.seed)
        tasks = [(factor.codes, folds) for factor in self.design.factors]
        fitted = fit_all("linear", self.values, tasks, self.design.cells, scale=self.scale)
        return {factor.name: own for factor, own in zip(self.design.factors, fitted, strict=True)}

    @cached_property
    def predictions(self) -> Mapping[str, Predictions]:
        return {name: probes.predict(self.values) for name, probes in self.probes.items()}

    def by_layer(self, keys: Mapping[str, Any], /, **columns: Any) -> pd.DataFrame:
        """A row for each layer. `factor` follows `layer`, as in all tables."""
        before = {name: value for name, value in keys.items() if name != "factor"}
        return pd.DataFrame({**before, "layer": np.array(self.layers), **keys, **columns})


def score_columns(score: Score, name: str) -> dict[str, np.ndarray]:
    columns = asdict(score)
    return {name: columns.pop("value"), **columns}


def change_columns(score: Score, name: str = "change") -> dict[str, np.ndarray]:
    return score_columns(score, name) | {"reliable": band_excludes_zero(score.band_low, score.band_high)}


Piece = tuple[str, pd.DataFrame]
