"""Pool the checkpoints of one condition, such as those that differ only in their training seed."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import astuple
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from pragmaprobe.analysis.intervals import mean_interval
from pragmaprobe.data.checkpoint_names import split_step
from pragmaprobe.data.tidy import HEADLINE_SPACE, TEST_MEASURES, Tables, where
from pragmaprobe.errors import PragmaprobeError

_SEED = re.compile(r"(seed[-_= ]?)\d+", re.IGNORECASE)
_RANGES = {
    **dict.fromkeys(("accuracy", "transfer", *TEST_MEASURES), (0, 1)),
    **dict.fromkeys(("cka", "shift_cosine"), (-1, 1)),
    **dict.fromkeys(("shift", "distance"), (0, np.inf)),
    # No two levels lie further apart than twice the mean distance between the cells.
    "relative": (0, 2),
}


def value_range(measure: str, factor: str) -> tuple[float, float]:
    """The values that a measure can take. A name that ends in `_change` is that of a difference in it."""
    lowest, highest = _RANGES.get(measure.removesuffix("_change"), (-np.inf, np.inf))
    if " - " in factor and measure.startswith(("relative", "distance")):
        lowest = -highest
    return (lowest - highest, highest - lowest) if measure.endswith("_change") else (lowest, highest)


def condition_names(models: Iterable[str], patterns: Sequence[str]) -> dict[str, str]:
    """Follow the user's NAME=PATTERN; other models go together if their names differ only in a seed or a step."""
    names = {model: split_step(_SEED.sub(r"\1*", model))[0] for model in models}
    taken: set[str] = set()
    for given in patterns:
        name, _, pattern = given.partition("=")
        matched = {model for model in names if model == pattern or fnmatchcase(model, pattern)}
        if not name or not matched or matched & taken:
            raise PragmaprobeError(
                f"--condition {given!r} must be NAME=PATTERN, and match models after the base that no other does; "
                f"they are {', '.join(names)}."
            )
        names |= dict.fromkeys(matched, name)
        taken |= matched
    return names


def across_seeds(tables: Tables, condition: Sequence[str]) -> pd.DataFrame | None:
    """Each measure's mean over a condition's checkpoints, with Student's interval; None if no condition has two.

    It covers the variation between the checkpoints, for these very sentences.
    """
    keys = [*condition, "measure", "factor", "layer"]
    values = pd.concat(_measures(tables)).dropna(subset="value").groupby(keys, sort=False, dropna=False)["value"]
    rows = [
        (*key, len(own), *astuple(mean_interval(own.to_numpy(), np.arange(len(own)))))
        for key, own in values
        if len(own) > 1
    ]
    table = pd.DataFrame(rows, columns=[*keys, "checkpoints", "mean", "low", "high"])
    if not rows:
        return None
    ends = np.transpose([value_range(*cell) for cell in zip(table["measure"], table["factor"], strict=True)])
    return table.assign(low=table["low"].clip(*ends), high=table["high"].clip(*ends))


def _measures(tables: Tables) -> Iterator[pd.DataFrame]:
    for measure in ("cka", "shift"):
        yield tables["similarity"].assign(measure=measure, factor="", value=tables["similarity"][measure])
    if "directions" in tables:
        rows = tables["directions"]
        factor = rows["factor"] + ": " + rows["from_level"] + " to " + rows["to_level"]
        yield rows.assign(measure="shift_cosine", factor=factor, value=rows["shift_cosine"])
    if "distance_changes" in tables:
        rows = where(tables["distance_changes"], space=HEADLINE_SPACE)
        yield rows.assign(measure=rows["measure"] + "_change", value=rows["change"])
        yield where(rows, measure="relative")
    if "probe_changes" in tables:
        for measure, column in (("accuracy_change", "change"), ("accuracy", "accuracy"), ("transfer", "transfer")):
            yield tables["probe_changes"].assign(measure=measure, value=tables["probe_changes"][column])
