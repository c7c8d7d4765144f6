"""Which controls a claimed crossover survives, and the finding in words."""

from collections.abc import Iterator, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.analysis.crossing import survives
from pragmaprobe.analysis.intervals import LEVEL
from pragmaprobe.data.tidy import HEADLINE_SPACE, headlines, rows_of, short_names, where
from pragmaprobe.experiments.crossover.rivals import BASE
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.sentences import at_layers, listed
from pragmaprobe.experiments.stimulus_study.reading import UNTRAINED, WORDS
from pragmaprobe.reports.views import first_seed, interval, last_layer

Control = tuple[str, str, bool | None, str]
"""Its kind, its name, whether the crossover survives it (None where it cannot tell), and what was found."""


def controls(tables: Tables, factors: Sequence[str]) -> pd.DataFrame:
    """With no claim in the headline view there is nothing to survive, but each control still says what it found."""
    rows = []
    for seed in tables["crossovers"]["seed"].unique():
        seeded = {name: where(table, seed=seed) for name, table in tables.items() if "seed" in table}
        for _, headline in where(headlines(seeded["crossovers"]), space=HEADLINE_SPACE).iterrows():
            found = [*_views(seeded, headline), *_nulls(seeded, headline, factors), *_rivals(seeded, headline, factors)]
            rows += [
                (headline["model"], seed, kind, name, passed if headline["claimed"] else None, detail)
                for kind, name, passed, detail in found
            ]
    table = pd.DataFrame(rows, columns=["model", "seed", "kind", "control", "survives", "detail"])
    return table.astype({"survives": "boolean"})


def finding(every_seed: Tables, factors: Sequence[str]) -> str:
    """It speaks of each model's lowest seed, and gives no verdict on which the run's seeds disagree."""
    tables = first_seed(every_seed)
    names = short_names(tables["distances"]["model"])
    if len(factors) < 2:
        return "With one factor there is no crossover. " + " ".join(_one_factor(tables, names, factors[0]))
    sentences = [
        _verdict(tables, headline, names[headline["model"]], factors, every_seed["controls"])
        for _, headline in where(headlines(tables["crossovers"]), space=HEADLINE_SPACE).iterrows()
    ]
    if "distance_changes" in tables:
        changes = where(
            tables["distance_changes"], space="pca", measure="relative", factor=f"{factors[1]} - {factors[0]}"
        )
        for _, row in last_layer(headlines(changes)).iterrows():
            own, base = (interval([row[column]], "+.2f") for column in ("value", "base_value"))
            sentences.append(
                f"In the paper's own test (last layer, PCA plane, {row['prompt_format']}), {row['factor']} is "
                f"{own} in {names[row['model']]} against {base} in the base, a change of "
                f"{interval(row[['change', 'low', 'high']], '+.2f')}."
            )
    return " ".join(sentences)


def _verdict(tables: Tables, headline: pd.Series, name: str, factors: Sequence[str], seeds: pd.DataFrame) -> str:
    view = f"({headline['prompt_format']}, {HEADLINE_SPACE})"
    views = where(tables["crossovers"], model=headline["model"]).drop(index=headline.name)
    layers = views.loc[views["claimed"], "layer"]
    elsewhere = f"It has one in {len(layers)} of {len(views)} other views" + f", {at_layers(layers)}" * (
        len(layers) > 0
    )
    if not headline["claimed"]:
        leaders = _leaders(where(tables["leads"], **_view(headline)), factors)
        return f"No crossover can be claimed for {name} {view}: {leaders}." + f" {elsewhere}." * (len(layers) > 0)
    own, clauses = where(tables["controls"], model=headline["model"]), [elsewhere]
    others = own[own["kind"] != "view"]
    disputed = where(seeds, model=headline["model"]).groupby("control")["survives"].nunique() > 1
    unsteady = others["control"].map(disputed)
    passed = others["survives"].mask(unsteady)
    for words, rows in (
        ("it survives {}", passed.fillna(False)),
        ("it does not survive {}", ~passed.fillna(True)),
        ("there is no verdict from {}", others["survives"].isna()),
        ("the seeds disagree about {}", unsteady),
    ):
        clauses += [words.format(listed(others.loc[rows, "control"].tolist()))] if rows.any() else []
    return f"In {name} {view}, {factors[1]} overtakes {factors[0]} {_place(headline)}. {'; '.join(clauses)}."


def _leaders(band: pd.DataFrame, factors: Sequence[str]) -> str:
    if band["band_low"].isna().all():
        return "there is no band to test one with"
    first, second = (at_layers(band.loc[rows, "layer"]) for rows in (band["band_high"] < 0, band["band_low"] > 0))
    return f"{factors[0]} reliably leads {first}, and {factors[1]} {second}"


def _one_factor(tables: Tables, names: dict[str, str], factor: str) -> Iterator[str]:
    if "nulls" in tables:
        for model, rows in where(headlines(tables["nulls"]), space=HEADLINE_SPACE).groupby("model", sort=False):
            layers = at_layers(rows.loc[rows["p"] < 1 - LEVEL, "layer"])
            view = f"({rows['prompt_format'].iloc[0]}, {HEADLINE_SPACE})"
            yield f"In {names[model]} {view}, the distance of {factor} exceeds its permutation null {layers}."


def _views(tables: Tables, headline: pd.Series) -> Iterator[Control]:
    for _, row in where(tables["crossovers"], model=headline["model"]).iterrows():
        if _view(row) != _view(headline):
            yield "view", f"{row['prompt_format']}, {row['space']}", row["claimed"], _found(row)


def _nulls(tables: Tables, headline: pd.Series, factors: Sequence[str]) -> Iterator[Control]:
    """Each factor must be more than noise at the layer where the claim has it in the lead."""
    for factor, side in zip(factors, ("before", "after"), strict=False):
        name = f"the null for {factor}"
        rows = rows_of(tables, "nulls", factor=factor, **_view(headline))
        if not len(rows):
            yield "null", name, None, "skipped: too few labels can be swapped within the groups"
            continue
        beyond = rows.loc[rows["p"] < 1 - LEVEL, "layer"]
        passed = None
        if headline["claimed"]:
            passed = (headline["low"] - 1 if side == "before" else headline["high"]) in set(beyond)
        yield "null", name, passed, f"exceeded {at_layers(beyond)}"


def _rivals(tables: Tables, headline: pd.Series, factors: Sequence[str]) -> Iterator[Control]:
    """Causes other than this model's training: the words, the architecture, and pre-training."""
    names = {WORDS: f"the {WORDS}", UNTRAINED: f"the {UNTRAINED} model"}
    if headline["model"] != tables["crossovers"]["model"].iloc[0]:
        names[BASE] = "the base model"
    leads = where(tables["leads"], **_view(headline))
    leading = leads.loc[leads["band_low"] > 0, "layer"]
    if headline["claimed"]:
        leading = leading[leading >= headline["high"]]
    for rival, name in names.items():
        rows = rows_of(tables, "advantages", rival=rival, **headline[["model", "prompt_format"]])
        if not len(rows):
            yield "baseline", name, None, "skipped: it was not measured in this view"
        elif not len(rows := rows[rows["layer"].isin(leading)]):
            yield "baseline", name, None, f"nothing to test, as {factors[1]} leads at no layer"
        else:
            larger, smaller = rows.loc[rows["band_low"] > 0, "layer"], rows.loc[rows["band_high"] < 0, "layer"]
            detail = f"{factors[1]} leads {at_layers(leading)}; by more than in this rival {at_layers(larger)}"
            if len(smaller):
                detail += f", and by less {at_layers(smaller)}"
            yield "baseline", name, survives(rows["band_low"].to_numpy(), rows["band_high"].to_numpy()), detail


def _view(row: pd.Series) -> dict[str, Any]:
    return row[["model", "prompt_format", "space"]].to_dict()


def _found(row: pd.Series) -> str:
    return f"a crossover {_place(row)}" if row["claimed"] else "no crossover can be claimed"


def _place(row: pd.Series) -> str:
    lost = f", and loses the lead again by layer {row['reverts']}" if pd.notna(row["reverts"]) else ""
    return f"at layer {row['layer']} [{row['low']}, {row['high']}]{lost}"
