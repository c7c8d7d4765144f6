"""Paths through training, and conditions against each other, for `compare` and for `tuning-study`.

In the tables, `series` names each condition, `run` tells its runs apart, and `rival` is what it is tested against.
"""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, INCONCLUSIVE, NO_EFFECT, where
from pragmaprobe.reports import path_figures as figures
from pragmaprobe.reports.page import Exhibit
from pragmaprobe.reports.path_figures import Palette, View
from pragmaprobe.reports.views import amount, interval, typical_detectable
from pragmaprobe.sentences import at_layers

MOST_IN_A_MAP = 6
_NAMES = {
    "accuracy": "the {factor} probe's accuracy",
    "relative": "the relative distance of {factor}",
    "distance": "the distance of {factor}",
    "shift": "the shift from the base",
    "test_accuracy": "accuracy on {dataset}",
    "test_accuracy_without_context": "accuracy on {dataset} without the context",
}
_BAND = (
    "Seeds and items are resampled together. Between two models, the 95% bands cover all steps, layers, measures and "
    "pairs of models at once."
)


def measure_name(row: Any) -> str:
    return _NAMES[row.measure].format(factor=row.factor, dataset=row.dataset)


def path_exhibits(dynamics: pd.DataFrame, palette: Palette, suffix: str) -> Iterator[Exhibit]:
    if dynamics["measure"].isin(["test_accuracy", "crossover"]).any():
        caption = (
            "Against the step, with a line for each run; step 0 is the base. Without the context, a model sees the "
            "options alone. The crossover is the layer from which the second factor lies ahead of the first. It is "
            "filled, with its 95% interval, where it is significant. A hollow one often arises from noise."
        )
        yield Exhibit(caption, figures.overall(dynamics, palette), f"dynamics-overall{suffix}", tables=["dynamics"])
    caption = (
        "The middle and the last layer against the step, with a line for each run. Distances are in the standardised "
        "space, and CKA is with the base. dynamics.csv has every layer."
    )
    yield Exhibit(caption, figures.by_layer(dynamics, palette), f"dynamics{suffix}", tables=["dynamics"])


def contrast_exhibits(contrasts: pd.DataFrame, base: str, suffix: str) -> Iterator[Exhibit]:
    """`base` is the rival that stands for the untuned model."""
    between = contrasts[contrasts["rival"] != base]
    if len(between):
        caption = (
            f"Models against each other, at equal steps. {_BAND} The detectable difference is the smallest that the "
            "test had an 80% chance to find, as a median over the steps and layers where a difference is not ruled out."
        )
        yield Exhibit(caption, pd.DataFrame(_verdicts(between)), prose=True)
    paths = contrasts[contrasts.groupby(["series", "rival"])["step"].transform("nunique") > 1]
    pairs = paths.groupby(["series", "rival"], sort=False).ngroup()
    if len(layered := paths[pairs < MOST_IN_A_MAP].dropna(subset="layer")):
        caption = (
            "Layer by step: each model less its rival, as a mean over runs. A dot marks a significant difference. "
            f"{_BAND} Against the base, each panel has its own."
        ) + (f" These are the first {MOST_IN_A_MAP} comparisons." if pairs.max() >= MOST_IN_A_MAP else "")
        yield Exhibit(
            caption, figures.step_map(layered, _main_measures(layered)), f"step-map{suffix}", tables=["model_contrasts"]
        )
    if len(drawn := paths[(paths["rival"] != base) & (pairs < MOST_IN_A_MAP)]):
        caption = f"Differences between models against the step, at the last layer where a measure has layers. {_BAND}"
        yield Exhibit(
            caption,
            figures.differences(drawn, _main_measures(drawn)),
            f"differences{suffix}",
            tables=["model_contrasts"],
        )


def _main_measures(rows: pd.DataFrame) -> list[tuple[str, View]]:
    """Of the factors, the second one's probe, and its lead over the first."""
    views = rows[["measure", "factor", "dataset"]].drop_duplicates()
    shown = [
        where(views, measure="accuracy").head(2).tail(1),
        views[views["measure"].isin(["relative", "distance"])].tail(1),
        views[views["factor"] == ""],
    ]
    return [
        (_capitalised(measure_name(view).removeprefix("the ")), view._asdict())
        for view in pd.concat(shown).itertuples(index=False)
    ]


def _verdicts(contrasts: pd.DataFrame) -> Iterator[dict[str, str]]:
    for (series, rival, *_), rows in contrasts.groupby(["series", "rival", "measure", "factor", "dataset"], sort=False):
        last, effects = next(rows.tail(1).itertuples()), rows[rows["verdict"] == EFFECT]
        in_points = "accuracy" in str(last.measure)
        verdict = INCONCLUSIVE
        if len(effects):
            onset = f", first at step {effects['step'].min()}" if rows["step"].nunique() > 1 else ""
            verdict = EFFECT + (f" {at_layers(effects['layer'])}" if pd.notna(last.layer) else "") + onset
        elif (rows["verdict"] == NO_EFFECT).all():
            verdict = f"{NO_EFFECT} beyond {amount(rows['bound'].max(), in_points)}"
        ends = rows[["change", "band_low", "band_high"]].iloc[-1]
        yield {
            "Models": f"{series} against {rival}",
            "Measure": measure_name(last).removeprefix("the "),
            "Verdict": verdict,
            "Detectable": amount(typical_detectable(rows), in_points),
            "At the last step and layer": interval(100 * ends, "+z.1f") if in_points else interval(ends, "+z.3f"),
        }


def _capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]
