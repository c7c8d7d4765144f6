"""Say whether, when and where two conditions differ. In `model_contrasts`, `series` and `rival` name the two."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, NO_EFFECT
from pragmaprobe.reports.path_exhibits import measure_name
from pragmaprobe.reports.views import amount
from pragmaprobe.sentences import at_layers, listed

MOST_TO_SPELL_OUT = 3


def difference_sentences(contrasts: pd.DataFrame) -> Iterator[str]:
    pairs = contrasts.groupby(["series", "rival"], sort=False)
    if len(pairs) > MOST_TO_SPELL_OUT:
        differing = sum((rows["verdict"] == EFFECT).any() for _, rows in pairs)
        yield f"Of {len(pairs)} pairs of models, {differing} differ significantly in some measure; the page lists them."
        return
    for (name, rival), rows in pairs:
        yield from _pair(rows, str(name), str(rival))


def _pair(rows: pd.DataFrame, name: str, rival: str) -> Iterator[str]:
    if rows["band_low"].isna().all():
        yield f"{name} and {rival} could not be tested against each other, as there are too few groups."
        return
    rows, first = rows.assign(name=[measure_name(row) for row in rows.itertuples()]), rows.iloc[0]
    has_steps, effects = rows["step"].nunique() > 1, rows[rows["verdict"] == EFFECT]
    if len(effects):
        onset = f", first at step {effects['step'].min()}" if has_steps else ""
        clauses = [
            _effect(own, rows, has_steps) for _, own in effects.groupby(["name", effects["change"] > 0], sort=False)
        ]
        yield f"{name} and {rival} differ{onset}. In {name}, {'; '.join(clauses)}."
    else:
        yield f"{name} and {rival} do not differ significantly{' at any step' if has_steps else ''}."

    rest = [own for _, own in rows.groupby("name", sort=False) if not (own["verdict"] == EFFECT).any()]
    if alike := [own for own in rest if (own["verdict"] == NO_EFFECT).all()]:
        bounds = [f"{_size(own, own['bound'].max())} in {own['name'].iloc[0]}" for own in alike]
        yield f"There is no difference beyond {listed(bounds)}."
    if unclear := [own for own in rest if (own["verdict"] != NO_EFFECT).any()]:
        least = [
            f"{own['name'].iloc[0]} ({_size(own, own.loc[own['verdict'] != NO_EFFECT, 'detectable'].median())})"
            for own in unclear
        ]
        yield f"Inconclusive, with the smallest difference that the run could detect: {listed(least)}."
    if pd.notna(first["step"]) and pd.notna(first["against_step"]) and first["step"] != first["against_step"]:
        yield f"They share no step, so step {first['step']} of {name} meets step {first['against_step']} of {rival}."
    if max(first["runs"], first["against_runs"]) == 1:
        yield "With one run of each, this holds for these runs, and another seed may give another result."


def _effect(found: pd.DataFrame, every: pd.DataFrame, has_steps: bool) -> str:
    first = found.iloc[0]
    words = [f"{first['name']} is {'higher' if first['change'] > 0 else 'lower'}"]
    if pd.notna(first["layer"]):
        words.append(at_layers(found["layer"]))
    if has_steps:
        steps = sorted(found["step"].unique())
        lasts = set(steps) == set(every.loc[every["step"] >= steps[0], "step"])
        if len(steps) == 1:
            words.append(f"at step {steps[0]}")
        else:
            words.append(
                f"from step {steps[0]} on" if lasts else f"at {len(steps)} steps from {steps[0]} to {steps[-1]}"
            )
    largest = found["change"].abs().max()
    return f"{' '.join(words)}, by {'up to ' if len(found) > 1 else ''}{_size(found, largest)}"


def _size(rows: pd.DataFrame, value: float) -> str:
    return amount(value, "accuracy" in rows["measure"].iloc[0])
