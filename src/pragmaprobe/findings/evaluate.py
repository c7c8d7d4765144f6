"""Say how each model scores, and how much that owes to the rule."""

import pandas as pd

from pragmaprobe.data.tidy import Tables, rows_of, where
from pragmaprobe.evaluation.refusals import refusal_sentences
from pragmaprobe.evaluation.ties import counted, tie_sentences
from pragmaprobe.findings.cut_off import cut_off_sentences
from pragmaprobe.findings.people import contrast_sentences, correlation_clause
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import interval, labelled, lowest_seed
from pragmaprobe.sentences import listed


def evaluate_finding(all_tables: Tables) -> str:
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
            sentences.append(f"Significant differences between models: {tests['reliable'].sum()} of {len(tests)}.")
            sentences += verdict_sentences(tests, "tests")
        sentences += _people(rows_of(tables, "correlations", dataset=dataset), tables["accuracy"])
        sentences += contrast_sentences(rows_of(tables, "correlation_contrasts", dataset=dataset))
    lost = [
        f"In {count} of the {scored} scored answers of {model}, the question holds characters that its tokenizer lacks."
        for model, count, scored in counted(all_tables["answers"], "unknown")
    ]
    answers = all_tables["answers"]
    sentences += cut_off_sentences(answers, answers["choice"].isna())
    return " ".join([*sentences, *refusal_sentences(all_tables), *tie_sentences(answers), *lost])


def _people(rows: pd.DataFrame, everyone: pd.DataFrame) -> list[str]:
    """By the first rule that was asked for, which by default shows the options as people saw them."""
    if rows.empty:
        return []
    first = labelled(where(rows, method=rows["method"].iloc[0]), everyone)
    clauses = [f"{correlation_clause(row)} in {row['series']}" for _, row in first.iterrows()]
    return [
        f"Item by item, the correlation of the gold's probability by {first['method'].iloc[0]} with the share of "
        f"people who chose it is {listed(clauses)}; people's own noise allows {first['ceiling'].iloc[0]:.2f}."
    ]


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
