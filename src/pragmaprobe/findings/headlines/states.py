"""The headlines of the studies that read or edit hidden states, and of `surprisal`."""

import pandas as pd

from pragmaprobe.analysis.effects import FEWEST_SHUFFLES
from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS
from pragmaprobe.analysis.tables.controls import RIVAL_NAMES
from pragmaprobe.analysis.tables.rivals import BASE
from pragmaprobe.data.tidy import (
    HEADLINE_SPACE,
    LAST,
    MEAN,
    NO_EFFECT,
    PSEUDO,
    REGRESSION,
    SHUFFLED,
    SURPRISAL,
    TEST,
    WORD_MEASURES,
    Tables,
    before,
    headlines,
    rows_of,
    where,
)
from pragmaprobe.findings.headlines.phrases import MOST_WORDS, brief, counted, effects, model_of, null_clause
from pragmaprobe.findings.trace import PATCHED
from pragmaprobe.reports.views import first_seed
from pragmaprobe.sentences import listed

_STRICTNESS = (TEST, "frame", "group")
_EDITS = {"steer": "steering", "erase": "erasure", "patch": "patching", "heads": "ablating heads"}


def crossover_headline(tables: Tables) -> str:
    factors = [brief(each, "one factor") for each in tables["distances"]["factor"].unique()]
    if len(factors) < 2:
        return "With one factor there can be no crossover; the figure shows how far apart its levels lie at each layer."
    rows = main_crossovers(tables)
    if (claimed := rows[rows["claimed"]]).empty:
        place = model_of(rows.iloc[0], rows) if rows["model"].nunique() == 1 else "any of the models"
        doubt = "a clear crossover is ruled out" if (rows["verdict"] == NO_EFFECT).all() else "that is inconclusive"
        return f"There is no significant crossover from {factors[0]} to {factors[1]} in {place}; {doubt}."
    # The last model is the one under study, and has the most controls to pass.
    top = claimed.iloc[-1]
    failed, untested = _failed_controls(tables["controls"], top)
    checks = "it survives the nulls and baselines"
    if failed and failed[0].startswith("the null"):
        checks = "it fails against shuffled labels"
    elif failed:
        checks = f"this is not clearly beyond {failed[0]}" + (" or the base" if RIVAL_NAMES[BASE] in failed[1:] else "")
    elif untested:
        checks = "some controls give no verdict"
    count = counted(len(claimed), len(rows), "cases cross" if "region" in top else "models cross")
    crossing = f"{factors[1]} overtakes {factors[0]} at layer {top['layer']}"
    crossing += " temporarily" if pd.notna(top["reverts"]) else ""
    return f"{model_in_view(top, rows)}, {crossing}{count}; {checks}."


def main_crossovers(tables: Tables) -> pd.DataFrame:
    """A row for each model and region, in the view that is fixed in advance."""
    return where(headlines(first_seed(tables)["crossovers"]), space=HEADLINE_SPACE)


def _failed_controls(controls: pd.DataFrame, row: pd.Series) -> tuple[list[str], list[str]]:
    """Those that fail in any seed, the rivals first, and those that give no verdict."""
    own = where(controls, **row[[each for each in ("model", "region") if each in row]])
    own = own[own["kind"] != "view"].sort_values("kind", kind="stable")
    failed, untested = own[~own["survives"].fillna(True)], own[own["survives"].isna()]
    return failed["control"].unique().tolist(), untested["control"].unique().tolist()


def probe_headline(every_seed: Tables) -> str:
    """Of the last model and the first region, on the strictest split. It counts layers, and picks none."""
    tables = first_seed(every_seed)
    if "probes" not in tables:
        rows = main_rating_curve(tables)
        return (
            f"{model_in_view(rows.iloc[0], tables['correlations'])}, the hidden states predict "
            f"{brief(rows['rating'].iloc[0], 'the rating')} on unseen items at {(rows['band_low'] > 0).sum()} of "
            f"{len(rows)} layers; the comparisons with baselines follow."
        )
    rows = main_probe_curve(tables)
    factor, subject = rows["factor"].iloc[0], f"{model_in_view(rows.iloc[0], tables['probes'])}, a probe"
    if (rows["band_high"] < rows["chance"]).any():
        return f"{subject} scores significantly below chance, so its scores cannot be trusted; check the groups."
    if not (above := rows["above_chance"].sum()):
        return f"{subject} for {brief(factor, 'the factor')} is not significantly above chance; {null_clause(rows)}."
    clauses = []
    for baseline, label in ((WORDS, f"a {WORDS}"), (UNTRAINED, f"an {UNTRAINED} model")):
        if len(lead := rows_of(tables, "advantages", baseline=baseline, **curve_key(rows))):
            clauses.append(f"{label} at {(lead['band_low'] > 0).sum() or 'none'}")
    rivals = f"; it beats {listed(clauses)}" if clauses else ""
    reads = f"{subject} reads {brief(factor, 'the factor')}"
    outcome = f"above chance at {above} of {len(rows)} layers{rivals}."
    fuller = f"{reads} in unseen wordings {outcome}"
    if rows["split"].iloc[0] == "frame" and len(fuller.split()) <= MOST_WORDS:
        return fuller
    return f"{reads} {outcome}"


def main_probe_curve(tables: Tables) -> pd.DataFrame:
    rows = headlines(tables["probes"])
    split = next((each for each in _STRICTNESS if each in set(rows["split"])), rows["split"].iloc[0])
    factor = "intent" if "intent" in set(rows["factor"]) else rows["factor"].iloc[0]
    return _one_curve(where(rows, split=split, factor=factor), ["probe"])


def main_rating_curve(tables: Tables) -> pd.DataFrame:
    return _one_curve(where(headlines(tables["correlations"]), measure=REGRESSION, statistic="pearson"), ["rating"])


def curve_key(rows: pd.DataFrame) -> pd.Series:
    return rows.iloc[0].filter(["model", "prompt_format", "region", "probe", "split", "factor"])


def model_in_view(row: pd.Series, table: pd.DataFrame) -> str:
    """The opening of a sentence: "In MODEL", with the region if the run names one."""
    region = "" if row.get("region", LAST) == LAST else f" at {brief(row['region'], 'one region')!r}"
    return f"In {model_of(row, table)}{region}"


def _one_curve(rows: pd.DataFrame, firsts: list[str]) -> pd.DataFrame:
    rows = where(rows, model=rows["model"].iloc[-1])
    if "region" in rows:
        rows = rows[~rows["region"].isin(list(map(before, rows["region"].unique())))]
    return where(rows, **rows.iloc[0][[each for each in ("region", *firsts) if each in rows]])


def surprisal_headline(tables: Tables) -> str:
    def main(name: str) -> pd.DataFrame:
        rows = rows_of(tables, name)
        return rows[rows["measure"].isin([SURPRISAL, PSEUDO])] if len(rows) else rows

    if len(tests := main("effects")):
        if (found := effects(tests)).empty:
            return f"No factor significantly changes surprisal; {null_clause(tests, in_points=False, unit=' bits')}."
        top = found.iloc[0]
        measure, size = WORD_MEASURES[top["measure"]], f"{abs(top['difference']):.2f} bits"
        place = f"{measure} at {brief(top['region'], 'one region')!r}"
        change = f"{brief(top['effect'], 'one factor')} changes {place} by {size}"
        if (
            len(levels := str(top.get("contrast")).split(" \N{MINUS SIGN} ")) == 2
            and len(" ".join(levels).split()) <= 4
        ):
            higher, lower = levels if top["difference"] > 0 else levels[::-1]
            change = f"{place} is {size} higher for {higher} than for {lower}"
        count = counted(len(found), len(tests), "effects significant; this is the largest")
        return f"In {model_of(top, tests)}, {change}{count}."
    if len(tests := main("correlations")):
        if (found := effects(tests, "pearson")).empty:
            return f"No correlation with people is significant; {null_clause(tests, in_points=False)}."
        top = found.iloc[0]
        return (
            f"In {model_of(top, tests)}, {WORD_MEASURES[top['measure']]} correlates with "
            f"{brief(top['rating'], 'the ratings')} at r = {top['pearson']:+.2f}"
            f"{counted(len(found), len(tests), 'correlations significant; this is the strongest')}."
        )
    return "Each word's surprisal is measured; with no factor or rating to test, the run makes no claim."


def trace_headline(tables: Tables) -> str:
    """Of the last model that has the behaviour, at its focus where a single direction carries most."""
    behaviour = where(tables["behaviour"], question="ask")
    if (able := behaviour[behaviour["has_effect"]]).empty:
        name = model_of(behaviour.iloc[0], behaviour)
        place = name if len(behaviour) == 1 else "any model"
        return (
            f"The odds of the answers do not significantly follow the meaning in {place}, so there is nothing to trace."
        )
    row = able.iloc[-1]
    subject = f"In {model_of(row, behaviour)}, the meaning shifts the answers' odds (accuracy {row['accuracy']:.0%})"
    controls = rows_of(tables, "controls", model=row["model"], method=MEAN, control=SHUFFLED)
    if len(controls):
        top = controls.loc[controls["recovered"].idxmax()]
        compared = "against" if top["reliable"] and top["difference"] > 0 else "not significantly above the"
        return (
            f"{subject}; one direction at {_site(top)} carries "
            f"{top['recovered']:z.0%} of the shift, {compared} {top['control_recovered']:z.0%} for shuffled labels."
        )
    patches = rows_of(tables, "trace", model=row["model"])
    if patches.empty or (found := effects(patches[patches["method"] != SHUFFLED], "recovered", 1)).empty:
        return f"{subject}, but no patch is shown to carry the shift."
    found = where(found, method=min(found["method"], key=list(PATCHED).index))
    top = found.iloc[0]
    return f"{subject}; {PATCHED[top['method']]} at {_site(top)} carries {top['recovered']:z.0%} of the shift."


def _site(row: pd.Series) -> str:
    region = "the last token" if row["region"] == LAST else repr(brief(row["region"], "one region"))
    return f"{region} in layer {row['layer']}"


def intervene_headline(tables: Tables) -> str:
    separation = tables["separation"]
    if (able := separation[separation["reliable"]]).empty:
        subject = model_of(separation.iloc[0], separation) if separation["model"].nunique() == 1 else ""
        subject = f"{subject} is not" if subject else "No model is"
        return f"{subject} shown to tell the two contexts apart, so no edit can show that it uses intent."
    row = able.iloc[-1]
    subject = f"{model_of(row, separation)} tells the two contexts apart"
    if (claims := rows_of(tables, "claims", **row[["model", "prompt_format", "dataset", "seed"]])).empty:
        return f"{subject}; no direction was edited, so the run does not show whether it uses one."
    if claims["shuffles"].min() < FEWEST_SHUFFLES:
        return f"{subject}; the edits have too few shuffled controls for a verdict on whether it uses intent."
    expected = expected_sign(claims) * claims["effect"] > 0
    if (found := claims[claims["reliable"] & expected]).empty:
        doubt = "" if (claims["verdict"] == NO_EFFECT).all() else "; that is inconclusive"
        return f"{subject}, but no edit of the intent direction has the expected effect beyond shuffled labels{doubt}."
    methods = listed([_EDITS[each] for each in found["method"].unique()])
    return (
        f"{subject}; the intent direction beats shuffled labels under {methods} ({len(found)} of {len(claims)} "
        f"tests), and outdoes form in {found['beats_form'].sum()}."
    )


def expected_sign(claims: pd.DataFrame) -> pd.Series:
    """Steering and patching should move the answer, and erasure and ablation narrow the separation."""
    return claims["method"].isin(["steer", "patch"]).map({True: 1, False: -1})
