"""The pairs and sentences that edits are fitted and tested on, and the layers that they act at."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

from pragmaprobe.data.pairs import Pair
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.interventions.effects.options import EditOptions
from pragmaprobe.interventions.examples import Examples
from pragmaprobe.interventions.origin import require_layer
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.tuning.layers import LayerRange, windows

Source = Literal["pairs", "stimuli"]


FEWEST_PAIRS = 2


@dataclass(frozen=True)
class Sentences:
    train: StimulusSet
    held_out: StimulusSet
    form: StimulusSet
    """`train`, or the default set where that has no second factor."""
    facts: dict[str, Any]


@dataclass(frozen=True)
class Pairs:
    name: str
    train: list[Pair]
    held_out: list[Pair]
    facts: dict[str, Any]
    trained_on: int = 0
    """The test questions that are left out, as a model was tuned on them or on their partners."""

    def counts(self, edited: int) -> dict[str, object]:
        held = len(self.held_out)
        sizes = {"training_pairs": len(self.train), "held_out_pairs": held, "edited_pairs": min(edited, held)}
        return {"dataset": self.name, "fitted_on": self.facts["train"]["name"], **sizes, "trained_on": self.trained_on}


@dataclass(frozen=True, eq=False)
class EditMaterials:
    """As one model reads them, in one format."""

    prompter: Prompter
    pairs: Pairs
    sentences: Sentences

    @cached_property
    def held_out(self) -> Examples:
        return Examples.of_pairs(self.prompter, self.pairs.held_out)

    @cached_property
    def form(self) -> Examples:
        return Examples.of(self.prompter, self.sentences.form, self.sentences.form.factors[0])

    def training(self, source: Source) -> Examples:
        if source == "pairs":
            return Examples.of_pairs(self.prompter, self.pairs.train)
        return Examples.of(self.prompter, self.sentences.train)

    def probed(self, source: Source) -> Examples:
        return self.held_out if source == "pairs" else Examples.of(self.prompter, self.sentences.held_out)


@dataclass(frozen=True)
class EditLayers:
    """The options that depend on a model's depth."""

    edited: list[int]
    middle: int
    onward: range
    heads: int
    windows: list[LayerRange]


def edit_layers(options: EditOptions, model: Model) -> EditLayers:
    depth, ranges = model.depth, list(map(LayerRange.parse, options.layers))
    for each in ranges:
        each.require_within(depth, model.name)
    given = {layer for each in ranges for layer in range(each.first, each.last + 1)}
    edited = sorted(given or {math.ceil(depth * fifth / 5) for fifth in (1, 2, 3, 4)})
    middle = edited[len(edited) // 2]
    first = middle if options.erase_from is None else options.erase_from
    heads = edited[-1] if options.head_layer is None else options.head_layer
    require_layer(model, first)
    require_layer(model, heads, first=1)
    grafts = windows(depth, math.ceil(depth / 5) if options.window is None else options.window)
    left_over = [LayerRange(1, grafts[0].first - 1)] if grafts[0].first > 1 else []
    return EditLayers(edited, middle, range(first, depth + 1), heads, [*left_over, *grafts])
