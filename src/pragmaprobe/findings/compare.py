"""Say how far each model lies from the base, and what changed for each factor."""

from collections.abc import Iterator, Sequence

import pandas as pd

from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, headlines, rows_of, short_names, where
from pragmaprobe.sentences import at_layers

MOST_TO_SPELL_OUT = 3


def compare_sentences(tables: Tables, base: str, factors: Sequence[str]) -> Iterator[str]:
    similarity = headlines(tables["similarity"])
    names = short_names([base, *similarity["model"]])
    if len(names) - 1 > MOST_TO_SPELL_OUT and similarity["cka"].notna().any():
        farthest = similarity.loc[similarity["cka"].idxmin(), "model"]
        similarity = where(similarity, model=farthest)
        yield f"Of {len(names) - 1} checkpoints, the least like the base by CKA is {names[farthest]}."
    for (model, prompt_format), rows in similarity.groupby(["model", "prompt_format"], sort=False):
        opening = f"Against {names[base]} ({prompt_format}), {names[model]} has"
        if rows["shift"].max() == 0:
            yield f"{opening} the same states at every layer."
            continue
        floors = rows_of(tables, "noise_floor", prompt_format=prompt_format)
        yield f"{opening} {', and '.join(_extremes(rows, floors)) or 'no defined CKA or shift'}."
        own = {"model": model, "prompt_format": prompt_format}
        lead = " - ".join(factors[1::-1])
        measure = "relative" if len(factors) > 1 else "cross_validated"
        if len(found := rows_of(tables, "distance_changes", space=HEADLINE_SPACE, measure=measure, factor=lead, **own)):
            yield f"The {measure.replace('_', '-')} distance of {lead} ({HEADLINE_SPACE}) {_moves(found)}."
        for factor in reversed(factors):
            if len(found := rows_of(tables, "probe_changes", factor=factor, **own)):
                yield f"The probe for {factor} on unseen {found['split'].iloc[0]}s {_moves(found)}."


def _extremes(similarity: pd.DataFrame, floors: pd.DataFrame) -> Iterator[str]:
    if similarity["cka"].notna().any():
        lowest = similarity.loc[similarity["cka"].idxmin()]
        yield f"a CKA of {lowest['cka']:.2f} at its lowest (layer {lowest['layer']})"
    if similarity["shift"].notna().any():
        largest = similarity.loc[similarity["shift"].idxmax()]
        floor = f"; noise floor {where(floors, layer=largest['layer'])['shift'].max():.0e}" if len(floors) else ""
        yield f"a shift of {largest['shift']:.2g} at its largest (layer {largest['layer']}{floor})"


def _moves(changes: pd.DataFrame) -> str:
    """Say where the rows' band lies above zero, and where below."""
    if changes["band_low"].isna().all():
        return "could not be tested"
    reliable = {"rose": changes["band_low"] > 0, "fell": changes["band_high"] < 0}
    found = [f"{verb} {at_layers(changes.loc[rows, 'layer'])}" for verb, rows in reliable.items() if rows.any()]
    return f"reliably {', and '.join(found)}" if found else "changed reliably at no layer"
