"""The checks of the studies of answers."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import Tables, rows_of, short_names, where
from pragmaprobe.evaluation.ranking_design import GOLD
from pragmaprobe.evaluation.theories import CONTROLS, THEORIES
from pragmaprobe.findings.checks.outcomes import Check, between_models, holds, shown, tested
from pragmaprobe.findings.cut_off import OFTEN
from pragmaprobe.findings.prompting import MANY_UNPARSED
from pragmaprobe.sentences import listed


def evaluate_checks(tables: Tables) -> Iterator[Check]:
    yield _above(tables, "chance", "chance")
    yield _above(tables, "longest_option", "that of always choosing the longest option")
    if len(tests := between_models(rows_of(tables, "contrasts"), "versus")):
        yield tested("The models differ in accuracy.", tests, "comparisons", None)
    if (
        len(rules := rows_of(tables, "rule_agreement"))
        and len(rules := rules[rules["models"] > 1])
        and tables["accuracy"]["model"].nunique() > 1
    ):
        yield holds("The scoring rules put the models in one order.", rules["reversed_pairs"] == 0, "pairs of rules")
    if len(written := where(tables["accuracy"], method="generate")):
        yield _parsed(written)


def prompting_checks(tables: Tables) -> Iterator[Check]:
    yield _above(tables, "chance", "chance")
    tests = rows_of(tables, "contrasts")
    tests = tests[tests["method"].isin(THEORIES)] if len(tests) else tests
    controls = [each for each in CONTROLS if len(tests) and each in set(tests["versus"])]
    named = f" ({listed(controls)})" if controls else ""
    for claim, rivals, advice in (
        ("A theory beats the plain prompt.", ["simple"], "Add --method simple and --method grice."),
        ("A theory beats merely thinking step by step.", ["cot"], "Add --method cot and --method grice."),
        (
            f"A theory beats prompts that should not help{named}.",
            CONTROLS,
            "Add a control, such as --method xbar_long.",
        ),
    ):
        own = tests[tests["versus"].isin(rivals)] if len(tests) else tests
        yield tested(claim, own, "comparisons") if len(own) else Check(claim, "not run", advice)
    yield _parsed(tables["accuracy"])


def audit_checks(tables: Tables) -> Iterator[Check]:
    if "audit" not in tables:
        return
    names = short_names(tables["audit"]["judge"])
    has_seeds = tables["audit"]["judge"].duplicated().any()
    for row in tables["audit"].itertuples():
        claim = f"The judge {names[row.judge]} clearly prefers a right answer to a wrong one."
        claim += f" (Seed {row.seed}.)" if has_seeds else ""
        wins = (
            f"It put the right one first in {row.wins:.0%} of {row.questions} questions" if pd.notna(row.wins) else ""
        )
        gap = f", and the mean gap in its scores is {row.gap:+z.2f}." if pd.notna(row.gap) else "."
        yield Check(claim, row.outcome, wins and wins + gap)


def judged_checks(tables: Tables) -> Iterator[Check]:
    yield from audit_checks(tables)
    tests = between_models(rows_of(tables, "judged_contrasts"), "versus")
    if len(tests) and len(tests := tests[tests["judge_passes"]]):
        yield tested("The models differ, for a judge that passed.", tests, "comparisons", None)
    if "sampling" not in tables:
        return
    # A file of answers need not say which were cut off.
    answers = tables["free_answers"]
    cut = answers[answers["model"].isin(tables["sampling"]["model"])].groupby("model")["cut_off"].mean()
    claim = f"Under {OFTEN:.0%} of a model's answers were cut off at the limit of tokens."
    yield holds(claim, ~(cut >= OFTEN), "models", "Raise --max-new-tokens.")


def human_checks(tables: Tables) -> Iterator[Check]:
    raters = tables["raters"]
    yield holds("The raters have returned all their rankings.", raters["ranked"] == raters["questions"], "raters")
    if "points" not in tables:
        return
    claim = "The raters agree with each other more than by chance."
    if len(agreement := rows_of(tables, "agreement")):
        yield shown(claim, agreement["spearman_low"] > 0, "sets")
    else:
        yield Check(claim, "not run", "No question has two raters.")
    tests = tables["differences"]
    if len(tests := tests[(tests[["system", "versus"]] != GOLD).all(axis=1)]):
        yield tested("People prefer some models' answers to others'.", tests, "comparisons", None)


def _above(tables: Tables, level: str, name: str) -> Check:
    rows = tables["accuracy"].merge(tables["levels"][["dataset", level]])
    return shown(
        f"Accuracy is above {name}.",
        rows["low"] > rows[level],
        "scores, each by its own interval",
        rows["high"] < rows[level],
    )


def _parsed(accuracy: pd.DataFrame) -> Check:
    claim = f"Over {1 - MANY_UNPARSED:.0%} of the replies name an option."
    advice = "The others count as wrong, so a difference may be one of keeping to the format."
    return holds(claim, accuracy["unparsed"] < MANY_UNPARSED, "conditions", advice)
