"""The crossover study's tables for one model."""

from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import asdict
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from pragmaprobe.analysis.crossing import describe, find_crossover
from pragmaprobe.analysis.geometry import coordinates
from pragmaprobe.analysis.permutation import null, permuted_cells
from pragmaprobe.analysis.probing import accuracy
from pragmaprobe.analysis.resampling import Curve, Resamples
from pragmaprobe.analysis.spaces import SPACES, Space
from pragmaprobe.analysis.splits import strictest
from pragmaprobe.analysis.tables.activations import WORDS, Activations, Piece, score_columns
from pragmaprobe.analysis.tables.changes import caveats, distance_changes
from pragmaprobe.data.tidy import Tables, stacked

MOST_POINTS = 2000
_LAYER_COLUMNS = ("layer", "low", "high", "reverts", "descriptive", "descriptive_low", "descriptive_high")


def measure(activations: Activations, base: Activations | None) -> Tables:
    pieces = [piece for each in (_distances, _leads, _gaps, _cells, _nulls, _projection) for piece in each(activations)]
    return stacked([*pieces, *distance_changes(activations, base), *caveats(activations, base)] if base else pieces)


def measure_baseline(name: str, activations: Activations) -> Tables:
    """A bag of words has no layers to cross over in, but it has a gap, and a probe says what words give away."""
    return stacked(
        [*_distances(activations), *_gaps(activations), *(_word_probes if name == WORDS else _leads)(activations)]
    )


def packed_curve(curve: Curve) -> list[str]:
    """Each layer's value in the sample and in every resample, as a text for a run's parts."""
    samples = np.vstack([curve.value, *curve.draws]).astype("<f4")
    return [b64encode(layer.tobytes()).decode() for layer in samples.T]


def unpacked_curve(rows: pd.DataFrame, resamples: Resamples) -> Curve:
    return resamples.curve(np.array([np.frombuffer(b64decode(row), "<f4") for row in rows["samples"]], dtype=float).T)


def _gaps(activations: Activations) -> Iterator[Piece]:
    """The gap in every resample, kept so that a model can be paired with a rival that is measured at another time."""
    if len(activations.design.factors) > 1:
        yield "gaps", activations.by_layer({}, samples=packed_curve(activations.standardised.gap))


def _distances(activations: Activations) -> Iterator[Piece]:
    for space, geometry in activations.geometries.items():
        for factor, separation in geometry.separations.items():
            ends = {
                **dict(zip(("low", "high"), np.maximum(separation.relative.interval(), 0), strict=True)),
                **dict(
                    zip(("distance_low", "distance_high"), np.maximum(separation.distance.interval(), 0), strict=True)
                ),
                "cross_validated": separation.cross_validated.value,
                **dict(zip(("cv_low", "cv_high"), separation.cross_validated.interval(), strict=True)),
            }
            yield (
                "distances",
                activations.by_layer(
                    {"space": space, "factor": factor},
                    distance=separation.distance.value,
                    relative=separation.relative.value,
                    **ends,
                    defined=geometry.variance > 0,
                ),
            )


def _leads(activations: Activations) -> Iterator[Piece]:
    for space, geometry in activations.geometries.items() if len(activations.design.factors) > 1 else ():
        lead, gap = geometry.lead("relative"), geometry.gap
        columns = {"lead": lead.value, **dict(zip(("low", "high"), lead.interval(), strict=True)), "gap": gap.value}
        columns |= dict(zip(("band_low", "band_high"), gap.interval(simultaneous=True), strict=True))
        yield "leads", activations.by_layer({"space": space}, **columns)
        yield "crossovers", crossover_row(activations, space)


def crossover_row(activations: Activations, space: Space) -> pd.DataFrame:
    geometry, layers = activations.geometries[space], activations.layers
    claimed, described = find_crossover(geometry.gap, layers), describe(geometry.lead("relative"), layers)
    row = {"space": space, "claimed": claimed is not None, **dict.fromkeys(_LAYER_COLUMNS)}
    row |= asdict(claimed) if claimed else {}
    row |= {"descriptive": described.layer, "descriptive_low": described.low, "descriptive_high": described.high}
    row["share_without"] = described.share_without
    return pd.DataFrame([row]).astype(dict.fromkeys(_LAYER_COLUMNS, "Int64"))


def _cells(activations: Activations) -> Iterator[Piece]:
    design = activations.design
    levels = [np.array(factor.levels)[design.cell_levels(factor)] for factor in design.factors]
    for space, geometry in activations.geometries.items():
        ranks = rankdata(geometry.cell_distance.astype(np.float32), method="min", axis=1)
        for pair, (first, second) in enumerate(combinations(range(len(design.cell_names)), 2)):
            yield (
                "cells",
                activations.by_layer(
                    {"space": space},
                    first=design.cell_names[first],
                    second=design.cell_names[second],
                    shared=" / ".join(each[first] for each in levels if each[first] == each[second]),
                    distance=geometry.cell_distance[:, pair],
                    **dict(zip(("relative", "low", "high"), geometry.cell_relative[..., pair].T, strict=True)),
                    rank=pd.array(np.where(geometry.variance > 0, ranks[:, pair], np.nan), dtype="Int64"),
                ),
            )


def _nulls(activations: Activations) -> Iterator[Piece]:
    for factor in activations.design.factors:
        cells = permuted_cells(activations.design, factor, activations.seed)
        # Rows that never move keep their effect in every permutation, which leaves the test no power.
        for space in SPACES if (cells != cells[0]).any(0).mean() >= 0.5 else ():
            found = null(
                coordinates(activations.values, activations.projection, space), activations.design, factor, cells
            )
            distance = activations.geometries[space].separations[factor.name].distance.value
            keys = {"space": space, "factor": factor.name}
            yield (
                "nulls",
                activations.by_layer(
                    keys, distance=distance, null_mean=found.mean, threshold=found.threshold, p=found.p
                ),
            )


def _projection(activations: Activations) -> Iterator[Piece]:
    projection, design = activations.projection, activations.design
    yield (
        "variance",
        activations.by_layer(
            {},
            defined=activations.geometries["full"].variance > 0,
            pc1_share=projection.plane_share[:, 0],
            pc2_share=projection.plane_share[:, 1],
            widest_dimension=pd.array(projection.widest_dimension, dtype="Int64"),
            widest_share=projection.widest_share,
        ),
    )
    shown = np.sort(np.random.default_rng(0).permutation(len(design))[:MOST_POINTS])
    for index, layer in enumerate(activations.layers):
        pc1, pc2 = projection.scores[shown, index, :2].T
        yield "points", pd.DataFrame({"layer": layer, "row": shown + 1, "pc1": pc1, "pc2": pc2})


def _word_probes(activations: Activations) -> Iterator[Piece]:
    for name, probes in activations.probes.items():
        score = accuracy(probes.hits(activations.values), activations.resamples)
        keys = {"probe": "linear", "split": strictest(activations.design), "factor": name}
        yield (
            "probes",
            activations.by_layer(keys, **score_columns(score, "accuracy"), chance=1 / (probes.labels.max() + 1)),
        )
