"""Say whether, when and where two conditions differ. In `model_contrasts`, `series` and `rival` name the two."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, INCONCLUSIVE, NO_EFFECT
from pragmaprobe.reports.path_exhibits import measure_name
from pragmaprobe.reports.views import amount, typical_detectable
from pragmaprobe.sentences import at_layers, listed

MOST_TO_SPELL_OUT = 3


def difference_sentences(contrasts: pd.DataFrame, paths: pd.DataFrame) -> Iterator[str]:
    """`paths` is the table `dynamics`, which knows how far each condition was trained."""
    pairs = contrasts.groupby(["series", "rival"], sort=False)
    if len(pairs) > MOST_TO_SPELL_OUT:
        differing = sum((rows["verdict"] == EFFECT).any() for _, rows in pairs)
        yield f"Of {len(pairs)} pairs of models, {differing} differ significantly in some measure; the page lists them."
        return
    last_steps = paths.groupby("series")["step"].max().to_dict() if len(paths) else {}
    for (name, rival), rows in pairs:
        if rows["band_low"].isna().all():
            yield f"{name} and {rival} could not be tested against each other, as there are too few groups."
        else:
            yield from _pair(rows, str(name), str(rival))
            yield from _limits(rows, str(name), str(rival), last_steps)


def _pair(rows: pd.DataFrame, name: str, rival: str) -> Iterator[str]:
    steps, tested = rows["step"].nunique(), rows.groupby(["measure", "dataset"])["step"].transform("nunique")
    names = [
        measure_name(row) + (f" (tested at {count} of {steps} steps)" if count < steps else "")
        for row, count in zip(rows.itertuples(), tested, strict=True)
    ]
    rows, has_layers = rows.assign(name=names), rows["layer"].notna()
    scope = " in their hidden states" if has_layers.all() else "" if has_layers.any() else " in their answers"
    if len(effects := rows[rows["verdict"] == EFFECT]):
        onset = f", first at step {effects['step'].min()}" if steps > 1 else ""
        found = effects.groupby(["name", effects["change"] > 0], sort=False)
        yield f"{name} and {rival} differ{scope}{onset}."
        yield from (f"In {name}, {_effect(own, steps > 1)}." for _, own in found)
    else:
        yield f"{name} and {rival} do not differ significantly{scope}{' at any step' if steps > 1 else ''}."

    rest = [own for _, own in rows.groupby("name", sort=False) if not (own["verdict"] == EFFECT).any()]
    if alike := [own for own in rest if (own["verdict"] == NO_EFFECT).all()]:
        bounds = [f"{_size(own, own['bound'].max())} in {own['name'].iloc[0]}" for own in alike]
        yield f"There is no difference beyond {listed(bounds)}."
    if unclear := [own for own in rest if (own["verdict"] != NO_EFFECT).any()]:
        least = [f"{own['name'].iloc[0]} ({_size(own, typical_detectable(own))})" for own in unclear]
        yield f"Inconclusive, with the smallest difference that the run could detect: {listed(least)}."


def _limits(rows: pd.DataFrame, name: str, rival: str, last_steps: Mapping[Any, int]) -> Iterator[str]:
    last = rows.sort_values("step", kind="stable").iloc[-1]
    steps = {name: last["step"], rival: last["against_step"]}
    if pd.notna(steps[name]) and pd.notna(steps[rival]) and steps[name] != steps[rival]:
        yield f"They end at different steps, so step {steps[name]} of {name} meets step {steps[rival]} of {rival}."
    for each, step in steps.items():
        if pd.notna(step) and last_steps.get(each, 0) > step:
            yield f"The tests end at step {step} of {each}, which goes on to step {last_steps[each]}."
    if max(last["runs"], last["against_runs"]) == 1:
        yield "With one run of each, this holds for these runs, and another seed may give another result."
    elif max(last["runs"], last["against_runs"]) == 2 and (rows["verdict"] == INCONCLUSIVE).any():
        yield "Two seeds can show only a very large difference between methods, and a third would help."


def _effect(found: pd.DataFrame, has_steps: bool) -> str:
    """Of many steps, the first and the last are named, each with its own layers."""
    first, steps = found.iloc[0], [own for _, own in found.groupby("step", dropna=False)]

    def place(own: pd.DataFrame) -> str:
        layers = at_layers(own["layer"]) if pd.notna(first["layer"]) else ""
        step = f"at step {own['step'].iloc[0]}" if has_steps else ""
        return f"{step} ({layers.removeprefix('at ')})" if step and layers else step or layers

    places = place(steps[0])
    if len(steps) > 1:
        places = f"at {len(steps)} steps, first {places} and last {place(steps[-1])}"
    words = " ".join(filter(None, [first["name"], "is", "higher" if first["change"] > 0 else "lower", places]))
    return f"{words}, by {'up to ' if len(found) > 1 else ''}{_size(found, found['change'].abs().max())}"


def _size(rows: pd.DataFrame, value: float) -> str:
    return amount(value, "accuracy" in rows["measure"].iloc[0])
