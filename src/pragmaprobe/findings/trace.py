"""Say whether each model has the behaviour, where a patch carries it, and what tuning changed."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import (
    ARBITRARY,
    BUILT,
    BUILT_LESS_READ,
    DAS,
    GAIN,
    MEAN,
    NO_EFFECT,
    OTHER_QUESTION,
    READ,
    SHUFFLED,
    UNTRAINED_MODEL,
    WHOLE,
    Tables,
    ci_columns,
    rows_of,
    short_names,
    where,
)
from pragmaprobe.reports.views import interval

PATCHED = {WHOLE: "the whole state", MEAN: "a single direction", "probe": "a probe's direction", DAS: "DAS's subspace"}
_ACCOUNTS = {
    BUILT: "mostly through what tuning built up to that layer",
    READ: "mostly as its later layers read better what the base already had",
    "both": "both through what tuning built up to that layer, and as its later layers read it better",
    "unclear": "and the run cannot tell whether that comes from the layers up to there or from the later ones",
}


def trace_paragraphs(tables: Tables) -> Iterator[list[str]]:
    """The sentences on each model, and then those on each site that tuning changed."""
    behaviour = where(tables["behaviour"], question="ask")
    names = short_names(behaviour["model"])
    for _, row in behaviour.iterrows():
        yield list(_model(tables, row, names[row["model"]]))
    if "tuning" in tables:
        for (tuned, region, layer), tests in tables["tuning"].groupby(["tuned", "region", "layer"], sort=False):
            yield [f"At {region!r} in layer {layer}, {names[tuned]} {_tuning(tests.set_index('contrast'))}."]


def _model(tables: Tables, row: pd.Series, name: str) -> Iterator[str]:
    measured = f"{interval(row[ci_columns('interaction')], '+z.2f')} nats over {row['items']:,} items"
    if not row["has_effect"]:
        yield (
            f"{name} does not significantly move towards the right answer ({measured}), so it has no map; "
            "try a larger model, another ask or more items."
        )
        return
    yield f"{name} moves towards the right answer by {measured}, and picks it in {row['accuracy']:.0%} of the rows."
    yield from _sites(tables, row["model"])


def _sites(tables: Tables, model: str) -> Iterator[str]:
    patches, focus = rows_of(tables, "trace", model=model), rows_of(tables, "focus", model=model)
    if patches.empty or (patches := patches[patches["method"] != SHUFFLED]).empty:
        return
    found = patches[patches["reliable"] & (patches["recovered"] > 0)]
    if found.empty and focus.empty:
        yield "No patch at these layers and regions carries a significant part of that."
    for site in focus.itertuples():
        key = {"model": model, "region": site.region, "layer": site.layer}
        own, controls = where(patches, **key).set_index("method"), rows_of(tables, "controls", **key)
        methods = [method for method in (WHOLE, MEAN) if method in own.index] or own.index[:1]
        clauses = [f"{PATCHED[method]} carries {_share(own.loc[method])}" for method in methods]
        yield f"At {site.region!r} in layer {site.layer}, {', and '.join(clauses)}{_against_shuffled(controls)}."
        if site.Index == focus.index[0] and len(controls):
            yield from _other_question(controls)
            yield from _das(own, controls)
    for region, own in found[~found["region"].isin(focus.get("region", ()))].groupby("region", sort=False):
        best = own.loc[where(own, method=_first_method(own))["recovered"].idxmax()]
        what, layer = PATCHED[best["method"]], best["layer"]
        yield f"At {region!r}, the largest significant share of {what} is {_share(best)}, in layer {layer}."


def _first_method(rows: pd.DataFrame) -> str:
    return min(rows["method"], key=list(PATCHED).index)


def _share(row: pd.Series) -> str:
    return interval(row[["recovered", "low", "high"]], "z.0%")


def _against_shuffled(controls: pd.DataFrame) -> str:
    if controls.empty or (rows := where(controls, method=MEAN, control=SHUFFLED)).empty:
        return ""
    row = rows.iloc[0]
    compared = "against" if row["reliable"] and row["difference"] > 0 else "not significantly more than the"
    return f", {compared} {row['control_recovered']:z.0%} for shuffled labels"


def _other_question(controls: pd.DataFrame) -> Iterator[str]:
    for _, row in where(controls, method=MEAN, control=OTHER_QUESTION).iterrows():
        share = interval(row[ci_columns("control_recovered")], "z.0%")
        yield f"Under another question, that direction carries {share}."


def _das(patches: pd.DataFrame, controls: pd.DataFrame) -> Iterator[str]:
    rivals = where(controls, method=DAS).set_index("control").reindex([ARBITRARY, UNTRAINED_MODEL]).dropna(subset="low")
    if len(rivals) == 2:
        arbitrary, untrained = rivals["control_recovered"]
        beats = (rivals["reliable"].astype(bool) & (rivals["difference"] > 0)).all()
        yield (
            f"DAS reaches {_share(patches.loc[DAS])}, {'' if beats else 'not '}significantly above both its controls: "
            f"{arbitrary:z.0%} with arbitrary answers, and {untrained:z.0%} in the untrained model."
        )


def _tuning(tests: pd.DataFrame) -> str:
    style = "+z.2f" if abs(tests.loc[GAIN, "difference"]) >= 0.1 else "+z.3f"
    gain, built, read = (
        interval(tests.loc[name, ["difference", "low", "high"]], style) for name in (GAIN, BUILT, READ)
    )
    if (account := tests["account"].iloc[0]) in _ACCOUNTS:
        how, lead = _ACCOUNTS[account], tests.loc[BUILT_LESS_READ]
        if account == "both" and lead["reliable"]:
            how += f", but mostly the {'former' if lead['difference'] > 0 else 'latter'}"
        return f"adds {gain} nats to the direction's effect, {how} (built {built}, read {read})"
    if account == "loss":
        return f"has a weaker direction than the base: the change is {gain} nats"
    if tests.loc[GAIN, "verdict"] == NO_EFFECT:
        return f"changes the direction's effect by no more than {tests.loc[GAIN, 'bound']:.2g} nats"
    return f"changes the direction's effect by {gain} nats, which is inconclusive"
