"""The spaces in which states are measured: the paper's PCA plane, the full space, and the standardised one."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from jaxtyping import Float
from scipy.linalg import eigh

from pragmaprobe.analysis.resampling import ratio
from pragmaprobe.analysis.rounding import varying
from pragmaprobe.data.mapped import layer_of

Space = Literal["pca", "full", "standardised"]
SPACES: tuple[Space, ...] = ("pca", "full", "standardised")
COMPONENTS = 12
"""The plane is fitted again in each resample, within this many of the sample's leading components."""

Layer = Float[np.ndarray, "item width"]
Layers = Float[np.ndarray, "item layer width"]


@dataclass(frozen=True, eq=False)
class Projection:
    """Each layer's principal components, and how its variance is spread. Shares are NaN where nothing varies."""

    scores: Float[np.ndarray, "item layer component"]
    plane_share: Float[np.ndarray, "layer 2"]
    widest_dimension: Float[np.ndarray, "layer"]
    widest_share: Float[np.ndarray, "layer"]


def centred(layer: Layer) -> Layer:
    copy = layer - layer.mean(0, dtype=np.float64)
    copy *= varying(layer)
    return copy


def variances(centred_layer: Layer) -> Float[np.ndarray, "width"]:
    return np.einsum("iw,iw->w", centred_layer, centred_layer) / len(centred_layer)


def inverse_spread(centred_layer: Layer) -> Float[np.ndarray, "width"]:
    """What standardises each dimension; 0 for one that is constant."""
    return np.nan_to_num(ratio(np.ones(1), np.sqrt(variances(centred_layer))))


def standardised(layer: Layer) -> Layer:
    layer = centred(layer)
    layer *= inverse_spread(layer)
    return layer


def project(states: Layers) -> Projection:
    """Fit one PCA per layer. Each component's sign follows the layer before, so that the picture does not flip."""
    items, depth, width = states.shape
    count = min(COMPONENTS, items, width)
    scores = np.zeros((items, depth, max(count, 2)))
    spreads = np.zeros((depth, width))
    previous = scores[:, 0].copy()
    for index in range(depth):
        layer = centred(layer_of(states, index))
        spreads[index] = variances(layer)
        if layer.any():
            found = scores[:, index]
            found[:, :count] = layer @ _leading_axes(layer, count)
            found *= np.where(np.sum(found * previous, axis=0) < 0, -1, 1)
            previous = found
    totals = spreads.sum(1)
    return Projection(
        scores,
        ratio(scores[..., :2].var(0), totals[:, None]),
        np.where(totals > 0, spreads.argmax(1), np.nan),
        ratio(spreads.max(1), totals),
    )


def _leading_axes(layer: Layer, count: int) -> Float[np.ndarray, "width component"]:
    """From the smaller of the two product matrices. As in scikit-learn, each axis's largest entry is positive."""
    size, wide = min(layer.shape), layer.shape[1] > len(layer)
    values, axes = eigh(layer @ layer.T if wide else layer.T @ layer, subset_by_index=(size - count, size - 1))
    # Two distinct states span one component. The rest is rounding, which a figure would blow up.
    axes = (layer.T @ axes if wide else axes)[:, ::-1] * (values[::-1] > 1e-12 * values[-1])
    signs = np.sign(axes[np.abs(axes).argmax(0), np.arange(count)])
    return np.nan_to_num(ratio(axes * signs, np.linalg.norm(axes, axis=0)))
