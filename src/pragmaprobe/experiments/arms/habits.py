"""Say whether the arms' answers follow the context, or a habit that can pass for a gain."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import Tables, arm_names, rows_of
from pragmaprobe.experiments.sentences import listed
from pragmaprobe.reports.views import labelled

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


def habits(answers: pd.DataFrame, arms: pd.DataFrame) -> Iterator[str]:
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
            place = dataset + f" ({model}, {prompt_format})" * several
            yield (
                f"On {place}, {listed(list(dict.fromkeys(stuck)))} gave one "
                f"answer to at least {SAME:.0%} of the questions{' in some seed' * (own['seed'].nunique() > 1)}: a "
                "change in accuracy there may be no more than a change of favourite answer."
            )
