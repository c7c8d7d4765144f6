"""The tables that `tuning-study` has beyond a sweep's."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.intervals import (
    mean_interval,
    proportion_difference,
    proportion_interval,
    sign_flip_p,
)
from pragmaprobe.analysis.tables.activations import ANALYSIS_SEED, Piece
from pragmaprobe.analysis.tables.dynamics import dynamics
from pragmaprobe.analysis.tables.model_contrasts import model_contrasts
from pragmaprobe.analysis.tables.steps import Checkpoint
from pragmaprobe.analysis.verdicts import significant_shares
from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.tidy import Tables, arm_names, arm_order, gathered, stacked, unpacked, where, without
from pragmaprobe.evaluation.search_table import search_table

Part = dict[str, Any]
_SEEDED = [*ARM, "seed"]
_SUMMARISED = ("accuracy", "pair_accuracy", "rs", "lnrs", "entailment")


def tuning_tables(parts: Sequence[Part], tables: Tables, design: Design) -> Tables:
    def of(stage: str) -> list[Part]:
        return sorted((part for part in parts if part["key"].get("stage") == stage), key=_order)

    found = {"summary": _summary(tables["depth"])} | stacked(_paths(parts, design, tables["arms"]))
    if trials := of("search"):
        found["search"] = search_table(trials, tables["arms"], ARM)
    if tested := _gathered(of("retention")):
        answers = tested["retention_answers"].astype({"seed": "Int64"})
        found |= {"retention_answers": answers, "retention": _retention(answers)}
    return found


def _order(part: Part) -> tuple[Any, ...]:
    key = part["key"]
    later = (
        key.get(name) or default for name, default in (("seed", 0), ("step", 0), ("learning_rate", 0), ("task", ""))
    )
    return key["model"], key["prompt_format"], arm_order(key), *later


def _gathered(parts: Sequence[Part]) -> Tables:
    return gathered((without(part["key"], "stage"), unpacked(part["tables"])) for part in parts)


def _summary(depth: pd.DataFrame) -> pd.DataFrame:
    """The paper's table: the mean over seeds, with Student's interval across them. The base has no seed."""
    keys, rows = [*ARM, "dataset", "metric", "rule"], []
    for values, own in depth[depth["metric"].isin(_SUMMARISED)].groupby(keys, sort=False):
        key = dict(zip(keys, values, strict=True))
        seeds = own["value"].to_numpy()[: 1 if key["layers"] == "base" else None]
        across = mean_interval(seeds, np.arange(len(seeds)))
        low, high = np.clip([across.low, across.high], 0, np.inf if key["metric"] in ("rs", "lnrs") else 1)
        rows.append(key | {"seeds": len(seeds), "value": across.value, "seed_low": low, "seed_high": high})
    return pd.DataFrame(rows)


def _paths(parts: Sequence[Part], design: Design, arms: pd.DataFrame) -> Iterator[Piece]:
    """Each arm is a condition, and each of its seeds a run. The last step is the finished arm."""
    finished = [part for part in parts if "answers" in part and "stage" not in part["key"]]
    during = sorted((part for part in parts if part["key"].get("stage") == "dynamics"), key=_order)
    for base in sorted((part for part in finished if "arm" not in part), key=_order):
        view = {name: base["key"][name] for name in ("model", "prompt_format")}
        own, checkpoints = where(arms, **view), []
        for key, name in zip(own[_SEEDED].to_dict("records"), arm_names(own, own, "objective"), strict=True):
            for part in (part for part in (*during, *finished) if key.items() <= part["key"].items()):
                step = part["key"].get("step") or part["arm"]["steps"]
                checkpoints.append(Checkpoint(name, key["seed"], step, {**key}, _tables_of(part)))
        if checkpoints:
            yield "dynamics", dynamics(_tables_of(base), checkpoints)
            if len(found := model_contrasts("base", _tables_of(base), checkpoints, design, ANALYSIS_SEED)):
                yield "model_contrasts", pd.DataFrame({**view, **found.rename(columns={"condition": "arm"})})


def _tables_of(part: Part) -> Tables:
    answers = [pd.DataFrame(rows).assign(dataset=dataset) for dataset, rows in part.get("answers", {}).items()]
    return unpacked(part["tables"]) | ({"answers": pd.concat(answers)} if answers else {})


def _retention(answers: pd.DataFrame) -> pd.DataFrame:
    keys, rows = [*_SEEDED, "task"], []
    for values, own in answers.groupby(keys, sort=False, dropna=False):
        key = dict(zip(keys, values, strict=True))
        items, hits = own["item"].to_numpy(), own["correct"].to_numpy()
        level = asdict(proportion_interval(hits, items))
        row = key | {"n": len(own), "truncated": own["truncated"].sum(), "accuracy": level.pop("value"), **level}
        if key["layers"] != "base":
            base = where(answers, layers="base", **{name: key[name] for name in ("model", "prompt_format", "task")})
            gains = hits - base.set_index("item").loc[items, "correct"].to_numpy()
            change = proportion_difference(gains, items)
            row |= {"difference": change.value, "difference_low": change.low, "difference_high": change.high}
            row["p"] = sign_flip_p(gains, items)
        rows.append(row)
    table = pd.DataFrame(rows).astype({"seed": "Int64"})
    table = table.reindex(columns=table.columns.union(["difference", "difference_low", "difference_high", "p"], False))
    return significant_shares(table.assign(groups=table["n"]), prefix="difference_").drop(columns="groups")
