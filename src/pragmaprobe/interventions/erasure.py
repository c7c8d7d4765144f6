"""Remove a factor with LEACE (Belrose et al. 2023), from the prompt's last token on."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
import torch
from concept_erasure import LeaceEraser
from jaxtyping import Float, Int

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.interventions.directions import Direction
from pragmaprobe.interventions.examples import Contrast, Data, Examples
from pragmaprobe.interventions.origin import Origin, held, require_layer
from pragmaprobe.interventions.steering import Where, span_of
from pragmaprobe.models.engine.edits import Edit, Projection, Tokens, applying
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.prompts import Prompter, PromptFormat

_ROUNDING = 1e-5
"""The library's default would pass over a real gap, as only a few of the rows are prompts' last tokens."""


@dataclass(frozen=True)
class Eraser:
    """It makes the levels' centroids equal in the training data. Whether it does so in new data has to be checked."""

    edits: tuple[Edit, ...] = field(repr=False)
    factor: str
    origin: Origin


def fit_eraser(
    model: ModelSource,
    data: Data = "scenarios",
    *,
    layer: int,
    onward: bool = False,
    factor: str | None = None,
    shuffle: int | None = None,
    prompt_format: PromptFormat = "chat",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> Eraser:
    """Fit at one layer, or with `onward` at every layer from it. The other arguments are those of `fit_direction`."""
    loaded = load_model(model)
    require_layer(loaded, layer)
    examples = Examples.of(Prompter(loaded, prompt_format, system, template_options), data, factor)
    layers = range(layer, loaded.depth + 1 if onward else layer + 1)
    [edits] = erasers(LayerwisePass(loaded, examples.items), examples, [examples.labelled(shuffle)], layers)
    return Eraser(edits, examples.factor.name, Origin.of(loaded))


def erase(
    model: ModelSource,
    eraser: Eraser | Direction,
    *,
    layer: int | None = None,
    tokens: Where = "reply",
    transfer: bool = False,
) -> AbstractContextManager[None]:
    """Within the block, apply an eraser; or hold a direction's subspace at its mean, in one `layer`.

    `layer` and `tokens` are for a direction, and as in `steer`.
    """
    loaded = held(model)
    eraser.origin.require(loaded, type(eraser).__name__.lower(), transfer=transfer)
    if isinstance(eraser, Eraser):
        if layer is not None or tokens != "reply":
            raise PragmaprobeError("An eraser acts where it was fitted; leave out `layer` and `tokens`.")
        require_layer(loaded, eraser.edits[-1].layer)
        return applying(loaded, *eraser.edits)
    if layer is None:
        raise PragmaprobeError("Say at which `layer` to erase the direction.")
    if eraser.centres is None:
        raise PragmaprobeError("This direction was saved without the mean that erasure needs; fit it again.")
    require_layer(loaded, layer)
    basis = torch.tensor(eraser.subspace(layer))
    removal = Projection(torch.tensor(eraser.centres[layer]), basis, basis.T)
    return applying(loaded, Edit(layer, *span_of(tokens), remove=removal))


def erasers(
    layerwise: LayerwisePass, examples: Examples, contrasts: Sequence[Contrast], layers: range
) -> list[tuple[Edit, ...]]:
    """Each layer's eraser is fitted on states from which the layers before it have been erased."""
    twins = [examples.items] * len(contrasts)
    if len(layers) > 1:
        marks = [Edit(layers[0], name=str(index)) for index in range(len(contrasts))]
        twins = [[replace(item, edits=(mark,)) for item in examples.items] for mark in marks]
        layerwise = layerwise.branch(layers[0], [item for own in twins for item in own])
    rows = [_rows(layerwise, examples, items, contrast) for items, contrast in zip(twins, contrasts, strict=True)]
    found: list[list[Edit]] = [[] for _ in contrasts]
    for layer in layers:
        states = layerwise.states(layer)
        for edits, (places, labels) in zip(found, rows, strict=True):
            edits.append(Edit(layer, remove=_leace(states[places], labels)))
            if len(layers) > 1:
                states[places] = edits[-1].apply(states[places])
    return list(map(tuple, found))


def _rows(
    layerwise: LayerwisePass, examples: Examples, items: Sequence[Item], contrast: Contrast
) -> tuple[Int[np.ndarray, "row"], Float[np.ndarray, "row 2"]]:
    """The tokens that the eraser will meet. One label closes the gap at the last token, and one that in the replies."""
    places, labels, rest = [], [], iter(items)
    for branch, weight in zip(examples.branches, contrast, strict=True):
        paths = [layerwise.places(item)[len(item.prompt) - 1 :] for item in islice(rest, len(branch.options))]
        last, *replies = dict.fromkeys(np.concatenate(paths).tolist())
        places += [last, *replies]
        labels += [(weight, 0), *((0, weight / len(replies)) for _ in replies)]
    return np.array(places), np.array(labels)


def _leace(states: Tokens, labels: Float[np.ndarray, "row 2"]) -> Projection:
    # In float32 the library's threshold on eigenvalues would hide all but a layer's few massive dimensions.
    rows = states.to("cpu", torch.float64)
    scaled = torch.as_tensor(labels / np.where(labels.any(0), labels.std(0), 1))
    # Its cap on the variance gives up exact erasure, and a projection in the whitened space needs none.
    fitted = LeaceEraser.fit(rows, scaled, constrain_cov_trace=False, svd_tol=_ROUNDING)
    # Rounding would write the factor, faintly, into a constant dimension, where a probe that scales could read it.
    left = fitted.proj_left * (rows.std(0) > 0)[:, None]
    return Projection(fitted.bias.float(), fitted.proj_right.float(), left.float())
