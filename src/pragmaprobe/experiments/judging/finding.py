"""Say what the judges found, and first whether they can be believed."""

import pandas as pd

from pragmaprobe.data.tidy import short_names
from pragmaprobe.experiments.behaviour.refusals import refusal_sentences
from pragmaprobe.experiments.judging.audits import audit_sentences
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.sentences import listed
from pragmaprobe.reports.judged_exhibits import MEASURES, shown_rows
from pragmaprobe.reports.views import interval

MOST_TO_SPELL_OUT = 6


def judged_finding(tables: Tables) -> str:
    sentences = audit_sentences(tables["audit"])
    names = short_names(tables["audit"]["judge"])
    for measure in (name for name in MEASURES if name in tables):
        for (judge, dataset), rows in shown_rows(tables, measure).groupby(["judge", "dataset"], sort=False):
            where = f"On {dataset}" + f", by {names[judge]}" * (len(names) > 1)
            if rows["items"].iloc[0] == 0:
                sentences.append(f"{where}, no question was scored for all models.")
                continue
            what = "LNRS" if measure == "lnrs" else "the chance that an answer entails the gold, which is not LNRS,"
            sentences.append(f"{where}, {what} is {_levels(rows, measure)}.")
            if left_out := rows["left_out"].iloc[0]:
                sentences.append(f"Questions left out, as not scored for all models: {left_out}.")
    return " ".join([*sentences, *refusal_sentences(tables)])


def _levels(rows: pd.DataFrame, measure: str) -> str:
    def level(row: pd.Series) -> str:
        before_length = f" (RS {row['rs']:.2f})" if measure == "lnrs" else ""
        return f"{interval(row[[measure, 'low', 'high']], '.2f')}{before_length} for {row['series']}"

    if len(rows) <= MOST_TO_SPELL_OUT:
        return listed([level(row) for _, row in rows.iterrows()])
    return f"from {level(rows.loc[rows[measure].idxmin()])} to {level(rows.loc[rows[measure].idxmax()])}"
