"""From stored answers and verdicts to RS, LNRS and their intervals."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import astuple
from typing import Any

import pandas as pd

from pragmaprobe.analysis.intervals import UNDEFINED, Estimate, mean_interval
from pragmaprobe.analysis.lnrs import Ratio, length_factor, relative_score
from pragmaprobe.analysis.verdicts import significant_by_interval
from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.tidy import Tables, arm_order, ci_columns, where
from pragmaprobe.evaluation.audit import audit_summary, condition_scores
from pragmaprobe.evaluation.free_answers import FREE_ANSWERS
from pragmaprobe.evaluation.judges import both_orders
from pragmaprobe.progress import say

OTHER_TAUS = (10.0, 30.0, 100.0, 300.0, 1000.0)

Row = dict[str, Any]


Length = Callable[[str], int]


def with_scores(tables: Tables, length: Length, record: Mapping[str, Any]) -> Tables:
    """Add lengths, audits and scores. An entailment model's have a table of their own, and are never called LNRS."""
    answers = tables[FREE_ANSWERS] = _in_order(tables[FREE_ANSWERS])
    answers["length"], answers["gold_length"] = (answers[column].map(length) for column in ("answer", "gold"))
    if "verdicts" in tables:
        tables["verdicts"] = _in_order(tables["verdicts"])
        tables |= audit_tables(tables["audit_verdicts"], record)
        rows = defaultdict(list)
        for name, row in _score_rows(answers, tables["verdicts"], tables["audit"], record):
            rows[name].append(row)
        tables |= {name: _in_order(pd.DataFrame(own)) for name, own in rows.items()}
    if "judged_contrasts" in tables:
        tables["judged_contrasts"] = significant_by_interval(
            tables["judged_contrasts"], ["judge", "dataset", "measure"]
        )
    return tables


def _in_order(table: pd.DataFrame) -> pd.DataFrame:
    """An untuned base has no seed, and comes before its arms."""
    table = table.astype({"seed": "Int64"})
    if "layers" not in table:
        return table
    places = pd.Series(list(map(arm_order, table[ARM].to_dict("records"))))
    return table.iloc[places.argsort(kind="stable")].reset_index(drop=True)


def _score_rows(
    answers: pd.DataFrame, verdicts: pd.DataFrame, audit: pd.DataFrame, record: Mapping[str, Any]
) -> Iterator[tuple[str, Row]]:
    subject = [name for name in (*ARM, "seed") if name in answers]
    job = [*subject, "dataset", "sample"]
    for (judge, dataset), given in verdicts.groupby(["judge", "dataset"], sort=False):
        scores = where(answers, dataset=dataset).merge(both_orders(given, [*job, "item"]), on=[*job, "item"])
        if missing := len(where(answers, dataset=dataset)) - len(scores):
            say(f"{judge} has not seen {missing} answers to {dataset}. Name it in --judge to score them.")
        subjects = [
            (dict(zip(subject, values, strict=True)), rows)
            for values, rows in scores.groupby(subject, sort=False, dropna=False)
        ]
        common = sorted(set.intersection(*(set(rows.dropna(subset="score")["item"]) for _, rows in subjects)))
        means = [_item_means(rows, common) for _, rows in subjects]
        shared = {"dataset": dataset, "judge": judge}
        outcome, entailment = where(audit, judge=judge)["outcome"].iloc[0], measure_of(judge, record) == "entailment"
        for (key, rows), items in zip(subjects, means, strict=True):
            counts = {
                "unscored": int(rows["score"].isna().sum()),
                "answers": len(rows),
                "items": len(common),
                "left_out": scores["item"].nunique() - len(common),
                "cut_off": int(rows["cut_off"].sum()),
                "judge_passes": outcome == "passed",
                "judge_audit": outcome,
            }
            lengths = items[["length", "gold_length"]].mean().to_dict()
            if entailment:
                yield "entailment", key | shared | _entailment(items) | counts | lengths
            else:
                yield "lnrs", key | shared | _lnrs(items, record["tau"]) | counts | lengths
                for tau in sorted({*OTHER_TAUS, record["tau"]}):
                    level = _lnrs(items, tau)
                    yield "lnrs_by_tau", key | shared | {name: level[name] for name in ("tau", "lnrs", "low", "high")}
            first = _reference(key, [other for other, _ in subjects])
            if common and subjects[first][0] is not key:
                versus = {"versus": subjects[first][0]["model"], "versus_format": subjects[first][0]["prompt_format"]}
                tested = {"groups": items["cluster"].nunique(), "judge_passes": outcome == "passed"}
                for name, change in _differences(items, means[first], entailment, record["tau"]):
                    ends_of = {"difference": change.value, "low": change.low, "high": change.high}
                    yield "judged_contrasts", key | shared | versus | {"measure": name} | ends_of | tested


def _reference(key: Row, keys: list[Row]) -> int:
    """An arm is set against its base, and a model against the first model with its seed."""
    same = ("model", "prompt_format") if "layers" in key else ("seed",)
    return next(index for index, other in enumerate(keys) if all(other[name] == key[name] for name in same))


def _item_means(rows: pd.DataFrame, items: list[str]) -> pd.DataFrame:
    """Each item counts once, however many samples it has."""
    scored = rows[rows["score"].notna() & rows["item"].isin(items)]
    numbers = ["score", "gold_score", "length", "gold_length", "order_effect"]
    return scored.groupby(["item", "cluster"])[numbers].mean().reset_index()


def _ratios(items: pd.DataFrame, tau: float) -> dict[str, Ratio]:
    rs = relative_score(items["score"].to_numpy(), items["gold_score"].to_numpy())
    factor = length_factor(items["length"].to_numpy(), items["gold_length"].to_numpy(), tau)
    return {"rs": rs, "lnrs": rs * factor, "length_factor": factor}


def _lnrs(items: pd.DataFrame, tau: float) -> Row:
    """`low` and `high` are those of LNRS."""
    rs = lnrs = factor = UNDEFINED
    if len(items):
        rs, lnrs, factor = (ratio.interval(items["cluster"].to_numpy()) for ratio in _ratios(items, tau).values())
    return {
        **dict(zip(ci_columns("rs"), astuple(rs), strict=True)),
        **{"lnrs": lnrs.value, "low": lnrs.low, "high": lnrs.high, "length_factor": factor.value, "tau": tau},
        **items[["score", "gold_score", "order_effect"]].mean().to_dict(),
    }


def _entailment(items: pd.DataFrame) -> Row:
    scores, clusters = items["score"].to_numpy(), items["cluster"].to_numpy()
    level = mean_interval(scores, clusters, bounds=(0, 1)) if len(items) else UNDEFINED
    return {"entailment": level.value, "low": level.low, "high": level.high}


def _differences(items: pd.DataFrame, first: pd.DataFrame, entailment: bool, tau: float) -> list[tuple[str, Estimate]]:
    ours, theirs, clusters = _ratios(items, tau), _ratios(first, tau), items["cluster"].to_numpy()
    names = {"entailment": "rs"} if entailment else {"rs": "rs", "lnrs": "lnrs"}
    return [(name, ours[ratio].minus(theirs[ratio], clusters)) for name, ratio in names.items()]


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
