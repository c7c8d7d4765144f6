"""Which controls a crossover survives."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.analysis.crossing import survives
from pragmaprobe.analysis.intervals import LEVEL
from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS
from pragmaprobe.analysis.tables.rivals import BASE
from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, headlines, rows_of, where
from pragmaprobe.sentences import at_layers

RIVAL_NAMES = {WORDS: f"the {WORDS}", UNTRAINED: f"the {UNTRAINED} model", BASE: "the base model"}
Control = tuple[str, str, bool | None, str]
"""Its kind, its name, whether the crossover survives it (None where it cannot tell), and what was found."""


def controls(tables: Tables, factors: Sequence[str]) -> pd.DataFrame:
    """With no claim in the headline view there is nothing to survive, but each control still says what it found."""
    rows = []
    for seed in tables["crossovers"]["seed"].unique():
        seeded = {name: where(table, seed=seed) for name, table in tables.items() if "seed" in table}
        for _, headline in where(headlines(seeded["crossovers"]), space=HEADLINE_SPACE).iterrows():
            found = [*_views(seeded, headline), *_nulls(seeded, headline, factors), *_rivals(seeded, headline, factors)]
            rows += [
                (headline["model"], seed, kind, name, passed if headline["claimed"] else None, detail)
                for kind, name, passed, detail in found
            ]
    table = pd.DataFrame(rows, columns=["model", "seed", "kind", "control", "survives", "detail"])
    return table.astype({"survives": "boolean"})


def _views(tables: Tables, headline: pd.Series) -> Iterator[Control]:
    for _, row in where(tables["crossovers"], model=headline["model"]).iterrows():
        if view_of(row) != view_of(headline):
            yield "view", f"{row['prompt_format']}, {row['space']}", row["claimed"], _found(row)


def _nulls(tables: Tables, headline: pd.Series, factors: Sequence[str]) -> Iterator[Control]:
    """Each factor must be more than noise at the layer where the claim has it in the lead."""
    for factor, side in zip(factors, ("before", "after"), strict=False):
        name = f"the null for {factor}"
        rows = rows_of(tables, "nulls", factor=factor, **view_of(headline))
        if not len(rows):
            yield "null", name, None, "skipped: too few labels can be swapped within the groups"
            continue
        beyond = rows.loc[rows["p"] < 1 - LEVEL, "layer"]
        passed = None
        if headline["claimed"]:
            passed = (headline["low"] - 1 if side == "before" else headline["high"]) in set(beyond)
        yield "null", name, passed, f"exceeded {at_layers(beyond)}"


def _rivals(tables: Tables, headline: pd.Series, factors: Sequence[str]) -> Iterator[Control]:
    """Causes other than this model's training: the words, the architecture, and pre-training."""
    is_base = headline["model"] == tables["crossovers"]["model"].iloc[0]
    names = {rival: name for rival, name in RIVAL_NAMES.items() if not (is_base and rival == BASE)}
    leads = where(tables["leads"], **view_of(headline))
    leading = leads.loc[leads["band_low"] > 0, "layer"]
    if headline["claimed"]:
        leading = leading[leading >= headline["high"]]
    for rival, name in names.items():
        rows = rows_of(tables, "advantages", rival=rival, **headline[["model", "prompt_format"]])
        if not len(rows):
            yield "baseline", name, None, "skipped: it was not measured in this view"
        elif not len(rows := rows[rows["layer"].isin(leading)]):
            yield "baseline", name, None, f"nothing to test, as {factors[1]} leads at no layer"
        else:
            larger, smaller = rows.loc[rows["band_low"] > 0, "layer"], rows.loc[rows["band_high"] < 0, "layer"]
            detail = f"{factors[1]} leads {at_layers(leading)}; by more than in this rival {at_layers(larger)}"
            if len(smaller):
                detail += f", and by less {at_layers(smaller)}"
            yield "baseline", name, survives(rows["band_low"].to_numpy(), rows["band_high"].to_numpy()), detail


def view_of(row: pd.Series) -> dict[str, Any]:
    return row[["model", "prompt_format", "space"]].to_dict()


def _found(row: pd.Series) -> str:
    return f"a crossover {crossing_place(row)}" if row["claimed"] else "no crossover can be claimed"


def crossing_place(row: pd.Series) -> str:
    lost = f", and loses the lead again by layer {row['reverts']}" if pd.notna(row["reverts"]) else ""
    return f"at layer {row['layer']} [{row['low']}, {row['high']}]{lost}"
