"""Take states from any tool, and check them against their labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xxhash

from pragmaprobe.analysis.design import Design, Labels, crossed, nested
from pragmaprobe.analysis.rounding import varying
from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS, Activations
from pragmaprobe.analysis.words import bag_of_words
from pragmaprobe.data.mapped import layers_of
from pragmaprobe.data.states import States
from pragmaprobe.data.stimuli import Stimulus, StimulusSet
from pragmaprobe.data.tidy import Tables, gathered
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line
from pragmaprobe.experiments.stimuli.materials import design_notes, repeat_notes
from pragmaprobe.runs.parts import Key
from pragmaprobe.storage import digest

GIVEN = "given"
"""The `prompt_format` of plain arrays."""

StatesLike = States | np.ndarray | Any
"""`States`, or anything that NumPy reads as [item, layer, width] or [item, width]."""


@dataclass(frozen=True)
class Given:
    design: Design
    items: list[str]
    texts: list[str] | None
    models: list[tuple[Key, Activations]]
    baselines: dict[str, Activations]
    repeats: list[str]

    def tables(
        self,
        measure: Callable[[Activations, Activations | None], Tables],
        measure_baseline: Callable[[str, Activations], Tables] | None = None,
    ) -> Tables:
        base = self.models[0][1]
        parts = [(key, measure(activations, None if activations is base else base)) for key, activations in self.models]
        for name, activations in self.baselines.items() if measure_baseline else ():
            measured = measure_baseline(name, activations) if measure_baseline else {}
            parts += [({**key, "baseline": name}, measured) for key, _ in self.models]
        return gathered(parts)

    def content_hash(self) -> str:
        design = [*(factor.codes for factor in self.design.factors), *self.design.units.values()]
        every = [*self.models, *self.baselines.items()]
        states = [(name, activations.content_hash) for name, activations in every]
        return digest([self.design.cell_names, [codes.tolist() for codes in design], self.texts, states])

    def notes(self, *, baselines: bool) -> list[str]:
        missing = {WORDS: "the labels have no text column", UNTRAINED: "no untrained= states were given"}
        skipped = [
            f"Skipped: the {name} baseline, as {why}." for name, why in missing.items() if name not in self.baselines
        ]
        return self.repeats + design_notes(self.design) + (skipped if baselines else [])


def given(
    states: StatesLike | Mapping[str, StatesLike],
    labels: Labels | StimulusSet,
    factors: Sequence[str],
    seed: int,
    *,
    untrained: StatesLike | None = None,
    same_basis: bool = True,
) -> Given:
    """Several models come as a dict by name, with the base first."""
    design, stimuli = _labelled(labels, factors)
    items = [s.item for s in stimuli.stimuli] if stimuli else [str(row) for row in range(1, len(design) + 1)]
    texts = stimuli.texts if stimuli else None
    named = states if isinstance(states, Mapping) else {states.model if isinstance(states, States) else "model": states}
    if not named:
        raise PragmaprobeError("There are no states; pass an array, or a dict of arrays by model.")
    models: list[tuple[Key, Activations]] = []
    for name, each in named.items():
        key = {
            "model": str(name),
            "prompt_format": each.prompt_format if isinstance(each, States) else GIVEN,
            "seed": seed,
        }
        models.append((key, _activations(str(name), each, design, seed, None if same_basis else name)))
    if not stimuli:
        design = _with_repeats_grouped(design, models[0][1].values)
        models = [(key, replace(activations, design=design)) for key, activations in models]
    every = [*named.values(), *([] if untrained is None else [untrained])]
    _require_alike(every, [activations for _, activations in models], texts)
    baselines = {WORDS: Activations(bag_of_words(texts), (0,), design, seed, scale=False)} if texts else {}
    if untrained is not None:
        baselines[UNTRAINED] = _activations(UNTRAINED, untrained, design, seed, None)
        if any(activations.layers != baselines[UNTRAINED].layers for _, activations in models):
            raise PragmaprobeError("The untrained states must have the same layers as the others.")
    return Given(design, items, texts, models, baselines, repeat_notes(stimuli) if stimuli else [])


def _labelled(labels: Labels | StimulusSet, factors: Sequence[str]) -> tuple[Design, StimulusSet | None]:
    """Labels with a text column are stimuli, as a file's rows are: without groups, repeated texts form one."""
    if isinstance(labels, StimulusSet):
        return crossed(labels.labels, factors or labels.factors, labels.name), labels
    design = crossed(labels, factors)
    columns = pd.DataFrame(labels).rename(columns=lambda name: str(name).strip().casefold())
    if "text" not in columns:
        return design, None
    if columns["text"].isna().any():
        raise PragmaprobeError("The labels: 'text' is empty on some rows; fill it in, or drop the column.")
    given_groups = {"group", "item"} & set(columns) - {factor.name for factor in design.factors}
    groups = design.groups.astype(str).tolist() if given_groups else [""] * len(design)
    contexts = columns["context"].fillna("").astype(str) if "context" in columns else [""] * len(design)
    rows = enumerate(zip(columns["text"].astype(str), contexts, groups, strict=True), 1)
    whole = tuple(Stimulus(str(row), text, (), context, group) for row, (text, context, group) in rows)
    found = StimulusSet("", (), whole).groups
    # The column `text` is what the model read, so a context only helps to find the groups.
    stimuli = StimulusSet("", (), tuple(replace(each, context="") for each in whole))
    return _regrouped(design, np.array(found)), stimuli


def _regrouped(design: Design, groups: np.ndarray) -> Design:
    """Groups that did not change keep their numbers, and so their folds and resamples."""
    codes = pd.factorize(groups)[0]
    if nested(codes, design.groups) and nested(design.groups, codes):
        return design
    return replace(design, units={**design.units, "group": codes})


def _with_repeats_grouped(design: Design, values: np.ndarray) -> Design:
    """With neither groups nor texts to go by, rows that have the very same states are one item."""
    if design.groups.max() + 1 < len(design) or not any(varying(layer).any() for layer in layers_of(values)):
        return design
    return _regrouped(design, np.array([xxhash.xxh3_128_hexdigest(row.tobytes()) for row in values]))


def _activations(name: str, states: StatesLike, design: Design, seed: int, basis: object) -> Activations:
    held = states.values if isinstance(states, States) else states
    try:
        # A tensor may be on a GPU, in bfloat16, or part of a graph.
        values = np.asarray(held.detach().cpu().float() if hasattr(held, "detach") else held)
        values = values if values.dtype in (np.float32, np.float64) else values.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise PragmaprobeError(f"The states of {name} are not an array of numbers ({first_line(error)}).") from error
    if values.ndim not in (2, 3) or len(values) != len(design) or not values.size:
        raise PragmaprobeError(
            f"The states of {name} have the shape {values.shape}. They must be [item, layer, width] or [item, width], "
            f"with an item for each of the {len(design)} rows of labels."
        )
    values = values[:, None] if values.ndim == 2 else values
    if not all(np.isfinite(layer).all() for layer in layers_of(values)):
        raise PragmaprobeError(f"The states of {name} hold NaN or infinity; capture them in float32 or bfloat16.")
    if not isinstance(states, States):
        return Activations(values, tuple(range(values.shape[1])), design, seed, basis)
    layers, order = np.unique(states.layers, return_index=True)
    return Activations(
        values if tuple(layers) == states.layers else values[:, order], tuple(layers.tolist()), design, seed, basis
    )


def _require_alike(every: Sequence[StatesLike], models: Sequence[Activations], texts: Sequence[str] | None) -> None:
    layers = {activations.layers for activations in models}
    if len(layers) > 1 and any(each != tuple(range(len(each))) for each in layers):
        raise PragmaprobeError("The states hold different layers; capture the same ones for each model, or all.")
    captured = [each for each in every if isinstance(each, States)]
    for fact in ("prompt_format", "position", "final_norm", "texts"):
        if len({getattr(each, fact) for each in captured} - {()}) > 1:
            raise PragmaprobeError(f"The states differ in {fact}, so they cannot be paired; capture them alike.")
    for each in captured:
        for row, (own, labelled) in enumerate(zip(each.texts, texts or (), strict=False)):
            if own != labelled:
                raise PragmaprobeError(
                    f"At index {row}, the states are of {excerpt(own)}, and the labels of {excerpt(labelled)}. Pass "
                    "the labels of the captured texts, in their order; or States.values, if the rows do correspond."
                )
    if captured and len(captured) < len(every):
        raise PragmaprobeError("Pass every model as States, or every model as an array (States.values).")
