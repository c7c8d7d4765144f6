"""Score probes on held-out rows, layer by layer. A factor that can be read is not thereby one that the model uses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int
from scipy.special import log_softmax, softmax

from pragmaprobe.analysis.classifiers import Classifier
from pragmaprobe.analysis.design import Codes, Design
from pragmaprobe.analysis.intervals import ALPHA, wilson
from pragmaprobe.analysis.probes import Kind, Probe, Problem, fit_probes
from pragmaprobe.analysis.resampling import ByLayer, Curve, Resamples, ratio
from pragmaprobe.analysis.rounding import varying
from pragmaprobe.analysis.spaces import Layer, Layers
from pragmaprobe.analysis.splits import Fold
from pragmaprobe.data.mapped import layers_of

SHARED_TRAINING = 2
"""Each row is tested once and trains the other folds' probes, which up to doubles the variance of an accuracy."""
BLOCKS = (1 / 32, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1)
"""The shares of the groups at which the online code's blocks end."""

Hits = Float[np.ndarray, "item layer"]
"""1 or 0 for each row that was tested, and NaN for the rest."""
Bits = Float[np.ndarray, "item layer"]
"""NaN for the rows that were not tested."""
Task = tuple[Codes, Sequence[Fold]]
"""The labels to read, and how rows are held out."""


@dataclass(frozen=True, eq=False)
class Predictions:
    """What the probes made of the rows that were held out from them."""

    labels: Codes
    folds: Codes
    """The one that tested each row, or -1 if none did."""
    levels: Int[np.ndarray, "item layer"]
    probabilities: Float[np.ndarray, "item layer"]
    """Of each row's own level. NaN for a probe that gives none."""

    @classmethod
    def empty(cls, labels: Codes, folds: Sequence[Fold], layers: int) -> "Predictions":
        tested_in = np.full(len(labels), -1)
        for number, fold in enumerate(folds):
            tested_in[fold.test] = number
        return cls(labels, tested_in, np.zeros((len(labels), layers), np.int8), np.full((len(labels), layers), np.nan))

    @property
    def hits(self) -> Hits:
        return np.where(self.folds[:, None] < 0, np.nan, self.levels == self.labels[:, None])


@dataclass(frozen=True, eq=False)
class Fitted:
    """A probe for each layer and fold."""

    probes: list[list[Probe]]
    folds: Sequence[Fold]
    labels: Codes
    gives_logits: bool

    def hits(self, states: Layers, *, recentre: bool = False) -> Hits:
        return self.predict(states, recentre=recentre).hits

    def predict(self, states: Layers, *, recentre: bool = False) -> Predictions:
        """Test on these or another checkpoint's states. `recentre` first takes out a shift that all rows share."""
        found = Predictions.empty(self.labels, self.folds, states.shape[1])
        for index, (probes, layer) in enumerate(zip(self.probes, layers_of(states), strict=True)):
            for probe, fold in zip(probes, self.folds, strict=True):
                probe = replace(probe, mean=layer[fold.train].mean(0, dtype=np.float64)) if recentre else probe
                scores = probe.scores(layer[fold.test])
                found.levels[fold.test, index] = scores.argmax(1)
                if self.gives_logits:
                    own = np.arange(len(scores)), self.labels[fold.test]
                    found.probabilities[fold.test, index] = softmax(scores, axis=1)[own]
        return found

    def bits(self, states: Layers) -> Bits:
        """The surprisal of each row's level, from linear probes."""
        bits = np.full(states.shape[:2], np.nan)
        for index, (probes, layer) in enumerate(zip(self.probes, layers_of(states), strict=True)):
            for probe, fold in zip(probes, self.folds, strict=True):
                logprobs = log_softmax(probe.scores(layer[fold.test]), axis=1)
                bits[fold.test, index] = -logprobs[np.arange(len(fold.test)), self.labels[fold.test]] / np.log(2)
        return bits


@dataclass(frozen=True, eq=False)
class Refitted:
    """A user's classifier, fitted for each layer and fold as it is tested. None is kept, as some are large."""

    classifier: Classifier
    folds: Sequence[Fold]
    labels: Codes
    scale: bool
    seed: int

    def hits(self, states: Layers) -> Hits:
        return self.predict(states).hits

    def predict(self, states: Layers) -> Predictions:
        """Where there is nothing to learn, it picks the first level, as our probes do."""
        found = Predictions.empty(self.labels, self.folds, states.shape[1])
        for index, layer, fold in self._turns(states):
            found.levels[fold.test, index] = self._predict(layer, fold) if self._learns(layer, fold) else 0
        return found

    def _turns(self, states: Layers) -> Iterator[tuple[int, Layer, Fold]]:
        for index, layer in enumerate(layers_of(states)):
            # Standardising would blow rounding up into a signal.
            layer[:, ~varying(layer)] = 0
            yield from ((index, layer, fold) for fold in self.folds)

    def _learns(self, layer: Layer, fold: Fold) -> bool:
        return len(set(self.labels[fold.train])) > self.labels.max() and bool(np.ptp(layer[fold.train], axis=0).any())

    def _predict(self, layer: Layer, fold: Fold) -> np.ndarray:
        training = layer[fold.train], self.labels[fold.train]
        return self.classifier.predict(*training, layer[fold.test], scale=self.scale, seed=self.seed)


@dataclass(frozen=True, eq=False)
class Score:
    """A value with its interval at each layer, and the band that covers all layers at once."""

    value: ByLayer
    low: ByLayer
    high: ByLayer
    band_low: ByLayer
    band_high: ByLayer


def fit(
    kind: Kind, states: Layers, labels: Codes, cells: Codes, folds: Sequence[Fold], *, scale: bool = True
) -> Fitted:
    return fit_all(kind, states, [(labels, folds)], cells, scale=scale)[0]


def fit_all(kind: Kind, states: Layers, tasks: Sequence[Task], cells: Codes, *, scale: bool = True) -> list[Fitted]:
    """Fit one of our probes for each task, layer and fold. Many tasks cost little more than one."""
    problems = [Problem(labels, labels.max() + 1, fold.train) for labels, folds in tasks for fold in folds]
    probes = [fit_probes(kind, layer, problems, cells, scale=scale) for layer in layers_of(states)]
    ends = np.cumsum([len(folds) for _, folds in tasks])
    return [
        Fitted([own[end - len(folds) : end] for own in probes], folds, labels, kind == "linear")
        for end, (labels, folds) in zip(ends, tasks, strict=True)
    ]


def cross_validate(
    probe: Kind | Classifier, states: Layers, tasks: Sequence[Task], cells: Codes, *, scale: bool = True, seed: int = 0
) -> Sequence[Fitted | Refitted]:
    """Set one of our probes, or a user's classifier, to each task. The `hits` of each tell how it did."""
    if isinstance(probe, Classifier):
        return [Refitted(probe, folds, labels, scale, seed) for labels, folds in tasks]
    return fit_all(probe, states, tasks, cells, scale=scale)


def accuracy(hits: Hits, resamples: Resamples, alpha: float = ALPHA) -> Score:
    """The share of hits at each layer, with Wilson's bounds on the effective number of rows.

    It is balanced over cells, so that reading a correlated factor earns nothing.
    """
    curve = resamples.cell_mean(hits)
    share, tested = np.clip(curve.value.round(12), 0, 1), ~np.isnan(hits[:, 0])
    size = ratio(share * (1 - share), SHARED_TRAINING * curve.error.round(12) ** 2)
    # Where all rows fare alike, the resamples show no spread; each group then counts as one trial.
    size = np.where(size > 0, np.minimum(size, tested.sum() / SHARED_TRAINING), _groups(resamples, tested))
    reaches = (curve.reach(simultaneous=every_layer, alpha=alpha) for every_layer in (False, True))
    return Score(share, *(end for reach in reaches for end in wilson(share, size, reach)))


def accuracy_change(hits: Hits, others: Hits, resamples: Resamples) -> Score:
    """The paired difference `hits - others`."""
    curve = resamples.cell_mean(hits - others)
    # One more row that could have differed keeps the interval from vanishing where none did.
    error = np.sqrt(SHARED_TRAINING * (curve.error**2 + 1 / np.sum(~np.isnan(hits[:, 0])) ** 2))
    halves = [reach * error for reach in (curve.reach(), curve.reach(simultaneous=True))]
    value = curve.value.round(12)
    return Score(value, *(np.clip(value + sign * half, -1, 1) for half in halves for sign in (-1, 1)))


def scored(curve: Curve) -> Score:
    return Score(curve.value, *curve.interval(), *curve.interval(simultaneous=True))


def online_folds(design: Design, seed: int) -> list[Fold]:
    """Blocks of whole groups, each tested by a probe that is trained on those before."""
    count = design.groups.max() + 1
    place = np.random.default_rng([seed, 4]).permutation(count)[design.groups]
    return [
        Fold(np.flatnonzero(place < start), np.flatnonzero((place >= start) & (place < stop)))
        for start, stop in pairwise(np.unique(np.ceil(np.array(BLOCKS) * count)))
    ]


def code_length(states: Layers, design: Design, online: Fitted) -> ByLayer:
    """The bits that it takes to send the labels, by probes on the online folds (Voita and Titov 2020).

    The first block is sent with the uniform code. Cells weigh the same, so that skewed labels compress nothing.
    """
    bits = np.nan_to_num(online.bits(states), nan=np.log2(online.labels.max() + 1))
    return design.cell_sizes.mean() / design.cell_sizes[design.cells] @ bits


def _groups(resamples: Resamples, tested: np.ndarray) -> float:
    return min(len(np.unique(resamples.design.groups[tested])), tested.sum() / SHARED_TRAINING)
