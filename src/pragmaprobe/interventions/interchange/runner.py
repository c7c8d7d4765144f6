"""One model's recorded rows, and what an interchange does to their answers."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
import torch
from jaxtyping import Float

from pragmaprobe.caching import Store
from pragmaprobe.data.crossed import ByRow, CrossedItems
from pragmaprobe.interventions.interchange.rows import Rows
from pragmaprobe.interventions.patching import Basis, interchange
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.recording import Recording
from pragmaprobe.models.model import Model
from pragmaprobe.progress import Advance, ignore

States = Float[torch.Tensor, "row width"]
Margins = Float[np.ndarray, "row"]
"""log p(the source's answer) - log p(the row's own)."""
_ROWS_WITH_GRADIENT = 32


class Site(NamedTuple):
    region: str
    layer: int


@dataclass(frozen=True)
class Trial:
    """One way to patch every row at a site."""

    rows: Rows
    bases: Sequence[Basis] | None = None
    """For each fold, the subspace that was fitted without it. None gives the whole state."""
    states: States | None = None
    """Another model's, whose difference between source and row takes the place of this model's own."""


def states_at(recording: Recording, rows: Rows, site: Site) -> States:
    tokens = zip(rows.answers, rows.tokens[site.region], strict=True)
    return recording.states(site.layer, np.array([recording.places[own.ids][token] for (own, _), token in tokens]))


@dataclass(frozen=True, eq=False)
class Runner:
    model: Model
    recording: Recording
    crossed: CrossedItems
    folds: ByRow
    store: Store | None = None

    def margins(self, rows: Rows) -> Margins:
        return np.diff(self.recording.unedited(rows.items).reshape(-1, 2))[:, 0]

    def source_margins(self, rows: Rows) -> Margins:
        """Each row's margin under its source's prompt, where the two answers change places."""
        return -self.margins(rows)[self.crossed.sources]

    def differences(self, site: Site, rows: Rows, states: States | None = None) -> States:
        """Each row's source's state less its own."""
        states = states_at(self.recording, rows, site) if states is None else states
        return states[self.crossed.sources] - states

    def patched(self, site: Site, trials: Sequence[Trial], advance: Advance = ignore) -> list[Margins]:
        """The margins under each trial. A row that a trial leaves as it is does not run."""
        margins = np.array([self.margins(trial.rows) for trial in trials])
        items: list[Item] = []
        edited = np.zeros(margins.shape, dtype=bool)
        for index, trial in enumerate(trials):
            for row, difference in enumerate(self.differences(site, trial.rows, trial.states)):
                basis = None if trial.bases is None else trial.bases[self.folds[row]]
                edit = interchange(site.layer, trial.rows.from_end(site.region, row), difference[None], basis)
                if edit.add is not None and edit.add.any() and self._reaches_answer(edit.layer, edit.start):
                    edited[index, row] = True
                    items += [replace(item, edits=(edit,)) for item in trial.rows.answers[row]]
        logprobs = self.recording.finish(self.model, items, self.store, advance)
        margins[edited] = np.diff(logprobs.reshape(-1, 2))[:, 0]
        return list(margins)

    def gradients(self, site: Site, rows: Rows, count: int | None = None) -> States:
        """The slope of each row's margin in its state at this site, for the first `count` rows."""
        answers = rows.answers[:count]
        pushes = torch.zeros(len(answers), self.model.width, requires_grad=True)
        with frozen(self.model):
            for first in range(0, len(answers), _ROWS_WITH_GRADIENT):
                items = [
                    replace(
                        item,
                        edits=(
                            interchange(site.layer, rows.from_end(site.region, row), pushes[row, None], name=str(row)),
                        ),
                    )
                    for row, pair in enumerate(answers[first : first + _ROWS_WITH_GRADIENT], first)
                    for item in pair
                ]
                self.recording.backward(self.model, items, np.resize([-1.0, 1.0], len(items)))
        return cast(States, pushes.grad)

    def can_matter(self, site: Site, rows: Rows) -> bool:
        """Whether any interchange at this site could move an answer."""
        tokens = (rows.from_end(site.region, row) for row in range(len(self.crossed)))
        return bool(self.differences(site, rows).any()) and self._reaches_answer(site.layer, max(tokens))

    def _reaches_answer(self, layer: int, token: int | None) -> bool:
        """After the last block, no token reads another."""
        return layer < self.model.depth or token == -1


@contextmanager
def frozen(model: Model) -> Iterator[None]:
    """Gradients reach the edits, and no weight."""
    trainable = [weight for weight in model.network.parameters() if weight.requires_grad]
    try:
        for weight in trainable:
            weight.requires_grad_(False)
        with model.reading(), torch.enable_grad():
            yield
    finally:
        for weight in trainable:
            weight.requires_grad_(True)
