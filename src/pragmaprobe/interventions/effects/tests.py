"""Effects as rows of a table, and the test that sets the intent's effect against its controls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from pragmaprobe.analysis.effects import beyond_shuffles, mean_of
from pragmaprobe.analysis.intervals import Estimate, mean_interval
from pragmaprobe.analysis.verdicts import clearly_positive, outdoes_shuffles

Row = dict[str, Any]
Effects = Float[np.ndarray, "role pair"]
"""Intent first, then the shuffles, and form last."""


def estimate_columns(name: str, estimate: Estimate, *, main: bool = False) -> Row:
    prefix = "" if main else f"{name}_"
    return {name: estimate.value, f"{prefix}low": estimate.low, f"{prefix}high": estimate.high}


def cost(divergences: Float[np.ndarray, "text"]) -> Row:
    return estimate_columns("kl", mean_interval(divergences, np.arange(len(divergences)), bounds=(0, np.inf)))


def effect_tests(tested: Sequence[tuple[Row, Effects]]) -> pd.DataFrame:
    """Corrected for the number of rows, which are one method's."""
    rows = []
    for key, (intent, *shuffled, form) in tested:
        means = np.mean(shuffled, axis=1)
        row = (
            key
            | {"pairs": len(intent), "shuffles": len(means)}
            | estimate_columns("effect", mean_of(intent), main=True)
        )
        row |= {"shuffled_mean": means.mean(), "shuffled_min": means.min(), "shuffled_max": means.max()}
        # Which way the form direction points means nothing, so sizes are compared.
        lead = mean_of(np.sign(intent.mean()) * intent - np.sign(form.mean()) * form)
        rows.append(row | estimate_columns("form", mean_of(form)) | {"beats_form": clearly_positive(lead)})
    alone, corrected = beyond_shuffles([effects[:-1] for _, effects in tested])
    table = pd.DataFrame(rows).assign(p_rank=alone, p=alone, p_holm=corrected)
    return table.assign(reliable=outdoes_shuffles(table))
