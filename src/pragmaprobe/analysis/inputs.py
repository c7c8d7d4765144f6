"""Turn what users have into checked arrays and designs: lists, Series, tensors, `States`, tables and stimulus sets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xxhash
from jaxtyping import Float

from pragmaprobe.analysis.design import Codes, Design, Labels, crossed, nested
from pragmaprobe.analysis.rounding import varying
from pragmaprobe.analysis.spaces import Layers
from pragmaprobe.data.mapped import layers_of
from pragmaprobe.data.states import States
from pragmaprobe.data.stimuli import Stimulus, StimulusSet
from pragmaprobe.errors import PragmaprobeError, excerpt, first_line

Column: TypeAlias = Sequence[Any] | np.ndarray | pd.Series | Any
"""One entry for each item."""
StatesLike = States | np.ndarray | Any
"""`States`, or anything that NumPy reads as [item, layer, width] or [item, width]."""


def numbers(name: str, column: Column) -> Float[np.ndarray, "item"]:
    """A finite number for each item."""
    try:
        held = column.to_numpy(float, na_value=np.nan) if isinstance(column, pd.Series) else _untensored(column)
        values = np.asarray(held, dtype=float)
    except (TypeError, ValueError) as error:
        raise PragmaprobeError(f"{name} must be numbers ({first_line(error)}).") from error
    if values.ndim != 1 or not len(values):
        raise PragmaprobeError(f"{name} must hold one number for each item, and has the shape {values.shape}.")
    if len(bad := np.flatnonzero(~np.isfinite(values))):
        raise PragmaprobeError(f"{name} is {values[bad[0]]} at index {bad[0]}; drop such items, or fill them in.")
    return values


def entries(name: str, column: Column) -> list[Any]:
    """A label of any type for each item."""
    values = np.asarray(_untensored(column), dtype=object)
    if values.ndim != 1:
        raise PragmaprobeError(f"{name} must hold one entry for each item, as a column of a table does.")
    if len(bad := np.flatnonzero(pd.isna(values))):
        raise PragmaprobeError(f"{name} is empty at index {bad[0]}; drop such items, or fill them in.")
    return values.tolist()


def clusters(groups: Column | None, **columns: Column) -> Codes:
    """Number the groups of these columns' items. With no groups, each item is its own."""
    if groups is None:
        return np.arange(require_aligned(**columns))
    codes = pd.Series(entries("groups", groups), dtype=object).factorize()[0]
    require_aligned(**columns, groups=groups)
    return codes


def require_aligned(**columns: Any) -> int:
    """Give the number of items, which are paired by position."""
    for (name, one), (other_name, other) in combinations(columns.items(), 2):
        if len(one) != len(other):
            raise PragmaprobeError(
                f"{name} has {len(one)} items and {other_name} has {len(other)}; they need one for each item."
            )
        indexed = isinstance(one, pd.Series | pd.DataFrame) and isinstance(other, pd.Series | pd.DataFrame)
        if indexed and not one.index.equals(other.index) and set(one.index) == set(other.index):
            raise PragmaprobeError(
                f"{name} and {other_name} have the same index in different orders, and items are paired by position; "
                "sort both with sort_index(), or pass arrays."
            )
    return len(next(iter(columns.values())))


def layered(name: str, states: StatesLike, items: int | None = None) -> tuple[Layers, tuple[int, ...]]:
    """The states as [item, layer, width] with their layers' numbers, in rising order."""
    try:
        values = np.asarray(_untensored(states.values if isinstance(states, States) else states))
        values = values if values.dtype in (np.float32, np.float64) else values.astype(np.float32)
    except (TypeError, ValueError) as error:
        raise PragmaprobeError(f"{name} are not an array of numbers ({first_line(error)}).") from error
    if values.ndim not in (2, 3) or items not in (None, len(values)) or not values.size:
        rows = "" if items is None else f", with an item for each of the {items} rows of labels"
        raise PragmaprobeError(
            f"{name} have the shape {values.shape}. They must be [item, layer, width] or [item, width]{rows}."
        )
    values = values[:, None] if values.ndim == 2 else values
    if not all(np.isfinite(layer).all() for layer in layers_of(values)):
        raise PragmaprobeError(f"{name} hold NaN or infinity; capture them in float32 or bfloat16.")
    if not isinstance(states, States):
        return values, tuple(range(values.shape[1]))
    layers, order = np.unique(states.layers, return_index=True)
    return values if tuple(layers) == states.layers else values[:, order], tuple(layers.tolist())


def require_texts(states: StatesLike, texts: Sequence[str], whose: str = "the labels") -> None:
    """Refuse `States` that were captured from other texts, or in another order."""
    for row, (own, other) in enumerate(zip(states.texts if isinstance(states, States) else (), texts, strict=False)):
        if own != other:
            raise PragmaprobeError(
                f"At index {row}, the states are of {excerpt(own)}, and {whose} of {excerpt(other)}. Pass "
                f"{whose} of the captured texts, in their order; or States.values, if the rows do correspond."
            )


def label_table(labels: Labels | StimulusSet | Column, groups: Column | None) -> Labels | StimulusSet:
    """A single column of labels is one factor. `groups` becomes the column `group`."""
    if isinstance(labels, pd.DataFrame | Mapping | StimulusSet):
        if groups is not None:
            raise PragmaprobeError("groups= goes with a single column of labels. In a table, name that column group.")
        return labels
    name = labels.name if isinstance(labels, pd.Series) and isinstance(labels.name, str) else "label"
    table = {name: entries("labels", labels)}
    if groups is not None:
        table["group"] = entries("groups", groups)
        require_aligned(labels=labels, groups=groups)
    return table


def labelled(labels: Labels | StimulusSet, factors: Sequence[str]) -> tuple[Design, StimulusSet | None]:
    """Read the design. Labels with a text column are stimuli, as a file's rows are: repeated texts form a group."""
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


def with_repeats_grouped(design: Design, values: Layers) -> Design:
    """With neither groups nor texts to go by, rows that have the very same states are one item."""
    if design.groups.max() + 1 < len(design) or not any(varying(layer).any() for layer in layers_of(values)):
        return design
    return _regrouped(design, np.array([xxhash.xxh3_128_hexdigest(row.tobytes()) for row in values]))


def _regrouped(design: Design, groups: np.ndarray) -> Design:
    """Groups that did not change keep their numbers, and so their folds and resamples."""
    codes = pd.factorize(groups)[0]
    if nested(codes, design.groups) and nested(design.groups, codes):
        return design
    return replace(design, units={**design.units, "group": codes})


def _untensored(held: Any) -> Any:
    """A tensor may be on a GPU, in bfloat16, or part of a graph."""
    if not hasattr(held, "detach"):
        return held
    tensor = held.detach().cpu()
    return (tensor.float() if tensor.is_floating_point() and tensor.element_size() < 4 else tensor).numpy()
