"""Pick rows out of a result's tidy tables, and name their models and arms."""

from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import ARM

HEADLINE_SPACE = "standardised"
_PREFERRED = {"chat": 0, "raw": 1, "bare": 2}

Tables = Mapping[str, pd.DataFrame]


def where(table: pd.DataFrame, **values: Any) -> pd.DataFrame:
    """The rows that have these values in these columns."""
    for column, value in values.items():
        table = table[table[column] == value]
    return table


def rows_of(tables: Tables, name: str, **values: Any) -> pd.DataFrame:
    """As `where`, with no rows where the study could not make that table."""
    return where(tables[name], **values) if name in tables else pd.DataFrame()


def headlines(table: pd.DataFrame) -> pd.DataFrame:
    """Each model's rows in the one format that is fixed in advance: chat, or else raw, or else bare."""
    rank = table["prompt_format"].map(_PREFERRED).fillna(0)
    return table[rank == rank.groupby(table["model"]).transform("min")]


def short_names(models: Iterable[str]) -> dict[str, str]:
    """The fewest closing parts of the names that keep them apart."""
    parts = {model: PurePosixPath(model).parts for model in models}
    for count in range(1, max(map(len, parts.values()), default=0)):
        names = {model: "/".join(own[-count:]) or model for model, own in parts.items()}
        if len(set(names.values())) == len(names):
            return names
    return {model: model for model in parts}


def arm_names(table: pd.DataFrame, among: pd.DataFrame, always: str = "layers") -> list[str]:
    """Name each row's arm by `always`, and by whatever else differs between the arms of `among`."""
    arms = among[among["layers"] != "base"]
    shown = [name for name in ("objective", "lora", "layers", "train") if name == always or arms[name].nunique() > 1]
    sets = short_names(arms["train"].unique())

    def name(row: Any) -> str:
        adapter = f"LoRA {row.lora}" if row.lora else ""
        parts = {"objective": row.objective.upper(), "lora": adapter, "layers": row.layers}
        return " ".join(filter(None, (parts.get(each, f"on {sets[row.train]}") for each in shown)))

    return ["base" if row.layers == "base" else name(row) for row in table[ARM].itertuples()]
