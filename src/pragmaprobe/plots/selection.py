"""Find the rows that a panel shows, and say what there is to choose from when a name is wrong."""

from collections.abc import Iterable, Mapping
from os import PathLike
from typing import Any, Protocol

import pandas as pd

from pragmaprobe.data.tidy import LAST, Tables, arm_names, headlines, of_region, short_names, where
from pragmaprobe.errors import PragmaprobeError


class HasTables(Protocol):
    @property
    def tables(self) -> Tables: ...


Plottable = HasTables | Tables
ModelName = str | PathLike[str]


def at_region(tables: Tables, main: str, region: str | None) -> Tables:
    """The rows of one region: by default, the first."""
    regions = tables[main].get("region", [LAST])
    return of_region(tables, one_of("region", region and region.casefold(), regions))


def tables_of(result: Plottable, needed: str, studies: str) -> Tables:
    """The tables of a result, which must hold the table `needed` that `studies` make."""
    tables = getattr(result, "tables", result)
    if not isinstance(tables, Mapping):
        raise PragmaprobeError(
            f"Pass a result of {studies}, or a dict of its tables, not a {type(result).__name__}. "
            "pp.report(folder) gives the result of a finished run."
        )
    if needed not in tables or tables[needed].empty:
        held = ", ".join(name for name, table in tables.items() if len(table)) or "none"
        raise PragmaprobeError(f"This plot needs the table {needed!r} from {studies}. The tables here are: {held}.")
    return dict(tables)


def one_of(option: str, given: Any, choices: Iterable[Any]) -> Any:
    """Check what the user gave for an option. None stands for the first choice."""
    choices = list(dict.fromkeys(choices))
    if given is None:
        return choices[0]
    if given not in choices:
        raise PragmaprobeError(f"There is no {option} {given!r} here. Choose from {', '.join(map(repr, choices))}.")
    return given


def chosen(rows: pd.DataFrame, column: str, given: Any) -> pd.DataFrame:
    """The rows that have the value `given` in a column, or else the column's first value."""
    return where(rows, **{column: one_of(column, given, rows[column].tolist())})


def of_model(tables: Tables, rows: pd.DataFrame, model: ModelName | None) -> pd.DataFrame:
    """The rows of one model, which may be named in full or as the figures name it."""
    if isinstance(model, PathLike):
        model = model.__fspath__()
    names = model_names(tables)
    return chosen(rows, "model", next((name for name, short in names.items() if short == model), model))


def of_format(rows: pd.DataFrame, prompt_format: str | None) -> pd.DataFrame:
    """The rows in one format. By default, that is the headline format among those that most of the models have."""
    if prompt_format is None:
        models = rows.groupby("prompt_format")["model"].transform("nunique")
        prompt_format = headlines(rows[models == models.max()])["prompt_format"].iloc[0]
    return chosen(rows, "prompt_format", prompt_format)


def of_seed(rows: pd.DataFrame, seed: int | None) -> pd.DataFrame:
    """The rows of one seed of the resampling: by default each model's lowest, as on the page."""
    if seed is None:
        return rows[rows["seed"] == rows.groupby("model")["seed"].transform("min")]
    return chosen(rows, "seed", seed)


def of_training_seed(rows: pd.DataFrame, seed: int | None) -> pd.DataFrame:
    """Each seed of training is a model of its own, so all are shown by default."""
    return rows if seed is None else chosen(rows, "seed", seed)


def of_arms(tables: Tables, name: str, model: ModelName | None, prompt_format: str | None) -> pd.DataFrame:
    """A sweep's rows for one model and format, with each arm's name in the column `series`."""
    rows = of_format(of_model(tables, tables[name], model), prompt_format)
    if "series" in rows:
        return rows
    return rows.assign(series=arm_names(rows, rows, "objective" if "dynamics" in tables else "layers"))


def key_of(rows: pd.DataFrame, *columns: str) -> dict[str, Any]:
    """The values by which another table's matching rows are found."""
    return {column: rows[column].iloc[0] for column in columns}


def values_of(tables: Tables, *columns: str) -> list[str]:
    """All that these columns hold, in any table."""
    held = (table[column].dropna().unique() for column in columns for table in tables.values() if column in table)
    return list(dict.fromkeys(value for values in held for value in values if value != ""))


def model_names(tables: Tables) -> dict[str, str]:
    """Each model's name in figures."""
    return short_names(values_of(tables, "model"))
