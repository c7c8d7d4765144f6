"""What a sweep's finding adds: the judges, the use of the context, and what can pass for a gain."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, arm_names, rows_of, where
from pragmaprobe.evaluation.ties import tie_sentences
from pragmaprobe.findings.context import gain_sentences, pair_sentence
from pragmaprobe.findings.judged import judged_finding
from pragmaprobe.findings.training import ended_in_warmup, rising_loss, too_long
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import labelled
from pragmaprobe.sentences import listed, paragraphs

SAME, RIGHT = 0.9, 0.8
FEWEST_QUESTIONS = 20


def context_sentences(tables: Tables, varied: str) -> Iterator[str]:
    def by_place(table: pd.DataFrame) -> Iterator[tuple[pd.DataFrame, str]]:
        table = labelled(table)
        for (model, dataset), own in table.groupby(["series", "dataset"], sort=False):
            place = f"{dataset} ({model})" if table["series"].nunique() > 1 else str(dataset)
            yield own.assign(series=arm_names(own, tables["arms"], varied)), place

    for own, place in by_place(where(tables["contrasts"], versus="base")):
        yield from gain_sentences(own, place)
    if len(pairs := rows_of(tables, "pair_tests")):
        yield from (pair_sentence(own, place) for own, place in by_place(pairs))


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


def in_full(finding: str, tables: Tables, record: Mapping[str, Any], varied: str) -> str:
    """Add what the judges found. What undoes a result goes before it."""
    arms, answers = tables["arms"], tables["answers"]
    tests = where(tables["contrasts"], versus="base", metric="accuracy")
    doubts = [rising_loss(tables["training"])]
    if short := ended_in_warmup(arms):
        doubts.insert(0, f"Training ended inside its warm-up in {short} of {len(arms)} arms.")
    results = [[finding]]
    if "verdicts" in tables:
        results.insert(1 if tables["audit"]["passes"].all() else 0, [judged_finding(tables)])
    caveats = [*answer_bias(answers, arms), *tie_sentences(answers)]
    if twice := record.get("tuned_twice"):
        caveats.append(f"Tuned again with other losses, so that their rows mix two models: {'; '.join(twice)}.")
    return paragraphs(
        doubts,
        *results,
        [*verdict_sentences(tests, "tests of accuracy against the base"), *context_sentences(tables, varied)],
        [*caveats, too_long(arms)],
    )
