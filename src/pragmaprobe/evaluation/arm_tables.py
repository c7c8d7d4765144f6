"""Turn a run's finished parts into tidy tables."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import pandas as pd

from pragmaprobe.analysis.intervals import mean_interval, proportion_difference, proportion_interval
from pragmaprobe.analysis.tables.conditions import across_seeds
from pragmaprobe.analysis.tables.predictions import PACKED
from pragmaprobe.analysis.tables.steps import without_resamples
from pragmaprobe.data.arm_key import ARM, UNTUNED
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.tidy import Tables, arm_order, gathered, unpacked
from pragmaprobe.evaluation.answer_contrasts import pair_tests
from pragmaprobe.evaluation.arm_contrasts import contrasts
from pragmaprobe.evaluation.flips import flips, option_texts
from pragmaprobe.evaluation.multiple_choice import baselines, metrics

_CONDITION = ["model", "prompt_format"]
_ARM = [*ARM, "seed"]
_CONTROL = "correct_without_context"
_MEASURES = ["metric", "rule", "n", "value", "low", "high", "difference", "difference_low", "difference_high"]

Part = dict[str, Any]
Row = dict[str, Any]


def build_tables(parts: Sequence[Part], tests: Sequence[QuestionSet], varied: str) -> dict[str, pd.DataFrame]:
    arms = sorted((part for part in parts if "arm" in part), key=_order)
    datasets = [test.name for test in tests]
    answers = pd.concat(_answers(parts, arms, datasets), ignore_index=True)
    arm_table, is_base = pd.DataFrame(part["key"] | part["arm"] for part in arms), answers["layers"] == "base"
    by_phenomenon = [row for row in _measures(answers, ["dataset", "phenomenon"]) if row["phenomenon"]]
    return {
        "depth": pd.DataFrame(_measures(answers, ["dataset"]), columns=[*_ARM, "dataset", *_MEASURES]),
        "shift": pd.DataFrame(
            part["key"] | {"dataset": dataset, "layer": layer, "shift": shift, "low": low, "high": high}
            for part in arms
            for dataset in datasets
            for layer, (shift, low, high) in enumerate(part["shift"][dataset])
        ),
        "contrasts": contrasts(answers, arm_table, varied),
        "phenomena": pd.DataFrame(by_phenomenon, columns=[*_ARM, "dataset", "phenomenon", *_MEASURES]),
        "arms": arm_table,
        "training": pd.DataFrame(part["key"] | step for part in arms for step in part["training"]),
        "answers": answers,
        "baselines": pd.DataFrame(
            {"dataset": test.name, "baseline": name, "accuracy": accuracy}
            for test in tests
            for name, accuracy in baselines(test).items()
        ),
        "flips": flips(answers[~is_base], answers[is_base], _ARM, [*_CONDITION, "seed"], option_texts(tests)),
    } | pair_tests(answers, [*ARM, "dataset"])


def stimulus_tables(parts: Sequence[Part]) -> dict[str, pd.DataFrame]:
    """The tables of `compare`, with each arm in a checkpoint's place, and its seeds as a condition."""
    arms = sorted((part for part in parts if "arm" in part), key=_order)
    bases = sorted((part for part in parts if "arm" not in part), key=_order)
    tables = without_resamples(gathered((part["key"], unpacked(part["tables"])) for part in [*bases, *arms]))
    tables["noise_floor"] = tables["noise_floor"].drop(columns=list(UNTUNED))
    if PACKED in tables:
        tables[PACKED] = tables[PACKED].astype({"seed": "Int64"})
    pooled = across_seeds(tables, ARM)
    return tables if pooled is None else tables | {"conditions": pooled}


def has_control(part: Part) -> bool:
    """Whether the base or the arm was also tested without the context."""
    return all(_CONTROL in answers for answers in part["answers"].values())


def _order(part: Part) -> tuple[Any, ...]:
    key = part["key"]
    return key["model"], key["prompt_format"], arm_order(key), key["seed"]


def _answers(parts: Sequence[Part], arms: Sequence[Part], datasets: Sequence[str]) -> Iterator[pd.DataFrame]:
    """The base's rows repeat under each seed, so that every seed's rows stand on their own.

    Under a seed whose arms were tested with the context alone, so is the base.
    """

    def condition(part: Part) -> tuple[str, str]:
        return part["key"]["model"], part["key"]["prompt_format"]

    for base in sorted((part for part in parts if "arm" not in part), key=condition):
        own = [arm for arm in arms if condition(arm) == condition(base)]
        keyed = [(base["key"] | {"seed": seed}, base) for seed in sorted({arm["key"]["seed"] for arm in own})]
        controlled = {arm["key"]["seed"] for arm in own if has_control(arm)}
        for key, part in keyed + [(arm["key"], arm) for arm in own]:
            for dataset in datasets:
                rows = pd.DataFrame(key | {"dataset": dataset} | part["answers"][dataset])
                yield rows if key["seed"] in controlled else rows.drop(columns=_CONTROL, errors="ignore")


def _measures(answers: pd.DataFrame, split_by: list[str]) -> Iterator[Row]:
    keys = [*_ARM, *split_by]
    measured = {values: metrics(rows) for values, rows in answers.groupby(keys, sort=False)}
    for values, found in measured.items():
        key = dict(zip(keys, values, strict=True))
        untuned = {each.name: each for each in measured[tuple((key | UNTUNED | {"seed": key["seed"]}).values())]}
        for metric in found:
            level = (proportion_interval if metric.proportion else mean_interval)(metric.values, metric.clusters)
            row = key | {"metric": metric.name, "rule": metric.rule, "n": len(metric.values)} | asdict(level)
            if key["layers"] != "base" and (base := untuned.get(metric.name)):
                paired = proportion_difference if metric.proportion else mean_interval
                change = paired(metric.values - base.values, metric.clusters)
                row |= {"difference": change.value, "difference_low": change.low, "difference_high": change.high}
            yield row


def depth_rows(depth: pd.DataFrame, judged: Tables) -> pd.DataFrame:
    """Add the judged metrics to the main table, with the judge as their rule. The base repeats under each seed."""
    arm = [*ARM, "dataset"]
    seeds = depth.loc[depth["layers"] == "base", [*arm, "seed"]].drop_duplicates()
    pieces = [depth]
    for table, metric, bounds in (("lnrs", "rs", "rs_"), ("lnrs", "lnrs", ""), ("entailment", "entailment", "")):
        if table in judged:
            scores = judged[table]
            rows = scores[[*arm, "seed", "judge"]].assign(metric=metric, n=scores["items"], value=scores[metric])
            rows = rows.assign(low=scores[f"{bounds}low"], high=scores[f"{bounds}high"])
            if "judged_contrasts" in judged:
                changes = judged["judged_contrasts"].rename(
                    columns={"measure": "metric", "low": "difference_low", "high": "difference_high"}
                )
                rows = rows.merge(changes, "left", [*arm, "seed", "judge", "metric"])
            base = rows[rows["layers"] == "base"].drop(columns="seed").merge(seeds, on=arm)
            pieces += [each.rename(columns={"judge": "rule"}) for each in (base, rows[rows["layers"] != "base"])]
    return pd.concat(pieces, ignore_index=True)[depth.columns].astype({"seed": int})
