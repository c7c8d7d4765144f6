"""Pool the checkpoints of one condition, such as those that differ only in their training seed."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import astuple
from fnmatch import fnmatchcase

import numpy as np
import pandas as pd

from pragmaprobe.analysis.intervals import mean_interval
from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, where
from pragmaprobe.errors import PragmaprobeError

_SEED = re.compile(r"(seed[-_= ]?)\d+", re.IGNORECASE)
_STEP = re.compile(r"(checkpoint|ckpt|step|epoch)[-_= ]?\d+", re.IGNORECASE)
_SCALES = {
    "cka": (-1, 1),
    "shift": (0, np.inf),
    "shift_cosine": (-1, 1),
    "accuracy": (0, 1),
    "accuracy_change": (-1, 1),
    "transfer": (0, 1),
}


def condition_names(models: Iterable[str], patterns: Sequence[str]) -> dict[str, str]:
    """Follow the user's NAME=PATTERN; other models go together if their names differ only in a number after "seed"."""
    names = {model: _SEED.sub(r"\1*", model) for model in models}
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
    values = pd.concat(_measures(tables)).dropna(subset="value").groupby(keys, sort=False)["value"]
    rows = [
        (*key, len(own), *astuple(mean_interval(own.to_numpy(), np.arange(len(own)))))
        for key, own in values
        if len(own) > 1
    ]
    table = pd.DataFrame(rows, columns=[*keys, "checkpoints", "mean", "low", "high"])
    for measure, scale in _SCALES.items():
        own = table["measure"] == measure
        table.loc[own, ["low", "high"]] = table.loc[own, ["low", "high"]].clip(*scale)
    return table if rows else None


def without_intervals_over_steps(pooled: pd.DataFrame, conditions: Mapping[str, str]) -> pd.DataFrame:
    """Checkpoints whose names differ only in a step come from one run, so their spread supports no interval."""
    runs = pd.DataFrame([(name, _STEP.sub("", model)) for model, name in conditions.items()], columns=["name", "run"])
    dependent = pooled["condition"].isin(runs.loc[runs.duplicated(), "name"])
    return pooled.assign(low=pooled["low"].mask(dependent), high=pooled["high"].mask(dependent))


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
