"""The tables that `tuning-study` has beyond a sweep's."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.intervals import (
    mean_interval,
    proportion_difference,
    proportion_interval,
    sign_flip_p,
)
from pragmaprobe.analysis.verdicts import significant_after_holm
from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, arm_order, gathered, unpacked, where, without
from pragmaprobe.errors import PragmaprobeError

Part = dict[str, Any]
_SEEDED = [*ARM, "seed"]
_SUMMARISED = ("accuracy", "pair_accuracy", "rs", "lnrs", "entailment")


def best_rate(trials: Sequence[Part]) -> float:
    """By dev accuracy; a tie goes to the wider mean margin."""
    if not (finished := [trial for trial in trials if trial["answers"]]):
        raise PragmaprobeError("Training diverged at every rate; give lower ones in --search-rate, with a new --out.")
    best = max(finished, key=lambda trial: [np.mean(trial["answers"][name]) for name in ("correct", "margin")])
    return float(best["key"]["learning_rate"])


def tuning_tables(parts: Sequence[Part], tables: Tables) -> Tables:
    def of(stage: str) -> list[Part]:
        return sorted((part for part in parts if part["key"].get("stage") == stage), key=_order)

    found = {"summary": _summary(tables["depth"]), "dynamics": _dynamics(_gathered(of("dynamics")), tables)}
    if trials := of("search"):
        found["search"] = _search(trials)
        _require_chosen_rates(found["search"], tables["arms"])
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


def _search(trials: Sequence[Part]) -> pd.DataFrame:
    rows = []
    for trial in trials:
        rivals = [other for other in trials if all(other["key"][name] == trial["key"][name] for name in ARM)]
        rates, rate, answers = (
            [each["key"]["learning_rate"] for each in rivals],
            trial["key"]["learning_rate"],
            trial["answers"],
        )
        row = (
            without(trial["key"], "stage")
            | {name: trial[name] for name in ("steps", "inside_warmup")}
            | {"diverged": not answers}
        )
        if answers:
            level = asdict(proportion_interval(np.array(answers["correct"]), np.array(answers["cluster"])))
            row |= {"n": len(answers["correct"]), "accuracy": level.pop("value"), **level}
            row["margin"] = np.mean(answers["margin"])
        chosen = bool(answers) and rate == best_rate(rivals)
        rows.append(row | {"chosen": chosen, "at_an_end": chosen and rate in (min(rates), max(rates))})
    return pd.DataFrame(rows)


def _require_chosen_rates(search: pd.DataFrame, arms: pd.DataFrame) -> None:
    """Runs that were made apart each search, and on a GPU rounding can give them different winners."""
    both = arms.merge(search.loc[search["chosen"], [*ARM, "learning_rate"]], on=ARM, suffixes=("", "_chosen"))
    for row in both[both["learning_rate"] != both["learning_rate_chosen"]].itertuples():
        raise PragmaprobeError(
            f"Seed {row.seed} of {row.objective} was tuned at a rate of {row.learning_rate:g}, and the search that the "
            f"run holds chose {row.learning_rate_chosen:g}. Give all seeds one --learning-rate, in a new --out."
        )


def _dynamics(during: Tables, tables: Tables) -> pd.DataFrame:
    """Step 0 is the base, and the last step the finished arm."""
    steps = tables["arms"][[*_SEEDED, "steps"]].rename(columns={"steps": "step"})
    finished = pd.concat(_readings(tables)).merge(steps, on=_SEEDED)
    start = finished.assign(step=0, value=finished["base_value"], change=0.0, low=np.nan, high=np.nan)
    rows = pd.concat([start, *_readings(during), finished]).merge(steps[_SEEDED].reset_index(), on=_SEEDED)
    rows = rows.sort_values(["index", "step"], kind="stable", ignore_index=True)
    return rows[[*_SEEDED, "step", "measure", "layer", "factor", "value", "change", "low", "high"]]


def _readings(tables: Tables) -> Iterator[pd.DataFrame]:
    if "distance_changes" in tables:
        rows = where(tables["distance_changes"], space=HEADLINE_SPACE)
        yield rows[rows["measure"] != "cross_validated"]
    if "probe_changes" in tables:
        rows = tables["probe_changes"]
        yield rows.assign(measure="accuracy", value=rows["accuracy"], base_value=rows["base_accuracy"])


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
    return significant_after_holm(table)
