"""What differs between a base's states and another model's. Every study that compares states uses this."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.probing import accuracy, accuracy_change, scored
from pragmaprobe.analysis.rounding import agree
from pragmaprobe.analysis.shift import item_shifts
from pragmaprobe.analysis.similarity import cka, direction_cosines
from pragmaprobe.analysis.splits import obstacle, strictest
from pragmaprobe.analysis.tables.activations import Activations, Piece, change_columns
from pragmaprobe.analysis.tables.predictions import packed_predictions, prediction_notes
from pragmaprobe.data.mapped import layer_of, layers_of
from pragmaprobe.data.tidy import Tables, stacked


def all_changes(tuned: Activations, base: Activations) -> Tables:
    measures = (_similarity, _directions, distance_changes, _probe_changes, caveats)
    return stacked(piece for measure in measures for piece in measure(tuned, base)) | predictions(tuned)


def geometry_changes(tuned: Activations, base: Activations) -> Tables:
    """As `all_changes`, without the probes, which take the longest."""
    return stacked(piece for measure in (_similarity, _directions, distance_changes) for piece in measure(tuned, base))


def predictions(own: Activations) -> Tables:
    """Those of the linear probes, from the folds that give their scores."""
    keys = {"probe": "linear", "split": strictest(own.design)}
    return stacked(packed_predictions(own, keys | {"factor": name}, found) for name, found in own.predictions.items())


def distance_changes(tuned: Activations, base: Activations) -> Iterator[Piece]:
    """Only the relative distance has no unit, so it alone can be compared between models of different kinds."""
    paired, moved = paired_layers(len(tuned.layers), len(base.layers)), moved_layers(tuned, base)
    names = [factor.name for factor in tuned.design.factors]
    measures = ["relative"] if len(names) > 1 else []
    if same_basis(tuned, base):
        measures += ["distance", "cross_validated"]
    for space, after in tuned.geometries.items():
        before = base.geometries[space]
        for measure in measures:
            curves = {name: [getattr(each.separations[name], measure) for each in (before, after)] for name in names}
            if len(names) > 1:
                curves[f"{names[1]} - {names[0]}"] = [before.lead(measure), after.lead(measure)]
            for name, (old, new) in curves.items():
                yield (
                    "distance_changes",
                    tuned.by_layer(
                        {"space": space, "measure": measure, "factor": name},
                        base_layer=np.array(base.layers)[paired],
                        base_value=old.value[paired],
                        value=new.value,
                        **change_columns(scored((new - old.at(paired)) * moved)),
                    ),
                )


def caveats(tuned: Activations, base: Activations) -> Iterator[Piece]:
    found = []
    if not same_basis(tuned, base):
        found.append(
            "is another kind of model than the base, so their dimensions do not correspond. It has no shift, no "
            "direction, no probe transfer and no change in absolute distance; the other measures still hold."
        )
    if tuned.layers != base.layers:
        found.append("differs from the base in depth. Each layer is set against the base's nearest in relative depth.")
    if tuned.inputs != base.inputs:
        found.append(
            "gets other tokens than the base, by its tokenizer or template. Every change includes their effect."
        )
    if found:
        yield "caveats", pd.DataFrame({"caveat": found})


def probe_notes(design: Design) -> list[str]:
    return [f"Skipped: the probes, as {why}."] if (why := obstacle(design, "group")) else prediction_notes(design)


def _similarity(tuned: Activations, base: Activations) -> Iterator[Piece]:
    paired = paired_layers(len(tuned.layers), len(base.layers))
    layers = ((layer_of(base.values, old), layer_of(tuned.values, new)) for new, old in enumerate(paired))
    plain, scaled = zip(*((cka(*pair), cka(*pair, scale=True)) for pair in layers), strict=True)
    undefined = np.full(tuned.values.shape[:2], np.nan)
    shifts = item_shifts(base.values, tuned.values) if same_basis(tuned, base) else undefined
    shift = tuned.resamples.item_mean(shifts)
    low, high = shift.interval()
    yield (
        "similarity",
        tuned.by_layer(
            {},
            base_layer=np.array(base.layers)[paired],
            cka=plain,
            cka_standardised=scaled,
            shift=shift.value,
            shift_low=np.maximum(low, 0),
            shift_high=high,
        ),
    )


def _directions(tuned: Activations, base: Activations) -> Iterator[Piece]:
    known = np.where(moved_layers(tuned, base), 1, np.nan)
    for factor in tuned.design.factors if same_basis(tuned, base) else ():
        for (start, end), cosines in direction_cosines(base.values, tuned.values, factor, tuned.resamples).items():
            curves = cosines[0] * known, cosines[1]
            columns = {
                name + suffix: np.clip(values, -1, 1)
                for name, curve in zip(("shift_cosine", "direction_cosine"), curves, strict=True)
                for suffix, values in zip(("", "_low", "_high"), (curve.value, *curve.interval()), strict=True)
            }
            yield "directions", tuned.by_layer({"factor": factor.name}, from_level=start, to_level=end, **columns)


def _probe_changes(tuned: Activations, base: Activations) -> Iterator[Piece]:
    paired, resamples = paired_layers(len(tuned.layers), len(base.layers)), tuned.resamples
    for name, probes in base.probes.items():
        before, after = base.predictions[name].hits[:, paired], tuned.predictions[name].hits
        transfers: dict[str, object] = {}
        for column, recentre in (("transfer", False), ("recentred", True)):
            ends: tuple[object, ...] = (np.nan,) * 3
            if same_basis(tuned, base):
                score = accuracy(probes.hits(tuned.values, recentre=recentre), resamples)
                ends = score.value, score.low, score.high
            transfers |= dict(zip((column, f"{column}_low", f"{column}_high"), ends, strict=True))
        yield (
            "probe_changes",
            tuned.by_layer(
                {"split": strictest(tuned.design), "factor": name},
                base_layer=np.array(base.layers)[paired],
                chance=1 / (probes.labels.max() + 1),
                base_accuracy=accuracy(before, resamples).value,
                accuracy=accuracy(after, resamples).value,
                **change_columns(accuracy_change(after, before, resamples)),
                **transfers,
            ),
        )


def same_basis(tuned: Activations, base: Activations) -> bool:
    return tuned.basis == base.basis and tuned.values.shape == base.values.shape


def paired_layers(count: int, base_count: int) -> Int[np.ndarray, "layer"]:
    """For each layer, the index of the base's at the nearest relative depth. A last layer meets the last.

    No block has touched layer 0, so it meets only layer 0.
    """
    last = base_count - 1
    paired = np.rint(np.linspace(last, 0, count)[::-1]).astype(int)
    paired[1:] = np.clip(paired[1:], 1, last)
    return paired


def moved_layers(tuned: Activations, base: Activations) -> Bool[np.ndarray, "layer"]:
    """The layers that differ from the base's by more than rounding."""
    if not same_basis(tuned, base):
        return np.ones(len(tuned.layers), dtype=bool)
    return np.array([not agree(*pair) for pair in zip(layers_of(base.values), layers_of(tuned.values), strict=True)])
