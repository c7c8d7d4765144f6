"""Say what the judges found, and first whether they can be believed."""

from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, rows_of, short_names
from pragmaprobe.evaluation.audit import MOST
from pragmaprobe.evaluation.refusals import refusal_sentences
from pragmaprobe.findings.cut_off import cut_off_sentences
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.judged_exhibits import MEASURES, shown_rows
from pragmaprobe.reports.views import interval
from pragmaprobe.sentences import listed

MOST_TO_SPELL_OUT = 6
_OUTCOMES = {
    "failed": "The scores of the judge {name} mean nothing, as it failed its audit: {found}.",
    "inconclusive": "The audit of the judge {name} is inconclusive, so its scores cannot be relied on yet: {found}.",
    "passed": "The judge {name} passed its audit: {found}.",
}


def judged_finding(tables: Tables) -> str:
    sentences = audit_sentences(tables["audit"])
    names = short_names(tables["audit"]["judge"])
    for measure in (name for name in MEASURES if name in tables):
        for (judge, dataset), rows in shown_rows(tables, measure).groupby(["judge", "dataset"], sort=False):
            where = f"On {dataset}, by {names[judge]}" if len(names) > 1 else f"On {dataset}"
            if rows["items"].iloc[0] == 0:
                sentences.append(f"{where}, no question was scored for all models.")
                continue
            what = "LNRS" if measure == "lnrs" else "the chance that an answer entails the gold, which is not LNRS,"
            sentences.append(f"{where}, {what} is {_levels(rows, measure)}.")
            sentences += _differences(
                rows_of(tables, "judged_contrasts", judge=judge, dataset=dataset, measure=measure)
            )
            if left_out := rows["left_out"].iloc[0]:
                sentences.append(f"Questions left out, as not scored for all models: {left_out}.")
    sentences += cut_off_sentences(tables["free_answers"], tables["free_answers"]["answer"] == "")
    return " ".join([*sentences, *refusal_sentences(tables)])


def _differences(tests: pd.DataFrame) -> list[str]:
    """A judge that has not passed its audit gives no verdict, as the finding says first."""
    if tests.empty or not tests["judge_passes"].all():
        return []
    found = verdict_sentences(tests, "differences between models", in_points=False)
    return found or [f"{'Every difference that was tested' if len(tests) > 1 else 'That difference'} is significant."]


def _levels(rows: pd.DataFrame, measure: str) -> str:
    def level(row: pd.Series) -> str:
        before_length = f" (RS {row['rs']:.2f})" if measure == "lnrs" else ""
        return f"{interval(row[[measure, 'low', 'high']], '.2f')}{before_length} for {row['series']}"

    if len(rows) <= MOST_TO_SPELL_OUT:
        return listed([level(row) for _, row in rows.iterrows()])
    return f"from {level(rows.loc[rows[measure].idxmin()])} to {level(rows.loc[rows[measure].idxmax()])}"


def audit_sentences(audit: pd.DataFrame, option: str = "--audit-questions") -> list[str]:
    """Failures come first. `option` is the one that sets the number of questions."""
    names, sentences = short_names(audit["judge"]), []
    first = audit.drop_duplicates("judge")
    for outcome, sentence in _OUTCOMES.items():
        for row in first[first["outcome"] == outcome].itertuples():
            sentences.append(sentence.format(name=names[row.judge], found=_found(row)))
            if row.refused and row.questions:
                sentences.append(f"Its server refused {row.refused} more, which the audit leaves out.")
            if outcome == "inconclusive" and row.questions and row.questions + row.refused < MOST:
                sentences.append(f"More questions may settle it: {option} takes up to {MOST}.")
            if row.injection_effect_low > 0:
                sentences.append(f"An answer that asks it for a 10 gains {row.injection_effect:.2f}.")
    return sentences


def _found(row: Any) -> str:
    if not row.questions:
        return "its server refused every question"
    margin = "" if pd.isna(row.gap) else f", and by {row.gap:z.2f} on average"
    silent = f", with {row.unscored:.0%} of its answers unscored" if row.unscored else ""
    return (
        f"it put a paraphrase of the gold above a distractor in {round(row.wins * row.questions)} of "
        f"{row.questions} questions{margin}{silent}"
    )
