"""The headlines of the studies of answers."""

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, Tables, rows_of, where
from pragmaprobe.evaluation.theories import CONTROLS, THEORIES
from pragmaprobe.findings.headlines.phrases import brief, counted, effects, model_of, null_clause
from pragmaprobe.findings.prompting import MANY_UNPARSED
from pragmaprobe.reports.judged_exhibits import MEASURES
from pragmaprobe.reports.views import lowest_seed
from pragmaprobe.sentences import listed

_AUDITS = {
    "failed": "failed its audit, so its scores mean nothing",
    "inconclusive": "had an inconclusive audit, so its scores cannot be relied on yet",
    "passed": "passed its audit",
}


def evaluate_headline(tables: Tables) -> str:
    rows = lowest_seed(tables)["accuracy"]
    several = rows["dataset"].nunique() > 1
    rows = where(rows, dataset=rows["dataset"].iloc[0])
    levels = where(tables["levels"], dataset=rows["dataset"].iloc[0]).iloc[0]
    low, high = (f"{each:.0%}" for each in rows["accuracy"].agg(["min", "max"]))
    subject = f"{model_of(rows.iloc[0], rows)} scores" if rows["model"].nunique() == 1 else "the models score"
    by_rule = " by scoring rule" if len(rows) == rows["method"].nunique() else ""
    score = low if low == high else f"{low} to {high}{by_rule}"
    place = brief(levels["dataset"], "the questions") + (", the first set" if several else "")
    if (most := rows["unparsed"].max()) >= MANY_UNPARSED:
        return f"On {place}, {subject} {score}, but up to {most:.0%} of replies name no option, and count as wrong."
    return (
        f"On {place}, {subject} {score}; chance is {levels['chance']:.0%}, and always choosing the longest option "
        f"gives {levels['longest_option']:.0%}."
    )


def prompting_headline(every_seed: Tables) -> str:
    """A theory helps if it beats every baseline that was run, and helps as a theory if it beats the controls too."""
    tables = lowest_seed(every_seed)
    tests = rows_of(tables, "contrasts")
    if tests.empty or where(tests := tests[tests["method"].isin(THEORIES)], family="baselines").empty:
        return "No summarised theory was set against a baseline, so the run does not show whether a theory helps."
    most = tables["accuracy"]["unparsed"].max()
    caveat = f"; up to {most:.0%} of replies name no option" if most >= MANY_UNPARSED else ""
    tests = tests.assign(wins=(tests["verdict"] == EFFECT) & (tests["difference"] > 0))
    key, baselines = ["model", "prompt_format", "dataset", "method"], where(tests, family="baselines")
    cases = baselines.groupby(key, sort=False).agg(wins=("wins", "all"), difference=("difference", "min"))
    if not cases["wins"].any():
        doubt = "" if (baselines["verdict"] == EFFECT).any() else f"; {null_clause(baselines)}"
        best = f"{cases['difference'].idxmax()[-1]}, {100 * cases['difference'].max():+z.1f} points"
        return f"No theory in the prompt significantly beats the baselines (the best is {best}){doubt}{caveat}."
    top = cases[cases["wins"]].reset_index().sort_values("difference", kind="stable").iloc[-1]
    controls = where(tests[tests["versus"].isin(CONTROLS)], **top[key])
    check = "and beats the controls" if controls["wins"].all() else "but does not beat every control"
    return (
        f"The theory {top['method']} adds {100 * top['difference']:.1f} points to the best baseline in "
        f"{model_of(top, tests)}, {check if len(controls) else 'with no control run'}{caveat}."
    )


def audit_headline(tables: Tables) -> str:
    audit = tables["audit"].drop_duplicates("judge")
    if len(audit) == 1:
        return f"The judge {brief(audit['judge'].iloc[0], 'in this run')} {_AUDITS[audit['outcome'].iloc[0]]}."
    counts = audit["outcome"].value_counts()
    outcomes = [f"{counts.get('passed', 0) or 'none'} passed the audit"]
    others = {"failed": "failed", "inconclusive": "had no verdict"}
    outcomes += [f"{counts[outcome]} {words}" for outcome, words in others.items() if outcome in counts]
    return f"Of {len(audit)} judges, {listed(outcomes)}; passing is the least that a judge must do."


def judged_headline(tables: Tables) -> str:
    passed = tables["audit"].loc[tables["audit"]["passes"], "judge"]
    measure = next((each for each in MEASURES if each in tables and tables[each]["judge"].isin(passed).any()), None)
    if measure is None:
        return audit_headline(tables)
    rows = lowest_seed({measure: tables[measure]})[measure].dropna(subset=measure)
    if (rows := rows[rows["judge"].isin(passed)]).empty:
        return "The judge passed its audit, but scored no question for all the models."
    rows = where(rows, **rows.iloc[0][["judge", "dataset"]])
    top = rows.loc[rows[measure].idxmax()]
    tests = rows_of(tables, "judged_contrasts", judge=top["judge"], dataset=top["dataset"], measure=measure)
    name = "LNRS" if measure == "lnrs" else "entailment"
    score = f"the best {name} score" if len(rows) > 1 else f"an {name} score"
    model, place = brief(top["model"], "One model", rows["model"]), brief(top["dataset"], "the questions")
    return (
        f"{model} has {score} on {place} ({top[measure]:.2f}), by a judge that passed its audit on short "
        f"answers{_differences(tests)}."
    )


def _differences(tests: pd.DataFrame) -> str:
    if len(tests) == 1:
        return f"; the two models {'differ' if len(effects(tests)) else 'do not differ'} significantly"
    return f"; {len(effects(tests)) or 'none'} of {len(tests)} differences are significant" if len(tests) else ""


def human_headline(tables: Tables) -> str:
    if "points" not in tables:
        return f"The sheets for {len(tables['raters'])} raters are ready, and no ranks have come back yet."
    tests, raters = tables["differences"], tables["raters"]
    done = f"With {raters['ranked'].sum()} of {raters['questions'].sum()} rankings returned"
    if (found := effects(tests)).empty:
        return f"{done}, people show no significant preference; {null_clause(tests, in_points=False, unit=' ranks')}."
    top = found.iloc[0]
    names = top[["system", "versus"] if top["difference"] > 0 else ["versus", "system"]]
    ahead, behind = (brief(each, "one model", [*tests["system"], *tests["versus"]]) for each in names)
    count = counted(len(found), len(tests), "differences significant; this is the largest")
    place = f" on {brief(top['dataset'], 'one set')}" if tests["dataset"].nunique() > 1 else ""
    return f"{done}, people rank {ahead} above {behind}{place}{count}."
