"""The probe study's tables for one model."""

from collections.abc import Iterator, Mapping
from typing import cast

import numpy as np
import pandas as pd

from pragmaprobe.analysis.classifiers import Classifier
from pragmaprobe.analysis.design import Design, Factor
from pragmaprobe.analysis.probes import KINDS, Kind
from pragmaprobe.analysis.probing import (
    Fitted,
    Hits,
    Predictions,
    Refitted,
    Task,
    accuracy,
    accuracy_change,
    code_length,
    cross_validate,
    online_folds,
)
from pragmaprobe.analysis.resampling import ratio
from pragmaprobe.analysis.splits import between, control_labels, direct_rows, obstacle, splits, strictest
from pragmaprobe.analysis.tables.activations import Activations, Piece, change_columns, score_columns
from pragmaprobe.analysis.tables.predictions import packed_predictions
from pragmaprobe.data.questions import plain
from pragmaprobe.data.tidy import Tables, stacked
from pragmaprobe.errors import PragmaprobeError

_DIRECT_ACTS = [
    *(("interrogative", intent) for intent in ("request", "question", "directive")),
    *(("declarative", intent) for intent in ("assertive", "assertion", "statement")),
]
_CONTROL, _ONLINE, _CUES = "control labels", "online code", "cues"
Probes = Mapping[str, Mapping[tuple[str, str], Fitted | Refitted]]


def direct_acts(design: Design, direct: str | None) -> np.ndarray | None:
    """The rows that cue dominance trains on, or None. Refuses a design that no probe can be tested on."""
    if why := obstacle(design, "group"):
        raise PragmaprobeError(f"Probes are tested on unseen groups, but {why}. Add groups, or raise --limit.")
    if direct is None:
        # One known act says nothing of the other diagonal cell: an interrogative request is indirect beside a question.
        known = [rows for act in _DIRECT_ACTS if (rows := direct_rows(design, [act])) is not None]
        return known[0] if len(known) == 2 and np.array_equal(known[0], known[1]) else None
    one, _, other = direct.partition("=")
    if (rows := direct_rows(design, [(plain(one), plain(other))])) is None:
        levels = "; ".join(f"{factor.name}: {', '.join(factor.levels)}" for factor in design.factors)
        raise PragmaprobeError(f"--direct {direct!r} must pair a level of each of two two-level factors ({levels}).")
    return rows


def split_notes(design: Design, direct: np.ndarray | None) -> Iterator[str]:
    if not design.factors:
        return
    for unit, what in (("task", "the split by task"), ("frame", "the split by frame, and selectivity")):
        if why := obstacle(design, unit):
            yield f"Skipped: {what}, as {why}."
    if len(design.factors) == 1:
        yield "Skipped: the split across another factor, and cue dominance, as there is one factor."
    elif design.shape != (2, 2):
        yield "Skipped: cue dominance, which needs two factors of two levels each."
    elif direct is None:
        yield "Skipped: cue dominance. Name one direct act, in which the factors agree, with --direct LEVEL=LEVEL."
    else:
        cells = " and ".join(design.cell_names[cell] for cell in np.unique(design.cells[direct]))
        yield f"Cue dominance trains on the cells {cells}, as the direct acts."


def measure(activations: Activations, direct: np.ndarray | None, own: Classifier | None = None) -> Tables:
    """The first probe in the tables is the one that the finding rests on: the user's `own`, or else the linear one."""
    design, seed, fitted = activations.design, activations.seed, {}
    if not (wanted := tasks(design, seed, direct)):
        return {}
    for probe in (own, *KINDS) if own else KINDS:
        found = cross_validate(
            probe, activations.values, list(wanted.values()), design.cells, scale=activations.scale, seed=seed
        )
        fitted[probe_name(probe)] = dict(zip(wanted, found, strict=True))
    pieces = [piece for factor in design.factors for piece in _factor(activations, factor, fitted)]
    return stacked([*pieces, *(() if direct is None else _cues(activations, fitted))])


def tasks(design: Design, seed: int, direct: np.ndarray | None) -> dict[tuple[str, str], Task]:
    """All that the study fits at each layer, by factor and split."""
    found: dict[tuple[str, str], Task] = {}
    for factor in design.factors:
        folds = splits(design, factor, seed) | {_ONLINE: online_folds(design, seed)}
        found |= {(factor.name, split): (factor.codes, own) for split, own in folds.items()}
        if not obstacle(design, "frame"):
            found[factor.name, _CONTROL] = control_labels(design, factor, seed), folds["group"]
    if direct is not None:
        # On direct acts the two factors have the same labels, so one probe serves both.
        found[design.factors[1].name, _CUES] = design.factors[1].codes, between(design, direct, seed)
    return found


def probe_name(probe: Kind | Classifier) -> str:
    return probe.name if isinstance(probe, Classifier) else probe


def scored_probe(
    activations: Activations, keys: Mapping[str, str], predictions: Predictions, levels: int, *, is_main: bool
) -> Iterator[Piece]:
    """The main probe's hits are kept, so that it can be paired with a baseline that is measured later."""
    score, chance = accuracy(predictions.hits, activations.resamples), 1 / levels
    columns = score_columns(score, "accuracy")
    sides = {"above_chance": score.band_low > chance, "below_chance": score.band_high < chance}
    yield "probes", activations.by_layer(keys, **columns, chance=chance, **sides, defined=activations.defined)
    yield packed_predictions(activations, keys, predictions)
    if is_main:
        digits = predictions.hits.T.astype(np.uint8) + ord("0")
        yield "hits", activations.by_layer(keys, hits=[row.tobytes().decode() for row in digits])


def unpacked_hits(rows: pd.DataFrame) -> Hits:
    return np.array([np.frombuffer(hits.encode(), np.uint8) - ord("0") for hits in rows["hits"]], dtype=float).T


def _factor(activations: Activations, factor: Factor, fitted: Probes) -> Iterator[Piece]:
    design, resamples = activations.design, activations.resamples
    for kind in fitted:
        for split in splits(design, factor, activations.seed):
            predictions = fitted[kind][factor.name, split].predict(activations.values)
            keys = {"probe": kind, "split": split, "factor": factor.name}
            is_main = kind == next(iter(fitted)) and split == strictest(design)
            yield from scored_probe(activations, keys, predictions, len(factor.levels), is_main=is_main)
            if split == "group" and not obstacle(design, "frame"):
                control = fitted[kind][factor.name, _CONTROL].hits(activations.values)
                columns = change_columns(accuracy_change(predictions.hits, control, resamples), "selectivity")
                yield "selectivity", activations.by_layer(keys, control=accuracy(control, resamples).value, **columns)

    bits = code_length(activations.values, design, cast(Fitted, fitted["linear"][factor.name, _ONLINE]))
    uniform = np.full_like(bits, len(design) * np.log2(len(factor.levels)))
    yield (
        "code_lengths",
        activations.by_layer(
            {"factor": factor.name}, bits=bits, uniform_bits=uniform, compression=ratio(uniform, bits)
        ),
    )


def _cues(activations: Activations, fitted: Probes) -> Iterator[Piece]:
    second = activations.design.factors[1]
    for kind in fitted:
        predictions = fitted[kind][second.name, _CUES].predict(activations.values)
        score = accuracy(predictions.hits, activations.resamples)
        yield packed_predictions(activations, {"probe": kind, "split": _CUES, "factor": second.name}, predictions)
        yield "cues", activations.by_layer({"probe": kind, "factor": second.name}, **score_columns(score, "share"))
