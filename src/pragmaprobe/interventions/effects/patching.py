"""Give one context of each pair the other's states, and see how much of the separation comes with them."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pragmaprobe.analysis.effects import linearised, mean_of
from pragmaprobe.data.pairs import KINDS
from pragmaprobe.data.tidy import Tables
from pragmaprobe.interventions.effects.materials import FEWEST_PAIRS
from pragmaprobe.interventions.effects.runner import EditRunner, Sample, separations
from pragmaprobe.interventions.effects.tests import cost, effect_tests, estimate_columns
from pragmaprobe.interventions.patching import Basis, Site, difference, interchange, sites
from pragmaprobe.models.engine.edits import Edit, Tokens
from pragmaprobe.models.engine.recording import Recording, record
from pragmaprobe.progress import Advance, portion


class _Kind(NamedTuple):
    span: str
    token: int
    direction: str
    shuffle: int = 0


Patches = dict[int, list[Edit]]
"""By pair: the edit under each reading."""


def patch(runner: EditRunner, advance: Advance) -> Tables:
    told_apart = separations(runner.margins) >= runner.settings.least_gap
    if told_apart.sum() < FEWEST_PAIRS:
        return {}
    sample, rows, tested = runner.sample(told_apart), [], []
    recording = record(runner.model, sample.examples.items, runner.layers.edited)
    steps = list(product(runner.layers.edited, runner.settings.patch_into))
    for index, (layer, name) in enumerate(steps):
        into = KINDS.index(name)
        kinds = _patches(runner, sample, recording, layer, into)
        wholes = sample.margins[:, 1 - into] - sample.margins[:, into]
        moved = _moved(runner, sample, recording, kinds, into, portion(advance, index, len(steps)))
        shares = {kind: linearised(moved[kind], wholes[list(patches)]) for kind, patches in kinds.items()}
        costs = runner.costs.of([_on_neutral(runner, patches) for patches in kinds.values()])
        for (kind, patches), divergences in zip(kinds.items(), costs, strict=True):
            row = {"into": name, "layer": layer, **kind._asdict(), "pairs": len(patches)}
            rows.append(row | estimate_columns("recovered", mean_of(shares[kind]), main=True) | cost(divergences))
        if (along := [_Kind("reply", 0, **role) for role in runner.roles])[0] in kinds:
            key = {"layers": str(layer), "outcome": f"share recovered in the {name} context"}
            tested.append((key, np.array([shares[kind] for kind in along])))
    return {"patching": pd.DataFrame(rows)} | ({"claims": effect_tests(tested)} if tested else {})


def _patches(runner: EditRunner, sample: Sample, recording: Recording, layer: int, into: int) -> dict[_Kind, Patches]:
    found: dict[_Kind, Patches] = defaultdict(lambda: defaultdict(list))
    examples, width = sample.examples, runner.directions[0].vectors.shape[1]
    for index, pair in enumerate(sample.pairs):
        order = np.random.default_rng([runner.seed, 4, index]).permutation(width)
        contexts = slice(2 * index, 2 * index + 2)
        for site in sites(runner.materials.prompter, pair, examples.branches[contexts]):
            for twins in zip(*examples.items_by_prompt[contexts], strict=True):
                whole = difference(recording, layer, site, twins, into)
                for kind, change, basis in _variants(runner, site, layer, whole, order):
                    found[kind][index].append(interchange(layer, site.starts[into], change, basis))
    return found


def _variants(
    runner: EditRunner, site: Site, layer: int, change: Tokens, order: np.ndarray
) -> Iterator[tuple[_Kind, Tokens, Basis | None]]:
    """The whole difference; the same with its dimensions shuffled; and in the reply, each direction's part."""
    yield _Kind(site.span, site.token, "whole"), change, None
    yield _Kind(site.span, site.token, "scrambled"), change[:, order], None
    if site.span == "reply":
        for role, direction in zip(runner.roles, runner.directions, strict=True):
            yield _Kind(site.span, 0, **role), change, torch.tensor(direction.vectors[layer, :, None])


def _moved(
    runner: EditRunner, sample: Sample, recording: Recording, kinds: dict[_Kind, Patches], into: int, advance: Advance
) -> dict[_Kind, np.ndarray]:
    items = [
        replace(item, edits=(edit,))
        for patches in kinds.values()
        for pair, edits in patches.items()
        for item, edit in zip(sample.examples.items_by_prompt[2 * pair + into], edits, strict=True)
    ]
    margins = np.diff(recording.finish(runner.model, items, runner.store, advance).reshape(-1, 2))[:, 0]
    parts = np.split(margins, np.cumsum([len(patches) for patches in kinds.values()])[:-1])
    return {kind: own - sample.margins[list(kinds[kind]), into] for kind, own in zip(kinds, parts, strict=True)}


def _on_neutral(runner: EditRunner, patches: Patches) -> list[tuple[Edit, ...]]:
    """Each text gets one pair's change, as far from its end as there is room for."""
    room = min(len(item.prompt) for item in runner.costs.items) - 1

    def fitted(edit: Any) -> Edit:
        shift = max(-room - edit.start, 0)
        return replace(edit, start=edit.start + shift, stop=edit.stop + shift)

    return [(fitted(edits[0]),) for edits in patches.values()]
