"""The audit's tables, and what they say about a judge."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import short_names
from pragmaprobe.evaluation.audit import MOST, audit_summary, condition_scores
from pragmaprobe.experiments.result import Tables

_OUTCOMES = {
    "failed": "The scores of the judge {name} mean nothing, as it failed its audit: {found}.",
    "inconclusive": "The audit of the judge {name} is inconclusive, so its scores cannot be relied on yet: {found}.",
    "passed": "The judge {name} passed its audit: {found}.",
}


def measure_of(judge: str, record: Mapping[str, Any]) -> str:
    return "entailment" if record["judging"][judge]["mode"] == "entailment" else "rs"


def audit_tables(verdicts: pd.DataFrame, record: Mapping[str, Any]) -> Tables:
    summaries, conditions = [], []
    for (judge, seed), rows in verdicts.groupby(["judge", "seed"], sort=False):
        key = {"judge": judge, "seed": seed, "measure": measure_of(judge, record)}
        summaries.append(key | audit_summary(rows))
        conditions += [key | row for row in condition_scores(rows)]
    levels = pd.DataFrame(conditions)
    levels.loc[levels["measure"] == "entailment", "relative_high"] = levels["relative_high"].clip(upper=1)
    return {"audit": pd.DataFrame(summaries), "audit_conditions": levels}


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
