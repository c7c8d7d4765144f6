"""The rows that a page shows, and their numbers as text."""

from collections.abc import Iterable
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import NO_EFFECT, Tables, headlines, short_names

VERDICTS = (
    "A comparison has one of three verdicts. An effect is significant. No effect means that the whole interval lies "
    "within the stated bound (--bound). All else is inconclusive, which is no evidence of no effect. The detectable "
    "effect is the smallest that the test had an 80% chance to find."
)


def last_layer(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["layer"] == table.groupby("model")["layer"].transform("max")]


def first_seed(tables: Tables) -> dict[str, pd.DataFrame]:
    """A page shows each model's lowest seed. The tables hold them all."""
    key = ["model", "prompt_format", "seed"]
    keys = [table[key] for table in tables.values() if set(key) <= set(table)]
    seeds = headlines(pd.concat(keys, ignore_index=True).drop_duplicates()).groupby("model")["seed"].min()

    def shown(table: pd.DataFrame) -> pd.DataFrame:
        return table[table["seed"] == (table["model"].map(seeds) if "model" in table else table["seed"].min())]

    return {name: shown(table) if "seed" in table else table for name, table in tables.items()}


def interval(estimate: Iterable[Any], style: str, missing: str = "undefined") -> str:
    """A value by itself, or with the two ends of its interval."""
    value, *ends = estimate
    if pd.isna(value):
        return missing
    if not ends:
        return f"{value:{style}}"
    return f"{value:{style}} " + ("(no interval)" if pd.isna(ends[0]) else f"[{ends[0]:{style}}, {ends[1]:{style}}]")


def intervals(table: pd.DataFrame, columns: Iterable[str], style: str, scale: float = 1) -> list[str]:
    return [interval(row, style) for row in scale * table[list(columns)].to_numpy(dtype=float)]


def lowest_seed(tables: Tables, *apart: str) -> dict[str, pd.DataFrame]:
    """A page on answers shows one seed for each set of models and questions. The tables hold them all."""

    def shown(table: pd.DataFrame) -> pd.DataFrame:
        keys = [name for name in ("model", "prompt_format", "dataset", *apart) if name in table]
        return table[table["seed"] == (table.groupby(keys)["seed"].transform("min") if keys else table["seed"].min())]

    return {name: shown(table) if "seed" in table else table for name, table in tables.items()}


def labelled(table: pd.DataFrame, among: pd.DataFrame | None = None) -> pd.DataFrame:
    """Add `series`: the model's short name, with its format where the rows of `among` hold it in several."""
    among = table if among is None else among
    several = among.groupby("model")["prompt_format"].nunique() > 1
    names = short_names(several.index)
    pairs = zip(table["model"], table["prompt_format"], strict=True)
    return table.assign(series=[f"{names[model]}, {own}" if several[model] else names[model] for model, own in pairs])


def percent(values: Iterable[Any], missing: str = "") -> list[str]:
    return [missing if pd.isna(value) else f"{100 * value:.1f}" for value in values]


def typical_detectable(tests: pd.DataFrame) -> float:
    """The median over the tests that are left open. Those that rule an effect out would flatter it."""
    left_open = tests[tests["verdict"] != NO_EFFECT]
    return float((left_open if len(left_open) else tests)["detectable"].astype(float).median())


def amount(value: float, in_points: bool) -> str:
    if pd.isna(value):
        return ""
    if in_points:
        return "over 100 points" if value > 1 else f"{round(100 * value, 1):g} points"
    return f"{float(f'{value:.2g}'):g}"


def verdict_columns(tests: pd.DataFrame, *, in_points: bool = True) -> dict[str, list[str]]:
    """Tables that version 0.1.0 stored have no verdicts, and say at most what is `reliable`."""
    columns = {}
    if "p_holm" in tests:
        columns["Corrected p"] = ["" if pd.isna(p) else "< 0.001" if p < 0.001 else f"{p:.3f}" for p in tests["p_holm"]]
    if "verdict" in tests:
        columns["Verdict"] = [
            f"{verdict} beyond {amount(bound, in_points)}" if verdict == NO_EFFECT else verdict
            for verdict, bound in zip(tests["verdict"], tests["bound"], strict=True)
        ]
        columns["Detectable"] = [amount(size, in_points) for size in tests["detectable"]]
    elif "reliable" in tests:
        columns["Significant"] = ["yes" if reliable else "no" for reliable in tests["reliable"]]
    return columns
