"""Take states from any tool, and check them against their labels."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import pandas as pd

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.analysis.inputs import StatesLike, labelled, layered, require_texts, with_repeats_grouped
from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS, Activations
from pragmaprobe.analysis.tables.predictions import with_predictions
from pragmaprobe.analysis.words import bag_of_words
from pragmaprobe.data.states import States
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import Tables, gathered
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.stimuli.materials import design_notes, repeat_notes
from pragmaprobe.runs.parts import Key
from pragmaprobe.storage import digest

GIVEN = "given"
"""The `prompt_format` of plain arrays."""


@dataclass(frozen=True)
class Given:
    design: Design
    items: list[str]
    groups: list[str]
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

    def with_predictions(self, tables: Tables) -> Tables:
        return with_predictions(tables, self.design, self.items, self.groups)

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
    design, stimuli = labelled(labels, factors)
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
        design = with_repeats_grouped(design, models[0][1].values)
        models = [(key, replace(activations, design=design)) for key, activations in models]
    every = [*named.values(), *([] if untrained is None else [untrained])]
    _require_alike(every, [activations for _, activations in models], texts)
    baselines = {WORDS: Activations(bag_of_words(texts), (0,), design, seed, scale=False)} if texts else {}
    if untrained is not None:
        baselines[UNTRAINED] = _activations(UNTRAINED, untrained, design, seed, None)
        if any(activations.layers != baselines[UNTRAINED].layers for _, activations in models):
            raise PragmaprobeError("The untrained states must have the same layers as the others.")
    return Given(
        design,
        items,
        _group_names(labels, design, items),
        texts,
        models,
        baselines,
        repeat_notes(stimuli) if stimuli else [],
    )


def _group_names(labels: Labels | StimulusSet, design: Design, items: Sequence[str]) -> list[str]:
    """Each group is named as its first row names it, or else after that row."""
    table = labels.labels if isinstance(labels, StimulusSet) else pd.DataFrame(labels)
    columns = {str(name).strip().casefold(): values for name, values in table.items()}
    names = pd.Series(list(columns.get("group", columns.get("item", items)))).astype(str)
    return names.groupby(design.groups).transform("first").tolist()


def _activations(name: str, states: StatesLike, design: Design, seed: int, basis: object) -> Activations:
    return Activations(*layered(f"The states of {name}", states, len(design)), design, seed, basis)


def _require_alike(every: Sequence[StatesLike], models: Sequence[Activations], texts: Sequence[str] | None) -> None:
    layers = {activations.layers for activations in models}
    if len(layers) > 1 and any(each != tuple(range(len(each))) for each in layers):
        raise PragmaprobeError("The states hold different layers; capture the same ones for each model, or all.")
    captured = [each for each in every if isinstance(each, States)]
    for fact in ("prompt_format", "position", "site", "final_norm", "texts"):
        if len({getattr(each, fact) for each in captured} - {()}) > 1:
            raise PragmaprobeError(f"The states differ in {fact}, so they cannot be paired; capture them alike.")
    for each in captured:
        require_texts(each, texts or ())
    if captured and len(captured) < len(every):
        raise PragmaprobeError("Pass every model as States, or every model as an array (States.values).")
