"""Test each arm against the base, and against its rival."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.data.arm_key import ARM, UNTUNED
from pragmaprobe.evaluation.answer_contrasts import answer_contrasts, corrected


def contrasts(answers: pd.DataFrame, arms: pd.DataFrame, varied: str) -> pd.DataFrame:
    """A rival differs only in `varied`: it is the range with the most weights, or SFT."""
    columns = [*ARM, "dataset"]
    runs = {values: dict(iter(own.groupby("seed"))) for values, own in answers.groupby(columns, sort=False)}
    rows = []
    for values, own in runs.items():
        key, found = dict(zip(columns, values, strict=True)), []
        for versus in () if key["layers"] == "base" else ("base", _rival(key, arms, varied)):
            other = key | (UNTUNED if versus == "base" else {varied: versus})
            if versus != key[varied] and (theirs := runs.get(tuple(other[name] for name in columns))):
                names = {name: key[name] for name in ARM} | {"versus": versus} | key
                found += [names | row for row in answer_contrasts(own, theirs)]
        metrics = list(dict.fromkeys(row["metric"] for row in found))
        rows += [row for metric in metrics for row in found if row["metric"] == metric]
    table = pd.DataFrame(rows)
    return corrected(table, table["versus"] == "base")


def _rival(key: Mapping[str, Any], arms: pd.DataFrame, varied: str) -> str:
    if varied == "objective":
        return "sft"
    alike = arms[np.logical_and.reduce([arms[name] == key[name] for name in ARM if name != varied])]
    return str(alike.loc[alike["trainable_parameters"].idxmax(), varied])
