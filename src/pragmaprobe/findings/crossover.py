"""Say where intent overtakes form, and which controls that survives."""

from collections.abc import Iterator, Sequence

import pandas as pd

from pragmaprobe.analysis.intervals import LEVEL
from pragmaprobe.analysis.tables.controls import crossing_place, view_of
from pragmaprobe.data.tidy import HEADLINE_SPACE, NO_EFFECT, Tables, headlines, short_names, where
from pragmaprobe.reports.views import first_seed, interval, last_layer
from pragmaprobe.sentences import at_layers, listed, paragraphs, where_it_holds


def crossover_finding(every_seed: Tables, factors: Sequence[str]) -> str:
    """It speaks of each model's lowest seed, and gives no verdict on which the run's seeds disagree."""
    tables = first_seed(every_seed)
    names = short_names(tables["distances"]["model"])
    if len(factors) < 2:
        return "With one factor there is no crossover. " + " ".join(_one_factor(tables, names, factors[0]))
    by_model = [
        [_verdict(tables, headline, names[headline["model"]], factors, every_seed["controls"])]
        for _, headline in where(headlines(tables["crossovers"]), space=HEADLINE_SPACE).iterrows()
    ]
    sentences = []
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
    return paragraphs(*by_model, sentences)


def _verdict(tables: Tables, headline: pd.Series, name: str, factors: Sequence[str], seeds: pd.DataFrame) -> str:
    view = f"({headline['prompt_format']}, {HEADLINE_SPACE})"
    views = where(tables["crossovers"], model=headline["model"]).drop(index=headline.name)
    layers = views.loc[views["claimed"], "layer"]
    elsewhere = f"A crossover shows in {len(layers)} of {len(views)} other views"
    if len(layers):
        elsewhere += f", {at_layers(layers)}"
    if not headline["claimed"]:
        leaders = _leaders(where(tables["leads"], **view_of(headline)), factors)
        none = f"No crossover can be claimed for {name} {view}: {leaders}.{_without_one(headline)}"
        return f"{none} {elsewhere}." if len(layers) else none
    own, clauses = where(tables["controls"], model=headline["model"]), []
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
    found = f"In {name} {view}, {factors[1]} overtakes {factors[0]} {crossing_place(headline)}"
    return f"{'; '.join([found, *clauses])}. {elsewhere}."


def _without_one(headline: pd.Series) -> str:
    if headline["verdict"] == NO_EFFECT:
        return f" There is none in which each factor leads by {headline['bound']:.0%} of the variance."
    if pd.isna(headline["detectable"]):
        return ""
    percent = round(100 * headline["detectable"], 1)
    return f" That is inconclusive; the run could detect a lead of about {percent:g}% of the variance."


def _leaders(band: pd.DataFrame, factors: Sequence[str]) -> str:
    if band["band_low"].isna().all():
        return "there is no band to test one with"
    leads = zip(factors, (band["band_high"] < 0, band["band_low"] > 0), strict=False)
    return ", and ".join(
        f"{name} is {where_it_holds('significantly ahead', band.loc[rows, 'layer'])}" for name, rows in leads
    )


def _one_factor(tables: Tables, names: dict[str, str], factor: str) -> Iterator[str]:
    if "nulls" in tables:
        for model, rows in where(headlines(tables["nulls"]), space=HEADLINE_SPACE).groupby("model", sort=False):
            layers = at_layers(rows.loc[rows["p"] < 1 - LEVEL, "layer"])
            view = f"({rows['prompt_format'].iloc[0]}, {HEADLINE_SPACE})"
            yield f"In {names[model]} {view}, the distance of {factor} exceeds its permutation null {layers}."
