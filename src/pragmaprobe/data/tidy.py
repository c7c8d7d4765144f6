"""Build tidy tables, and pick rows out of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import ARM

Tables = dict[str, pd.DataFrame]
HEADLINE_SPACE = "standardised"
CHANGES = ("similarity", "directions", "distance_changes", "probe_changes", "conditions", "shift", "dynamics")
EFFECT, NO_EFFECT, INCONCLUSIVE = "effect", "no effect", "inconclusive"
TEST_MEASURES = {"test_accuracy": "correct", "test_accuracy_without_context": "correct_without_context"}
"""The measures of answers on a path through training, each with its column of `answers`."""
WITHOUT_CONTEXT, FROM_CONTEXT = "accuracy_without_context", "accuracy_from_context"
"""The accuracy on the options alone, and what the context and the question add to it."""
FORMAT_ORDER = {"chat": 0, "raw": 1, "bare": 2}
SURPRISAL, CORRECTED, PSEUDO, ENTROPY = "surprisal", "surprisal_corrected", "pseudo_log_likelihood", "entropy"
WORD_MEASURES = {
    SURPRISAL: "surprisal",
    CORRECTED: "corrected surprisal",
    PSEUDO: "pseudo-log-likelihood",
    ENTROPY: "entropy",
}
"""Their columns, and their names in prose. All are in bits."""
REGRESSION, RSA = "regression", "rsa"
"""Two of the ways to set a layer against ratings."""
TEST = "test"
"""The split of a probe that is tested on another file."""
WHOLE, MEAN, PROBE, DAS, SHUFFLED = TRACE_METHODS = "whole", "mean", "probe", "das", "shuffled"
METHOD_NAMES = {
    WHOLE: "whole state",
    MEAN: "difference of means",
    PROBE: "probe's direction",
    DAS: "DAS",
    SHUFFLED: "shuffled labels",
}
"""What is interchanged, in prose."""
OTHER_QUESTION, OTHER_PHENOMENON, ARBITRARY, UNTRAINED_MODEL = (
    "another question",
    "another phenomenon",
    "arbitrary answers",
    "untrained model",
)
"""The controls of an interchange."""
OWN, OTHERS_SUBSPACE, OTHERS_STATE = "its own", "the other's direction", "the other's state"
"""What a model is patched with, where a base and a tuned model are crossed."""
GAIN, BUILT, READ, BUILT_LESS_READ = "gain", "built", "read", "built less read"
"""What tuning adds to a direction's effect, its two parts, and their difference."""
LAST = "last"
"""The region that is read by default, and the only one in runs that name none."""


def before(region: str) -> str:
    """The name of all the words that precede a region."""
    return f"before {region}"


def by_region(tables: Tables, main: str) -> dict[str, Tables]:
    """Each region's own rows, in the order of the table `main`. A table without regions goes to each."""
    regions = tables[main]["region"].unique() if "region" in tables[main] else [LAST]
    return {region: of_region(tables, region) for region in regions}


def of_region(tables: Tables, region: str) -> Tables:
    rows = {name: where(table, region=region) if "region" in table else table for name, table in tables.items()}
    return {name: own.reset_index(drop=True) for name, own in rows.items() if len(own) or tables[name].empty}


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
    rank = table["prompt_format"].map(FORMAT_ORDER).fillna(0)
    return table[rank == rank.groupby(table["model"]).transform("min")]


def arm_order(row: Any) -> tuple[Any, ...]:
    """The base comes first, and all weights before any range."""
    layers = () if row["layers"] in ("base", "all") else tuple(map(int, row["layers"].split("-")))
    return row["layers"] != "base", row["train"], row["objective"], row["lora"], layers


def ci_columns(column: str) -> list[str]:
    return [column, f"{column}_low", f"{column}_high"]


def stacked(pieces: Iterable[tuple[str, pd.DataFrame]]) -> Tables:
    named = defaultdict(list)
    for name, piece in pieces:
        named[name].append(piece)
    return {name: pd.concat(own, ignore_index=True) for name, own in named.items()}


def gathered(parts: Iterable[tuple[Mapping[str, Any], Tables]]) -> Tables:
    """Stack the parts' tables behind their keys. A baseline's go into tables of their own, named `baseline_...`."""
    return stacked(
        (f"baseline_{name}" if "baseline" in key else name, pd.DataFrame({**key, **table}))
        for key, tables in parts
        for name, table in tables.items()
    )


def packed(tables: Tables) -> dict[str, Any]:
    return {
        name: {"columns": table.to_dict("list"), "dtypes": table.dtypes.astype(str).to_dict()}
        for name, table in tables.items()
    }


def unpacked(content: Mapping[str, Any]) -> Tables:
    return {name: _typed(pd.DataFrame(table["columns"]), table["dtypes"]) for name, table in content.items()}


def _typed(table: pd.DataFrame, dtypes: Mapping[str, str]) -> pd.DataFrame:
    """`astype` is slow for each column that it is given, and most have their type already."""
    other = {name: dtypes[name] for name, dtype in table.dtypes.items() if str(dtype) != dtypes[name]}
    return table.astype(other) if other else table


def without(key: Mapping[str, Any], column: str) -> dict[str, Any]:
    return {name: value for name, value in key.items() if name != column}


def by(table: pd.DataFrame, keys: Sequence[str], measure: Callable[[pd.DataFrame], Mapping[str, Any]]) -> pd.DataFrame:
    """A row for each value of the keys, with what `measure` finds in its rows."""
    groups = table.groupby(list(keys), sort=False)
    return pd.DataFrame({**dict(zip(keys, values, strict=True)), **measure(rows)} for values, rows in groups)


def compared_with(tables: Tables, name: str, changes: Iterable[str] = CHANGES) -> Tables:
    """Name, in the column `against`, what the tables of changes are compared with."""
    return tables | {each: tables[each].assign(against=name) for each in changes if each in tables}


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
