"""Say what the corrected tests show about the theories."""

import pandas as pd

from pragmaprobe.data.tidy import Tables, rows_of, where
from pragmaprobe.evaluation.refusals import refusal_sentences
from pragmaprobe.evaluation.theories import CONTROLS, INVENTED_SHORT, THEORIES
from pragmaprobe.findings.cut_off import cut_off_sentences
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import labelled, lowest_seed
from pragmaprobe.sentences import listed

MANY_UNPARSED = 0.1 - 1e-9
"""A tenth, also where that is 1 - 0.9, which falls just short."""


def prompting_finding(all_tables: Tables) -> str:
    tables, sentences = lowest_seed(all_tables), []
    for (dataset, series), rows in labelled(tables["accuracy"]).groupby(["dataset", "series"], sort=False):
        setting = rows.iloc[0][["model", "prompt_format", "dataset"]].to_dict()
        chance = where(tables["levels"], dataset=dataset)["chance"].iloc[0]
        main = rows[rows["method"].isin(["simple", "cot", *THEORIES])]
        scores = [f"{row.accuracy:.0%} with {row.method}" for row in (main if len(main) else rows).itertuples()]
        sentences.append(f"On {dataset}, where chance is {chance:.0%}, {series} scores {listed(scores)}.")
        if len(tests := rows_of(tables, "contrasts", **setting)):
            sentences += _against_baselines(where(tests, family="baselines"))
            sentences += verdict_sentences(where(tests, family="baselines"), "tests against the baselines")
            sentences += _against_controls(tests)
        if (most := rows["unparsed"].max()) >= MANY_UNPARSED:
            sentences.append(
                f"Up to {most:.0%} of a method's replies name no option and count as wrong, so a difference may be one "
                "of keeping to the format."
            )
    sentences += cut_off_sentences(all_tables["answers"], all_tables["answers"]["choice"].isna())
    return " ".join([*sentences, *refusal_sentences(all_tables)])


def _against_baselines(tests: pd.DataFrame) -> list[str]:
    sentences: list[str] = []
    for versus, rows in tests.groupby("versus", sort=False):
        reliable = rows[rows["reliable"]]
        moves = [
            f"significantly {verb} with {_changes(moved)}"
            for verb, sign in (("higher", 1), ("lower", -1))
            if len(moved := reliable[sign * reliable["difference"] > 0])
        ]
        found = f"Against {versus}, accuracy in points is {', and '.join(moves)}."
        none = f"No {'further method' if sentences else 'method'} significantly differs from {versus}."
        sentences.append(found if moves else none)
    return sentences


def _changes(tests: pd.DataFrame) -> str:
    return listed([f"{row.method} ({100 * row.difference:+.1f})" for row in tests.itertuples()])


def _against_controls(tests: pd.DataFrame) -> list[str]:
    """Only a theory that beats a baseline has anything for a control to explain."""
    wins = tests[tests["reliable"] & (tests["difference"] > 0)]
    sentences = []
    for method in where(wins, family="baselines")["method"].unique():
        if len(rivals := tests[(tests["method"] == method) & tests["versus"].isin([*CONTROLS, *INVENTED_SHORT])]):
            unbeaten = rivals.loc[~rivals.index.isin(wins.index), "versus"].tolist()
            controls = "controls" if len(unbeaten) > 1 else "control"
            sentences.append(
                f"{method} does not significantly beat the {controls} {listed(unbeaten)}."
                if unbeaten
                else f"{method} also significantly beats {listed(rivals['versus'].tolist())}."
            )
    return sentences
