"""Panels of how far tuned models' states lie from their base's, layer by layer."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from pragmaprobe.data.tidy import Tables, rows_of
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.plots.drawing import MINUS, curve
from pragmaprobe.plots.palettes import GREY, colours, model_colours
from pragmaprobe.plots.panel import Colors, Labels, Panel
from pragmaprobe.plots.selection import (
    ModelName,
    Plottable,
    at_region,
    chosen,
    key_of,
    model_names,
    of_arms,
    of_format,
    of_model,
    of_seed,
    of_training_seed,
    one_of,
    tables_of,
)

_SHIFT = f"Shift, ‖tuned {MINUS} base‖ / ‖base‖"
_MEASURES = {
    "cka": (["cka"], "CKA"),
    "cka_standardised": (["cka_standardised"], "CKA, standardised"),
    "shift": (["shift", "shift_low", "shift_high"], _SHIFT),
}
_STUDIES = "compare, layer_depth, tuning_study or refgame_study"


def similarity(
    result: Plottable,
    *,
    model: ModelName | None = None,
    prompt_format: str | None = None,
    seed: int | None = None,
    region: str | None = None,
    measure: str = "cka",
    labels: Labels | None = None,
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw each checkpoint's or arm's CKA with the base over layers, on the stimuli.

    `measure` is "cka", "cka_standardised", or "shift", which has a 95% band and the noise floor. A result of `compare`
    shows each run's last step, of all its models unless `model` names one.
    """
    tables = at_region(tables_of(result, "similarity", _STUDIES), "similarity", region)
    measure = one_of("measure", measure, _MEASURES)
    tuned = _tuned_models(tables, model, prompt_format)
    if "layers" in tuned:
        rows, default_colours = of_training_seed(tuned, seed), colours
        view = {} if "speaker" in rows else key_of(rows, "model", "prompt_format")
    else:
        rows, default_colours = of_seed(tuned if model is None else of_model(tables, tuned, model), seed), model_colours
        view = key_of(rows, "prompt_format")

    panel = Panel(tables, labels, colors, ax, tuned["series"].unique())
    palette = panel.palette(tuned["series"].unique(), default_colours)
    columns, ylabel = _MEASURES[measure]
    lines(panel.ax, rows, columns, palette, names={name: panel.label(name) for name in palette})
    if measure != "shift":
        panel.ax.ticklabel_format(axis="y", useOffset=False)
    elif len(floor := rows_of(tables, "noise_floor", **view)):
        floor = of_seed(floor, seed) if "seed" in floor else floor
        label = f"noise floor ({floor['dtype'].iloc[0]})"
        curve(panel.ax, floor, ["shift"], GREY, label=label, linestyle="--", marker="")
    heading = [panel.model(view.get("model", "")), view.get("prompt_format", "")]
    return panel.finish(heading, "Layer", ylabel, legend=legend)


def shift(
    result: Plottable,
    *,
    model: ModelName | None = None,
    prompt_format: str | None = None,
    seed: int | None = None,
    region: str | None = None,
    dataset: str | None = None,
    labels: Labels | None = None,
    colors: Colors | None = None,
    legend: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """Draw how far each arm's or checkpoint's states moved from the base's over layers, with a 95% band.

    In `layer_depth` and `tuning_study` this is the shift on one test set's questions. Elsewhere it is that on the
    stimuli, which `similarity(result, measure="shift")` draws for any study.
    """
    tables = getattr(result, "tables", result)
    if dataset is None and isinstance(tables, Mapping) and "shift" not in tables and "similarity" in tables:
        options: dict[str, Any] = {"region": region, "labels": labels, "colors": colors, "legend": legend, "ax": ax}
        return similarity(result, model=model, prompt_format=prompt_format, seed=seed, measure="shift", **options)
    tables = at_region(tables_of(result, "shift", "layer_depth or tuning_study"), "shift", region)
    arms = of_arms(tables, "shift", model, prompt_format)
    rows = chosen(of_training_seed(arms, seed), "dataset", dataset)

    panel = Panel(tables, labels, colors, ax, arms["series"].unique())
    palette = panel.palette(arms["series"].unique())
    lines(panel.ax, rows, ["shift", "low", "high"], palette, names={name: panel.label(name) for name in palette})
    first = rows.iloc[0]
    heading = [panel.model(first["model"]), first["prompt_format"], panel.label(first["dataset"])]
    return panel.finish(heading, "Layer", _SHIFT, legend=legend)


def lines(
    axis: Axes,
    rows: pd.DataFrame,
    columns: Sequence[str],
    palette: Colors,
    scale: float = 1,
    *,
    names: Labels | None = None,
) -> None:
    """Draw a curve for each checkpoint and seed. Those of one `series` share its colour and its name."""
    checkpoint: Any = [name for name in ("series", "model", "run", "seed") if name in rows]
    for _, own in rows.groupby(checkpoint, sort=False):
        series = own["series"].iloc[0]
        curve(axis, own, columns, palette[series], scale, label=names[series] if names else series)


def _tuned_models(tables: Tables, model: ModelName | None, prompt_format: str | None) -> pd.DataFrame:
    """The rows of all that share one base and format, with their names in the column `series`."""
    rows = tables["similarity"]
    if "speaker" in rows:
        if model is not None or prompt_format is not None:
            raise PragmaprobeError("The referential game has one model in one format; leave out both options.")
        # In this order, DPO and SFT have the colours that they have in the other studies.
        return rows.assign(series=rows["speaker"]).sort_values("series", kind="stable")
    if "layers" in rows:
        return of_arms(tables, "similarity", model, prompt_format)
    own = of_format(rows if model is None else of_model(tables, rows, model), prompt_format)
    rows = chosen(rows, "prompt_format", own["prompt_format"].iloc[0])
    if "step" in rows:
        steps = rows["step"].fillna(-1)
        rows = rows[steps == steps.groupby([rows["model"], rows["run"]]).transform("max")]
    return rows if "series" in rows else rows.assign(series=rows["model"].map(model_names(tables)))
