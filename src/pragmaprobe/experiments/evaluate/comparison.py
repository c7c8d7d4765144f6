"""Set the models against each other, and the rules against each other."""

from collections.abc import Iterator
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from pragmaprobe.data.tidy import rows_of, where
from pragmaprobe.evaluation.accuracy import contrast
from pragmaprobe.evaluation.ties import counted, tie_sentences
from pragmaprobe.experiments.behaviour.exams import corrected
from pragmaprobe.experiments.behaviour.refusals import refusal_sentences
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.sentences import listed
from pragmaprobe.reports.views import interval, labelled, lowest_seed

_SUBJECT = ["model", "prompt_format"]


def comparison_tables(answers: pd.DataFrame, accuracy: pd.DataFrame) -> Tables:
    # Means of the same answers in another order can differ in their last bit, and would break a tie.
    level = accuracy["accuracy"].round(12).groupby([accuracy[key] for key in ("dataset", "method", "seed")])
    tables = {"accuracy": accuracy.assign(rank=level.rank(method="min", ascending=False).astype(int))}
    if tests := list(_contrasts(answers)):
        tables["contrasts"] = corrected(pd.DataFrame(tests), ["dataset", "seed"])
    if pairs := list(_agreement(answers, tables["accuracy"])):
        tables["rule_agreement"] = pd.DataFrame(pairs)
    return tables


def finding(all_tables: Tables) -> str:
    tables, sentences = lowest_seed(all_tables), []
    for dataset, rows in labelled(tables["accuracy"]).groupby("dataset", sort=False):
        levels = where(tables["levels"], dataset=dataset).iloc[0]
        people = "" if pd.isna(levels["human"]) else f" and people score {levels['human']:.0%}"
        scores = [f"{name} scores {_scores(own)}" for name, own in rows.groupby("series", sort=False)]
        sentences.append(f"On {dataset}, where chance is {levels['chance']:.0%}{people}, {'; '.join(scores)}.")
        if len(below := rows[rows["high"] < levels["chance"]]):
            cases = listed([f"{row.series} by {row.method}" for row in below.itertuples()])
            sentences.append(f"The whole interval lies below chance for {cases}: check the answer key and the replies.")
        if rows["seed"].nunique() > 1:
            sentences.append(
                "These models were run with different seeds, and are ranked and tested only within a seed."
            )
        if len(pairs := rows_of(tables, "rule_agreement", dataset=dataset)) and pairs["models"].max() > 1:
            reversals = int((pairs["reversed_pairs"] > 0).sum())
            sentences.append(f"In {reversals} of {len(pairs)} pairs of rules, two models swap places.")
        if len(tests := rows_of(tables, "contrasts", dataset=dataset)):
            sentences.append(f"Reliable differences between models: {tests['reliable'].sum()} of {len(tests)}.")
    lost = [
        f"In {count} of the {scored} scored answers of {model}, the question holds characters that its tokenizer lacks."
        for model, count, scored in counted(all_tables["answers"], "unknown")
    ]
    return " ".join([*sentences, *refusal_sentences(all_tables), *tie_sentences(all_tables["answers"]), *lost])


def _scores(rows: pd.DataFrame) -> str:
    if len(rows) == 1:
        row = rows.iloc[0]
        score = f"{row['accuracy']:.0%} (no interval, as all questions are in one group)"
        if pd.notna(row["low"]):
            score = interval(100 * row[["accuracy", "low", "high"]], ".0f") + "%"
        text = f"{score} by {row['method']}"
    else:
        ends = rows.sort_values("accuracy", kind="stable").iloc[[0, -1]]
        text = "from " + " to ".join(f"{row.accuracy:.0%} ({row.method})" for row in ends.itertuples())
    silent = [f"{row.unparsed:.0%} of its replies" for row in rows.itertuples() if row.unparsed >= 0.05]
    return text + (f", with no choice found in {listed(silent)}" if silent else "")


def _contrasts(answers: pd.DataFrame) -> Iterator[dict[str, Any]]:
    for (dataset, method, seed), rows in answers.groupby(["dataset", "method", "seed"], sort=False):
        for (versus, earlier), (subject, later) in combinations(rows.groupby(_SUBJECT, sort=False), 2):
            names = zip([*_SUBJECT, "versus", "versus_format"], [*subject, *versus], strict=True)
            yield {**dict(names), "dataset": dataset, "method": method, "seed": seed, **contrast(later, earlier)}


def _agreement(answers: pd.DataFrame, accuracy: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """`same_option` is the share of questions, in their first order, on which a model picks alike under both rules."""
    first = answers[(answers["order"] == 0) & (answers["sample"] == 0)]
    for (dataset, seed), rows in accuracy.groupby(["dataset", "seed"], sort=False):
        picks = where(first, dataset=dataset, seed=seed)
        for method, other in combinations(rows["method"].unique(), 2):
            ranks = where(rows, method=method).merge(where(rows, method=other), on=_SUBJECT)
            if ranks.empty:
                continue
            both = where(picks, method=method).merge(where(picks, method=other), on=[*_SUBJECT, "item"])
            one, two = ranks["rank_x"].to_numpy(), ranks["rank_y"].to_numpy()
            yield {
                **{"dataset": dataset, "seed": seed, "method": method, "other_method": other, "models": len(ranks)},
                "kendall_tau": stats.kendalltau(one, two).statistic if len(ranks) > 1 else np.nan,
                "reversed_pairs": int(((one[:, None] - one) * (two[:, None] - two) < 0).sum() // 2),
                "same_option": (both["option_x"] == both["option_y"]).fillna(False).mean(),
            }
