"""What a sweep's finding adds: the judges, the use of the context, and what can pass for a gain."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, arm_names, rows_of
from pragmaprobe.evaluation.ties import tie_sentences
from pragmaprobe.findings.judged import judged_finding
from pragmaprobe.findings.training import rising_loss, too_long
from pragmaprobe.reports.views import labelled
from pragmaprobe.sentences import listed

SAME, RIGHT = 0.9, 0.8
FEWEST_QUESTIONS = 20


def context_sentences(tables: Tables) -> Iterator[str]:
    tests = rows_of(tables, "pair_tests")
    if tests.empty:
        return
    tests = labelled(tests).assign(arm=arm_names(tests, tables["arms"], "objective"))
    for (series, dataset), own in tests.groupby(["series", "dataset"], sort=False):
        place = f"{dataset} ({series})" if tests["series"].nunique() > 1 else dataset
        users = own[own["reliable"] & (own["both_right"] > own["both_wrong"])]
        counts = [f"{row.arm} ({row.both_right:.3g} against {row.both_wrong:.3g})" for row in users.itertuples()]
        who = "no model is shown to use the context, as none gets"
        if counts:
            who = f"the answers follow the context in {listed(counts)}, with"
        yield f"On {place}, {who} reliably more pairs both right than both wrong."


def answer_bias(answers: pd.DataFrame, arms: pd.DataFrame) -> Iterator[str]:
    """An arm that is nearly always right is left out: a file may list every gold in one place."""
    named = answers.assign(arm=arm_names(answers, arms, "objective"))
    several = len(named[["model", "prompt_format"]].drop_duplicates()) > 1
    for (model, prompt_format, dataset), own in named.groupby(["model", "prompt_format", "dataset"], sort=False):
        stuck = [
            arm
            for (arm, _), rows in own.groupby(["arm", "seed"], sort=False)
            if len(rows) >= FEWEST_QUESTIONS
            and rows["choice"].value_counts().max() / len(rows) >= SAME
            and rows["correct"].mean() < RIGHT
        ]
        if stuck:
            place = f"{dataset} ({model}, {prompt_format})" if several else dataset
            when = " in some seed" if own["seed"].nunique() > 1 else ""
            yield (
                f"On {place}, {listed(list(dict.fromkeys(stuck)))} gave one "
                f"answer to at least {SAME:.0%} of the questions{when}: a "
                "change in accuracy there may be no more than a change of favourite answer."
            )


def in_full(finding: str, tables: Tables, record: Mapping[str, Any]) -> str:
    """Add what the judges found. What undoes a result goes before it."""
    if "verdicts" in tables:
        judged = judged_finding(tables)
        finding = f"{finding} {judged}" if tables["audit"]["passes"].all() else f"{judged} {finding}"
    answers = tables["answers"]
    finding = " ".join(
        [finding, *context_sentences(tables), *answer_bias(answers, tables["arms"]), *tie_sentences(answers)]
    )
    if twice := record.get("tuned_twice"):
        finding += f" Tuned again with other losses, so that their rows mix two models: {'; '.join(twice)}."
    arms = tables["arms"]
    finding = " ".join(filter(None, (rising_loss(tables["training"]), finding, too_long(arms))))
    if short := (arms["steps"] <= arms["warmup_steps"]).sum():
        finding = f"Training ended inside its warm-up in {short} of {len(arms)} arms. {finding}"
    return finding
