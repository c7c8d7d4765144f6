"""What the methods share: one model, its directions, the held-out pairs, and how an edit's effect is measured."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from pragmaprobe.analysis.effects import shuffled_signs
from pragmaprobe.caching import Store
from pragmaprobe.data.pairs import Pair, drawn
from pragmaprobe.interventions.costs import Costs
from pragmaprobe.interventions.directions import Direction, directions
from pragmaprobe.interventions.effects.materials import EditLayers, EditMaterials, Source
from pragmaprobe.interventions.effects.options import EditOptions
from pragmaprobe.interventions.examples import Contrast, Examples
from pragmaprobe.models.capture import every_layer
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.cache import cache_for
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.engine import Readout
from pragmaprobe.models.engine.forward import NO_LAYERS, CaptureSpec
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.models.model import Model
from pragmaprobe.progress import Advance, ignore

Trial = tuple[Edit, ...]
Margins = Float[np.ndarray, "*trial pair context"]
"""log p(implied reading) - log p(literal reading), in the literal context and in the other."""


def margins_of(logprobs: np.ndarray, pairs: int) -> Margins:
    return np.diff(logprobs.reshape(-1, pairs, 2, 2))[..., 0]


def separations(margins: Margins) -> Float[np.ndarray, "*trial pair"]:
    """How much more the non-literal context favours the implied reading than the literal context does."""
    return margins[..., 1] - margins[..., 0]


@dataclass(frozen=True, eq=False)
class EditRunner:
    model: Model
    materials: EditMaterials
    settings: EditOptions
    layers: EditLayers
    sample_seed: int
    seed: int
    source: Source = "pairs"

    @cached_property
    def roles(self) -> list[dict[str, Any]]:
        """The order of every list of directions, erasers or heads."""
        shuffled = [{"direction": "shuffled", "shuffle": index} for index in range(1, len(self.fits[0][1]))]
        return [{"direction": "intent", "shuffle": 0}, *shuffled, {"direction": "form", "shuffle": 0}]

    @cached_property
    def fits(self) -> list[tuple[Examples, list[Contrast]]]:
        intent, form = self.materials.training(self.source), self.materials.form
        # A few groups allow fewer shuffles than are asked for, and the verdict is then inconclusive.
        signs = shuffled_signs(intent.design, self.seed, self.settings.shuffles)
        return [
            (intent, [intent.contrast, *intent.contrast * signs]),
            (form, [form.contrast]),
        ]

    @cached_property
    def directions(self) -> list[Direction]:
        return [direction for fit in self.fits for direction in directions(self.model, *fit)]

    @cached_property
    def spreads(self) -> Float[np.ndarray, "layer"]:
        """Those of the questions, which are what is steered, so that all directions are pushed equally far."""
        pairs = self.materials.training("pairs")
        return directions(self.model, pairs, [pairs.contrast])[0].spreads

    def unedited(self, advance: Advance = ignore) -> Readout:
        return engine.run(self.model, self.materials.held_out.items, every_layer(self.model), advance=advance)

    @cached_property
    def margins(self) -> Margins:
        """Of all held-out pairs, unedited."""
        return margins_of(self.unedited().logprobs, len(self.materials.pairs.held_out))[0]

    @cached_property
    def chosen(self) -> "Sample":
        return self.sample(np.ones(len(self.materials.pairs.held_out), dtype=bool))

    def sample(self, eligible: np.ndarray) -> "Sample":
        among, everything = np.flatnonzero(eligible), self.materials.pairs.held_out
        indices = among[drawn([everything[index] for index in among], self.settings.pairs, self.sample_seed)]
        pairs = [everything[index] for index in indices]
        examples = Examples.of_pairs(self.materials.prompter, pairs)
        return Sample(pairs, examples, self.margins[indices], LayerwisePass(self.model, examples.items, self.store))

    @cached_property
    def store(self) -> Store | None:
        return cache_for(self.model)

    @cached_property
    def costs(self) -> Costs:
        return Costs(self.model, self.materials.prompter)


@dataclass(frozen=True, eq=False)
class Sample:
    """The held-out pairs that are edited."""

    pairs: list[Pair]
    examples: Examples
    margins: Margins
    layerwise: LayerwisePass

    def run(
        self, trials: Sequence[Trial], capture_spec: CaptureSpec = NO_LAYERS, advance: Advance = ignore
    ) -> tuple[Margins, np.ndarray]:
        """Each trial's change in the margins, and the states that it read."""
        items = [replace(item, edits=edits) for edits in trials for item in self.examples.items]
        readout = self.layerwise.finish(items, capture_spec, advance)
        return margins_of(readout.logprobs, len(self.pairs)) - self.margins, readout.states
