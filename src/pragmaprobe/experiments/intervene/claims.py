"""Effects as rows of a table, and the test that sets the intent's effect against its controls."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from pragmaprobe.analysis.effects import FEWEST_SHUFFLES, beyond_shuffles, mean_of
from pragmaprobe.analysis.intervals import ALPHA, Estimate, mean_interval

Row = dict[str, Any]
Effects = Float[np.ndarray, "role pair"]
"""Intent first, then the shuffles, and form last."""
SMALLEST = 1e-3
"""An effect under this is not claimed: where nothing else varies, rounding would pass the test."""


def ends(name: str, estimate: Estimate, *, main: bool = False) -> Row:
    prefix = "" if main else f"{name}_"
    return {name: estimate.value, f"{prefix}low": estimate.low, f"{prefix}high": estimate.high}


def cost(divergences: Float[np.ndarray, "text"]) -> Row:
    return ends("kl", mean_interval(divergences, np.arange(len(divergences)), bounds=(0, np.inf)))


def claims(tested: Sequence[tuple[Row, Effects]]) -> pd.DataFrame:
    """Corrected for the number of rows, which are one method's."""
    rows = []
    for key, (intent, *shuffled, form) in tested:
        means = np.mean(shuffled, axis=1)
        row = key | {"pairs": len(intent), "shuffles": len(means)} | ends("effect", mean_of(intent), main=True)
        row |= {"shuffled_mean": means.mean(), "shuffled_min": means.min(), "shuffled_max": means.max()}
        # Which way the form direction points means nothing, so sizes are compared.
        lead = mean_of(np.sign(intent.mean()) * intent - np.sign(form.mean()) * form)
        rows.append(row | ends("form", mean_of(form)) | {"beats_form": lead.low > 0 and lead.value > SMALLEST})
    alone, corrected = beyond_shuffles([effects[:-1] for _, effects in tested])
    table = pd.DataFrame(rows).assign(p_rank=alone, p=alone, p_holm=corrected)
    own = (table["low"] * table["high"] > 0) & (table["effect"].abs() > SMALLEST)
    outdoes = table["effect"] * (table["effect"] - table["shuffled_mean"]) > 0
    return table.assign(reliable=own & outdoes & (table["p_holm"] <= ALPHA))


def with_verdicts(claims: pd.DataFrame, shuffles: int) -> pd.DataFrame:
    """Name each row's verdict. `shuffles` is the run's number, for stored rows that do not hold their own."""
    counts = claims.reindex(columns=["shuffles"])["shuffles"].fillna(shuffles).astype(int)
    reliable = claims["reliable"] & (claims["p_rank"] <= ALPHA)
    verdicts = np.select([reliable, counts < FEWEST_SHUFFLES], ["effect", "inconclusive"], "no effect shown")
    return claims.assign(shuffles=counts, reliable=reliable, verdict=verdicts)
