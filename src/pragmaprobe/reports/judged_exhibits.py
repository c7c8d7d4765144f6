"""A judge's scores and reasons, for `lnrs` and for the arms of a sweep."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.tidy import Tables, arm_names, ci_columns, short_names
from pragmaprobe.reports.page import Browser, Exhibit
from pragmaprobe.reports.views import VERDICTS, intervals, labelled, lowest_seed, verdict_columns

MEASURES = {"lnrs": "LNRS", "entailment": "Entailment"}
MOST_BROWSED = 3000


def shown_rows(tables: Tables, name: str) -> pd.DataFrame:
    """A table's rows with a `series`: a model at its lowest seed, or each arm of a sweep."""
    answers = tables["free_answers"]
    if "layers" not in answers:
        return labelled(lowest_seed({name: tables[name]})[name], answers)
    rows = labelled(tables[name], answers)
    models, seeds = len(answers[["model", "prompt_format"]].drop_duplicates()) > 1, answers["seed"].nunique() > 1
    arms = arm_names(rows, answers, "objective" if set(answers["layers"]) <= {"base", "all"} else "layers")
    labels = [
        (f"{row.series}, " if models else "") + arm + (f", seed {row.seed}" if seeds and arm != "base" else "")
        for row, arm in zip(rows.itertuples(), arms, strict=True)
    ]
    return rows.assign(series=labels)


def score_tables(tables: Tables, record: Mapping[str, Any]) -> Iterator[Exhibit]:
    counted = f"Lengths are means, counted by {record['length_tokenizer']}."
    common = "All scores are on the questions that were scored for every model."
    if "lnrs" in tables:
        rows = shown_rows(tables, "lnrs")
        scores = {
            "LNRS": intervals(rows, ("lnrs", "low", "high"), ".3f"),
            "RS": intervals(rows, ci_columns("rs"), ".3f"),
            "Length factor": intervals(rows, ["length_factor"], ".3f"),
            "First place (points)": intervals(rows, ["order_effect"], "+.2f"),
        }
        caption = (
            "RS is the answers' summed score over the gold's. LNRS is RS times the length factor, and is 0.5 at parity "
            f"in both. The factor's tau is {record['tau']:g}; the paper gives none. {common} {counted}"
        )
        yield Exhibit(caption, _table(rows, scores | _counts(rows)))
        taus = shown_rows(tables, "lnrs_by_tau").groupby("tau")
        by_tau = {f"tau {tau:g}": intervals(own, ["lnrs"], ".3f") for tau, own in taus}
        yield Exhibit(
            "LNRS at other values of tau. A ranking that changes with tau rests on length.", _table(rows, by_tau)
        )
    if "entailment" in tables:
        rows = shown_rows(tables, "entailment")
        scores = {"Entailment": intervals(rows, ("entailment", "low", "high"), ".3f")}
        caption = (
            "The mean probability that an answer entails the gold. It is not LNRS: the classifier sees no scenario, "
            f"and nothing corrects for length, so an answer that lists several readings can gain. {common} {counted}"
        )
        yield Exhibit(caption, _table(rows, scores | _counts(rows)))
    if "judged_contrasts" in tables and len(rows := shown_rows(tables, "judged_contrasts")):
        versus = labelled(
            rows.assign(model=rows["versus"], prompt_format=rows["versus_format"]), tables["free_answers"]
        )
        columns = {
            "Against": ["base"] * len(rows) if "layers" in rows else versus["series"].tolist(),
            "Measure": rows["measure"].map(MEASURES | {"rs": "RS"}).tolist(),
            "Difference": intervals(rows, ("difference", "low", "high"), "+.3f"),
        }
        yield Exhibit(
            f"Paired differences. The verdicts are corrected for their number, and the intervals are not. {VERDICTS}",
            _table(rows, columns | verdict_columns(rows, in_points=False)),
        )


def caveats(tables: Tables, record: Mapping[str, Any]) -> list[str]:
    answers, faults = tables["free_answers"], tables["verdicts"].query("fault != ''").groupby(["judge", "fault"]).size()
    brief = answers.groupby("dataset", sort=False)["gold_length"].mean() < 3
    return [
        *(f"Verdicts of {judge} that gave no score ({fault}): {count}." for (judge, fault), count in faults.items()),
        *(
            f"The gold answers of {dataset} are a word or two, so the length factor penalises any explanation there."
            for dataset in (brief.index[brief] if "lnrs" in tables else ())
        ),
        *(
            f"{name} judges its own answers, and may favour them."
            for name in record["judges"]
            if name in record["models"]
        ),
        "Intervals are 95% intervals over questions, clustered by group. They do not cover the judge's own errors.",
    ]


def browser(tables: Tables) -> list[Exhibit]:
    if "answer" not in tables["free_answers"]:
        return []
    answers = shown_rows(tables, "free_answers")
    answers = answers.assign(place=answers.groupby(["dataset", "item"], sort=False).ngroup())
    turn = answers.groupby("dataset")["place"].rank(method="dense")
    last = turn.sort_values().iloc[MOST_BROWSED] if len(turn) > MOST_BROWSED else turn.max() + 1
    shown = answers[turn < max(last, 2)].sort_values("place", kind="stable")
    key = [name for name in (*ARM, "seed", "dataset", "sample", "item") if name in shown]
    judged = dict(iter(shown.assign(row=range(len(shown))).merge(tables["verdicts"], on=key).groupby("row")))
    judges, sampled = short_names(tables["verdicts"]["judge"]), answers["sample"].max() > 0
    questions: dict[int, dict[str, Any]] = {}
    for number, row in enumerate(shown.itertuples()):
        entry = {"name": f"{row.dataset}, {row.item}", "question": row.question, "gold": row.gold, "answers": []}
        verdicts = judged[number].groupby("judge", sort=False) if number in judged else ()
        questions.setdefault(row.place, entry)["answers"].append(
            {
                "by": row.series
                + (f", sample {row.sample}" if sampled else "")
                + (" (cut off)" if row.cut_off else ""),
                "text": row.answer,
                "verdicts": [line for judge, own in verdicts for line in _verdict_lines(judges[judge], own)],
            }
        )
    caption = "Each question, with the answers and what the judge said."
    if len(shown) < len(answers):
        caption += f" The page holds {len(shown)} of the {len(answers)} answers, and free_answers.csv all of them."
    return [Exhibit(caption, Browser(list(questions.values())))]


def _verdict_lines(judge: str, verdicts: pd.DataFrame) -> Iterator[tuple[str, str]]:
    for row in verdicts.itertuples():
        if len(verdicts) == 1:
            yield f"{judge}: " + (f"unscored, {row.fault}" if row.fault else f"entailment {row.score:.2f}"), ""
        else:
            scores = f"unscored, {row.fault}" if row.fault else f"{row.score:.3g}, and the gold {row.gold_score:.3g}"
            yield f"{judge}, with the answer as {'AB'[row.order]}: {scores}", row.reason


def _counts(rows: pd.DataFrame) -> dict[str, list[Any]]:
    lengths = zip(intervals(rows, ["length"], ".0f"), intervals(rows, ["gold_length"], ".0f"), strict=True)
    return {
        "Length (gold's)": [f"{own} ({gold})" for own, gold in lengths],
        "Questions": rows["items"].tolist(),
        "Unscored": rows["unscored"].tolist(),
        "Cut off": [f"{row.cut_off} of {row.answers}" for row in rows.itertuples()],
    }


def _table(rows: pd.DataFrame, columns: Mapping[str, list[Any]]) -> pd.DataFrame:
    """The set and the judge get columns only where they vary."""
    keys = {"Set": rows["dataset"], "Judge": rows["judge"].map(short_names(rows["judge"]))}
    varying = {heading: values.tolist() for heading, values in keys.items() if values.nunique() > 1}
    return pd.DataFrame({**varying, "Tuning" if "layers" in rows else "Model": rows["series"].tolist(), **columns})
