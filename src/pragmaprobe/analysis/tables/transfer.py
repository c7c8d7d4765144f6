"""Train a probe on one set of stimuli, and test it on another."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from pragmaprobe.analysis.classifiers import Classifier
from pragmaprobe.analysis.design import Codes, Design
from pragmaprobe.analysis.probes import KINDS
from pragmaprobe.analysis.probing import Predictions, cross_validate
from pragmaprobe.analysis.splits import FOLDS, Fold
from pragmaprobe.analysis.tables.activations import Activations, Piece
from pragmaprobe.analysis.tables.probes import probe_name, scored_probe
from pragmaprobe.data.tidy import TEST


@dataclass(frozen=True, eq=False)
class Transfer:
    train: Design
    test: Design
    items: Codes
    """Of the training rows and then the test rows. Rows of both sets that are versions of one item have one number."""

    @property
    def shared(self) -> np.ndarray:
        return np.intersect1d(self.items[: len(self.train)], self.items[len(self.train) :])

    def folds(self, seed: int) -> list[Fold]:
        """A test row whose item is also among the training rows is tested by a probe that has not seen that item."""
        hands = np.full(self.items.max() + 1, FOLDS)
        hands[self.shared] = np.random.default_rng([seed, 8]).permutation(len(self.shared)) % FOLDS
        train, test = np.split(hands[self.items], [len(self.train)])
        return [
            Fold(np.flatnonzero((train != hand) | (hand == FOLDS)), len(train) + np.flatnonzero(test == hand))
            for hand in np.unique(test)
        ]

    def pieces(self, activations: Activations, own: Classifier | None) -> Iterator[Piece]:
        """`activations.with_test` holds the states of both sets."""
        states, start, seed = activations.with_test, len(self.train), activations.seed
        assert states is not None
        tested = replace(activations, values=states[start:], design=self.test, with_test=None)
        factors = list(zip(self.train.factors, self.test.factors, strict=True))
        tasks = [(np.concatenate([one.codes, other.codes]), self.folds(seed)) for one, other in factors]
        cells = np.concatenate([self.train.cells, self.test.cells])
        for number, probe in enumerate((own, *KINDS) if own else KINDS):
            fitted = cross_validate(probe, states, tasks, cells, scale=activations.scale, seed=seed)
            for factor, probes in zip(self.test.factors, fitted, strict=True):
                found = Predictions(*(values[start:] for values in vars(probes.predict(states)).values()))
                keys = {"probe": probe_name(probe), "split": TEST, "factor": factor.name}
                yield from scored_probe(tested, keys, found, len(factor.levels), is_main=not number)
