"""The checks of the studies that read or edit hidden states, and of `surprisal`. They follow the headline's model."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.analysis.effects import FEWEST_SHUFFLES
from pragmaprobe.analysis.tables.activations import UNTRAINED, WORDS
from pragmaprobe.analysis.tables.controls import RIVAL_NAMES
from pragmaprobe.analysis.tables.rivals import BASE
from pragmaprobe.data.tidy import (
    ARBITRARY,
    CORRECTED,
    DAS,
    EFFECT,
    GAIN,
    MEAN,
    OTHER_QUESTION,
    PSEUDO,
    SHUFFLED,
    SURPRISAL,
    TEST,
    UNTRAINED_MODEL,
    WHOLE,
    Tables,
    rows_of,
    short_names,
    where,
)
from pragmaprobe.findings.checks.outcomes import Check, between_models, holds, shown, tested, tested_by_layer
from pragmaprobe.findings.headlines.states import (
    curve_key,
    expected_sign,
    main_crossovers,
    main_probe_curve,
    main_rating_curve,
    model_in_view,
)
from pragmaprobe.reports.views import first_seed
from pragmaprobe.sentences import listed

_RIVALS_OF_DAS = (ARBITRARY, UNTRAINED_MODEL)
_RIVALS = {
    WORDS: "{}, the lead is larger than the sentences' words alone give (a bag of words).",
    UNTRAINED: "{}, the lead is larger than in an untrained model.",
    BASE: "{}, the lead is larger than in the base, and so can be credited to tuning.",
}


def crossover_checks(tables: Tables) -> Iterator[Check]:
    if len(factors := tables["distances"]["factor"].unique()) < 2:
        return
    rows = main_crossovers(tables)
    for _, row in rows.iterrows():
        check = tested(f"{model_in_view(row, rows)}, {factors[1]} overtakes {factors[0]}.", row.to_frame().T, "", None)
        place = f"At layer {row['layer']}, or anywhere from {row['low']} to {row['high']}."
        yield check._replace(detail=place) if row["claimed"] else check
    if len(claimed := rows[rows["claimed"]]):
        yield from _controls(tables["controls"], claimed.iloc[-1], rows)


def _controls(controls: pd.DataFrame, top: pd.Series, rows: pd.DataFrame) -> Iterator[Check]:
    """A control fails if it does in any seed."""
    own = where(controls, **top[[each for each in ("model", "region") if each in top]])
    opening = model_in_view(top, rows)
    claims = {f"{opening}, both factors stand out from shuffled labels.": where(own, kind="null")}
    claims |= {claim.format(opening): where(own, control=RIVAL_NAMES[rival]) for rival, claim in _RIVALS.items()}
    for claim, tests in claims.items():
        if tests.empty:
            if rows["model"].nunique() == 1:
                yield Check(claim, "not run", "Name the base as the first --model.")
        elif len(failed := tests[~tests["survives"].fillna(True)]):
            yield Check(claim, "failed", f"Found: {failed['detail'].iloc[0]}.")
        else:
            yield Check(claim, "not run" if tests["survives"].isna().any() else "passed")
    views = where(own, kind="view").groupby("control")["survives"].all()
    formats = " and prompt formats" if not views.index.str.startswith(top["prompt_format"]).all() else ""
    check = shown(f"The crossover also shows in other measures of distance{formats}.", views, "other views")
    lacking = views.groupby(views.index.str.partition(",").get_level_values(0)).any().loc[lambda each: ~each].index
    if views.any() and len(lacking):
        check = check._replace(detail=f"{check.detail} It shows in none with the format {' or '.join(lacking)}.")
    yield check


def probe_checks(every_seed: Tables) -> Iterator[Check]:
    tables = first_seed(every_seed)
    if "probes" in tables:
        rows = main_probe_curve(tables)
        key, top = curve_key(rows), rows.iloc[0]
        unseen = "the test set" if top["split"] == TEST else f"unseen {top['split']}s".replace("groups", "items")
        claim = f"{model_in_view(top, tables['probes'])}, a probe reads {top['factor']} above chance on {unseen}."
        check = tested_by_layer(claim, rows, rows["accuracy"] - rows["chance"])
        yield check._replace(
            detail=f"{check.detail} This test allows for trying {len(rows)} layers, and the figure's intervals do not."
        )
        # To beat a baseline means little for a probe that does not beat chance.
        rivals = {WORDS: f"a {WORDS}", UNTRAINED: f"an {UNTRAINED} model"} if rows["above_chance"].any() else {}
        for baseline, name in rivals.items():
            claim, lead = f"It does better than on {name}.", rows_of(tables, "advantages", baseline=baseline, **key)
            yield tested_by_layer(claim, lead, "advantage") if len(lead) else Check(claim, "not run")
        if len(lead := rows_of(tables, "region_contrasts", **key)):
            yield tested_by_layer("It does better in the region than just before it.", lead, "change")
        claim = (
            "There is no sign that related rows were split between training and test, which can put a probe below"
            " chance."
        )
        if rows["band_high"].notna().any():
            yield holds(claim, [not (rows["band_high"] < rows["chance"]).any()], "", "Check the column group.")
    if "correlations" in tables:
        rows = main_rating_curve(tables)
        claim = f"The hidden states predict {rows['rating'].iloc[0]} on unseen items."
        yield tested_by_layer(claim, rows, "correlation")


def surprisal_checks(tables: Tables) -> Iterator[Check]:
    if len(tests := rows_of(tables, "effects")):
        for (effect,), own in tests[tests["measure"].isin([SURPRISAL, PSEUDO])].groupby(["effect"], sort=False):
            check = tested(f"How expected the words are depends on {effect}.", own, "tests", None)
            if check.outcome == "in part":
                regions = where(own, verdict=EFFECT)["region"].unique()
                check = check._replace(detail=f"{check.detail} It shows at {listed(list(map(repr, regions)))}.")
            yield check
        yield from _corrected(tests, ["model", "prompt_format", "region", "effect", "contrast"], "difference")
    if len(tests := rows_of(tables, "correlations")):
        for (rating,), own in tests[tests["measure"].isin([SURPRISAL, PSEUDO])].groupby(["rating"], sort=False):
            yield tested(f"How expected the words are goes with people's {rating}.", own, "correlations", None)
        yield from _corrected(tests, ["model", "prompt_format", "region", "rating"], "pearson")
    if len(tests := between_models(rows_of(tables, "correlation_contrasts", measure=SURPRISAL), "against")):
        yield tested("The models differ in how well they match people.", tests, "comparisons", None)


def _corrected(tests: pd.DataFrame, key: list[str], size: str) -> Iterator[Check]:
    found = where(tests, measure=SURPRISAL, verdict=EFFECT)[[*key, size]].rename(columns={size: "plain"})
    if len(own := where(tests, measure=CORRECTED).merge(found)):
        claim = "What is significant stays so when the end of each word is counted too (corrected surprisal)."
        yield tested(claim, own, "tests", own[size] * own["plain"])


def trace_checks(tables: Tables) -> Iterator[Check]:
    behaviour = where(tables["behaviour"], question="ask")
    yield shown(
        "When the meaning changes, the odds of the two answers move the right way.",
        behaviour["has_effect"],
        "models",
        behaviour["interaction_high"] < 0,
    )
    if not behaviour["has_effect"].any():
        return
    top = behaviour[behaviour["has_effect"]].iloc[-1]
    yield shown(
        "That is enough to make the right answer the likelier one in more than half of the rows.",
        behaviour["accuracy_low"] > 0.5,
        "models",
        behaviour["accuracy_high"] <= 0.5,
    )
    if len(whole := rows_of(tables, "trace", model=top["model"], method=WHOLE)):
        opening = f"{model_in_view(top, behaviour)}, patching" if len(behaviour) > 1 else "Patching"
        yield tested_by_layer(f"{opening} one hidden state carries some of that movement.", whole, "recovered")
    controls = rows_of(tables, "controls", model=top["model"])
    if len(controls) and len(rows := where(controls, method=MEAN, control=SHUFFLED)):
        yield tested("A single direction carries more than one from shuffled labels.", rows, "places")
    if len(controls) and len(rows := where(controls, method=MEAN, control=OTHER_QUESTION)):
        claim = "It carries some of the meaning under another question too, with other answer words."
        yield shown(claim, rows["control_recovered_low"] > 0, "places", rows["control_recovered_high"] < 0)
    if len(controls) and len(rows := where(controls[controls["control"].isin(_RIVALS_OF_DAS)], method=DAS)):
        yield tested(f"DAS does better than its controls ({listed(rows['control'].unique().tolist())}).", rows, "tests")
    if len(rows := rows_of(tables, "tuning", contrast=GAIN)):
        yield tested("Tuning strengthened the direction's effect.", rows, "tests")


def intervene_checks(tables: Tables) -> Iterator[Check]:
    claim = "The model tells the two contexts apart: one makes an utterance literal, and the other does not."
    yield shown(claim, tables["separation"]["reliable"], "cases")
    if len(erased := rows_of(tables, "erasure", direction="intent")):
        claim = "A probe can read intent where it is edited, so that there is something to edit."
        yield shown(claim, erased["probe_before_low"] > 0.5, "places")
    if len(claims := rows_of(tables, "claims")):
        claim = "An edit of the intent direction has its expected effect, beyond those of shuffled labels."
        if (fewest := claims["shuffles"].min()) < FEWEST_SHUFFLES:
            yield Check(claim, "not run", f"A verdict needs {FEWEST_SHUFFLES} shuffles, and the run has {fewest}.")
        else:
            yield tested(
                claim,
                claims,
                f"edits, in up to {claims['pairs'].max()} pairs",
                expected := expected_sign(claims) * claims["effect"],
            )
            if len(found := claims[(claims["verdict"] == EFFECT) & (expected > 0)].dropna(subset="beats_form")):
                yield shown("That effect is larger than the form direction's.", found["beats_form"], "edits")
    gains = rows_of(tables, "graft", graft="tuned", metric="margin")
    for row in gains.drop_duplicates("tuned").itertuples() if len(gains) else ():
        claim = f"{short_names(gains['tuned'])[row.tuned]} favours the right answer more than its base does."
        own = where(gains, tuned=row.tuned)
        yield shown(claim, own["low"] > 0, "cases", own["high"] < 0)
