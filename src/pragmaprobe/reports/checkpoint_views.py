"""The rows of `compare` that its page and its finding show, with each condition's name in `series`."""

from collections.abc import Mapping

import pandas as pd

from pragmaprobe.data.checkpoint_names import place_of
from pragmaprobe.data.tidy import Tables, short_names, where
from pragmaprobe.reports.views import first_seed

_BY_CONDITION = ("model_contrasts", "contrasts", "pair_tests")
_AT_EVERY_STEP = ("dynamics", "accuracy", "flips")


def series_names(base: str, conditions: Mapping[str, str]) -> dict[str, str]:
    """A short name for the base and for each condition."""
    names = {name: name.removesuffix("/checkpoint-*") for name in (base, *conditions.values())}
    names = names if len(set(names.values())) == len(names) else {name: name for name in names}
    short = short_names(names.values())
    return {name: short[stem] for name, stem in names.items()}


def in_formats(tables: Tables, base: str, conditions: Mapping[str, str]) -> dict[str, Tables]:
    """By format. Tables over layers keep each run's last step, and `run` tells all runs apart.

    `folder` is the run's name among those of its model.
    """
    labels = series_names(base, conditions)
    by_condition = {name: table for name, table in tables.items() if name in _BY_CONDITION}
    shown = first_seed({name: table for name, table in tables.items() if name not in (*by_condition, "predictions")})
    seeds = shown["similarity"].groupby("prompt_format", sort=False)["seed"].min()

    def own(name: str, table: pd.DataFrame, prompt_format: str) -> pd.DataFrame:
        rows = where(table, prompt_format=prompt_format)
        if name in _BY_CONDITION:
            rows = where(rows, seed=seeds[prompt_format]) if "seed" in rows else rows
            rival = {"rival": rows["against"].map(labels)} if "against" in rows else {}
            return rows.assign(series=rows["model"].map(labels), **rival)
        if name == "conditions":
            return _last_steps(rows.assign(series=rows["condition"].map(labels)), ["series"])
        trainings = {model: place_of(model).training for model in rows["model"].unique()}
        rows = rows.assign(folder=rows.get("run", ""))
        runs = rows["model"].map(trainings).astype("str") + rows["folder"]
        rows = rows.assign(series=rows["model"].map({base: base, **conditions}).map(labels), run=runs)
        return rows if name in _AT_EVERY_STEP else _last_steps(rows, ["series", "run"])

    tables = {name: table for name, table in (shown | by_condition).items() if "prompt_format" in table}
    return {str(each): {name: own(name, table, str(each)) for name, table in tables.items()} for each in seeds.index}


def at_its_step(row: pd.Series) -> str:
    return row["series"] + ("" if pd.isna(row["step"]) else f" at step {row['step']}")


def tested_runs(tables: Tables) -> pd.DataFrame:
    """Each run on each test set, at the step at which `contrasts` has its condition."""
    runs = tables["accuracy"][["series", "run", "dataset", "step"]].drop_duplicates()
    tested = tables["contrasts"][["series", "dataset", "step"]].drop_duplicates().rename(columns={"step": "tested"})
    runs = runs.merge(tested)
    runs = runs[(runs["step"] <= runs["tested"]).fillna(True)].drop(columns="tested")
    return _last_steps(runs, ["series", "run", "dataset"])


def _last_steps(rows: pd.DataFrame, run: list[str]) -> pd.DataFrame:
    if "step" not in rows:
        return rows
    steps = rows["step"].fillna(-1)
    return rows[steps == steps.groupby([rows[name] for name in run]).transform("max")]
