"""The panels of the studies that tune: each arm's score, and its states during training."""

import re
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes

from pragmaprobe.data.tidy import rows_of, where
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.plots.drawing import curve, level, literal, width
from pragmaprobe.plots.palettes import GREY, colours, model_colours
from pragmaprobe.plots.panel import Colors, Labels, Panel
from pragmaprobe.plots.selection import (
    ModelName,
    Plottable,
    at_region,
    chosen,
    model_names,
    of_arms,
    of_format,
    of_model,
    of_seed,
    of_training_seed,
    tables_of,
)

_METRICS = {
    "accuracy": ("Accuracy (%)", "Change in accuracy\n(points)"),
    "accuracy_without_context": ("Accuracy without\ncontext (%)", "Change in accuracy without\ncontext (points)"),
    "sum_accuracy": ("Accuracy by sum (%)", "Change in accuracy by sum\n(points)"),
    "literal_accuracy": ("Literal accuracy (%)", "Change in literal\naccuracy (points)"),
    "nonliteral_accuracy": ("Non-literal accuracy (%)", "Change in non-literal\naccuracy (points)"),
    "pair_accuracy": ("Both of a pair right (%)", "Change in both of a pair\nright (points)"),
    "margin": ("Gold margin\n(nats per token)", "Change in gold margin\n(nats per token)"),
    "gold_logprob": ("Gold log-probability (nats)", "Change in gold\nlog-probability (nats)"),
    "rs": ("Relative score", "Change in relative score"),
    "lnrs": ("LNRS", "Change in LNRS"),
    "entailment": ("Entailment", "Change in entailment"),
}
STATE_MEASURES = {
    "relative": ("Relative distance", "Change in relative distance"),
    "distance": ("Centroid distance", "Change in centroid distance"),
    "accuracy": ("Probe accuracy (%)", "Change in probe accuracy\n(points)"),
    "cka": ("CKA", "Change in CKA"),
    "shift": ("Shift from the base", "Shift from the base"),
    "crossover": ("Crossover layer", "Change in crossover layer"),
    "descriptive_crossover": ("Descriptive crossover layer", "Change in crossover layer"),
    "test_accuracy": _METRICS["accuracy"],
    "test_accuracy_without_context": _METRICS["accuracy_without_context"],
}
"""The labels of a measure's axis: for its value, and for its change from the base."""


def depth(
    result: Plottable,
    *,
    model: ModelName | None = None,
    prompt_format: str | None = None,
    seed: int | None = None,
    dataset: str | None = None,
    metric: str = "accuracy",
    rule: str | None = None,
    change: bool = False,
    labels: Labels | None = None,
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each arm's score on one test set, with its 95% interval. An arm's seeds stand side by side.

    `metric` and `rule` are values of those columns in the table `depth`; for a judged metric, the rule is the judge.
    `change` draws the paired change from the base instead.
    """
    tables = tables_of(result, "depth", "layer_depth or tuning_study")
    everything = of_arms(tables, "depth", model, prompt_format)
    rows = chosen(chosen(of_training_seed(everything, seed), "dataset", dataset), "metric", metric)
    rows = chosen(rows, "rule", rule)
    first, arms = rows.iloc[0], everything.loc[everything["layers"] != "base", "series"].unique()
    metric, columns = first["metric"], ["value", "low", "high"]
    if change:
        rows, columns = rows[rows["layers"] != "base"], ["difference", "difference_low", "difference_high"]
        if rows["difference"].isna().all():
            raise PragmaprobeError(f"The table 'depth' has no change in {metric} from the base; leave out `change`.")

    panel = Panel(tables, labels, colors, ax, everything["series"].unique())
    palette = panel.palette(arms) | panel.palette(["base"], lambda names: dict.fromkeys(names, GREY))
    _points(panel, rows, columns, palette, 100 if "accuracy" in metric else 1)
    chance = rows_of(tables, "baselines", dataset=first["dataset"], baseline="chance")
    if change:
        level(panel.ax, 0, linestyle="-", linewidth=width(0.8))
    elif metric in ("accuracy", "sum_accuracy", "accuracy_without_context") and len(chance):
        level(panel.ax, 100 * chance["accuracy"].iloc[0], "chance")
    heading = [panel.model(first["model"]), first["prompt_format"], panel.label(first["dataset"])]
    if first["rule"] not in ("per_token", "sum"):
        heading.append(f"by {first['rule']}")
    of_value, of_change = _METRICS.get(metric, (metric, f"Change in {metric}"))
    are_ranges = all(re.fullmatch(r"\d+(-\d+)?|all", name) for name in arms)
    return panel.finish(
        heading, "Tuned layers" if are_ranges else "Model", of_change if change else of_value, legend=legend
    )


def trajectory(
    result: Plottable,
    *,
    model: ModelName | None = None,
    prompt_format: str | None = None,
    seed: int | None = None,
    region: str | None = None,
    factor: str | None = None,
    layer: int | None = None,
    measure: str | None = None,
    dataset: str | None = None,
    change: bool = False,
    labels: Labels | None = None,
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw how a measure moves over the steps of training, in each run of `tuning_study` or `compare`.

    By default it shows the second factor, such as intent, at the last layer. `measure` is one of the table `dynamics`:
    "relative" (the default for several factors), "distance", a probe's "accuracy", "cka", "test_accuracy" and so on.
    `change` draws the paired change from the base, with its 95% band.
    """
    tables = at_region(tables_of(result, "dynamics", "tuning_study or compare"), "dynamics", region)
    if "layers" in tables["dynamics"]:
        everything, default_colours = of_arms(tables, "dynamics", model, prompt_format), colours
        rows = of_training_seed(everything.assign(run=everything["seed"]), seed)
    else:
        everything, default_colours = of_format(tables["dynamics"], prompt_format), model_colours
        everything = everything.assign(series=everything["model"].map(model_names(tables)))
        rows = of_seed(everything if model is None else of_model(tables, everything, model), seed)
    rows = chosen(rows, "measure", measure)
    rows = chosen(rows, "factor", next(reversed(first_two_factors(rows)), "") if factor is None else factor)
    if "dataset" in rows:
        rows = chosen(rows, "dataset", dataset)
    if rows["layer"].notna().any():
        rows = chosen(rows, "layer", rows["layer"].max() if layer is None else layer)
    first = rows.iloc[0]
    if change and rows.loc[rows["step"] > 0, "change"].isna().all():
        raise PragmaprobeError(f"The table 'dynamics' has no change in {first['measure']}; leave out `change`.")

    panel = Panel(tables, labels, colors, ax, everything["series"].unique())
    palette = panel.palette(everything["series"].unique(), default_colours)
    columns, scale = ["change", "low", "high"] if change else ["value"], 100 if "accuracy" in first["measure"] else 1
    line: dict[str, Any] = {"x": "step", "linewidth": width(1), "markersize": rcParams["lines.markersize"]}
    for _, run in rows.groupby(["series", "run"], sort=False):
        arm = run["series"].iloc[0]
        curve(panel.ax, run, columns, palette[arm], scale, label=panel.label(arm), **line)
    if change:
        level(panel.ax, 0)
    heading = [
        panel.model(first["model"]) if "layers" in rows else "",
        first["prompt_format"],
        " - ".join(map(panel.label, first["factor"].split(" - "))) or panel.label(first.get("dataset", "")),
        f"layer {first['layer']}" if pd.notna(first["layer"]) else "",
    ]
    of_value, of_change = STATE_MEASURES[first["measure"]]
    return panel.finish(heading, "Step", of_change if change else of_value, legend=legend)


def first_two_factors(dynamics: pd.DataFrame) -> list[str]:
    """The factors that a study sets against each other, without their difference."""
    factors = [factor for factor in dynamics["factor"].unique() if factor]
    return [factor for factor in factors if " - " not in factor][:2] or factors[:2]


def _points(panel: Panel, rows: pd.DataFrame, columns: list[str], palette: Colors, scale: float) -> None:
    arms = rows["series"].unique()
    for place, arm in enumerate(arms):
        # The base's rows repeat under each seed.
        values = where(rows, series=arm)[columns]
        value, low, high = scale * (values.drop_duplicates() if arm == "base" else values).to_numpy(dtype=float).T
        places = place + np.linspace(-0.35, 0.35, len(value) + 2)[1:-1]
        panel.ax.vlines(places, low, high, color=palette[arm], linewidth=width(1.6))
        panel.ax.plot(places, value, "o", color=palette[arm], clip_on=False)
    names = [panel.label(arm) for arm in arms]
    crowded: dict[str, Any] = {"rotation": 45, "ha": "right"} if len(names) * max(map(len, names)) > 28 else {}
    panel.ax.set_xticks(range(len(names)), list(map(literal, names)), **crowded)
    panel.ax.set_xlim(-0.6, len(names) - 0.4)
