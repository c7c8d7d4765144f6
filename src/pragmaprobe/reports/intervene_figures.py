"""The figures of `intervene`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pragmaprobe.data.tidy import arm_names, ci_columns, where
from pragmaprobe.plots.drawing import curve, level, title
from pragmaprobe.plots.palettes import GREY, LEVEL_COLOURS, colours
from pragmaprobe.reports.forest import forest, row_height
from pragmaprobe.reports.style import finish, panels, wrapped_panels

_PALE = "#aaaaaa"
_ROLES = {**colours(("form", "intent")), "shuffled": _PALE}
_LABELS = {"intent": "intent", "form": "form", "shuffled": "shuffled labels"}
_SPANS = {
    "context": "The context's last token",
    "utterance": "The whole utterance",
    "last": "The prompt's last token",
    "reply": "That and the readings' tokens",
}
_GRAFTS = {"tuned into base": LEVEL_COLOURS[0], "base into tuned": LEVEL_COLOURS[1], "scrambled into base": _PALE}
_METRICS = {
    "accuracy": ("Change in accuracy (points)", 100),
    "margin": ("Change in the gold's lead (nats per token)", 1),
}


def lens_figure(rows: pd.DataFrame) -> Figure:
    figure, ((margins, gap),) = panels(1, 2)
    for context, colour in zip(("literal", "implied"), LEVEL_COLOURS, strict=False):
        label = "literal context" if context == "literal" else "non-literal context"
        curve(margins, rows, ci_columns(f"{context}_margin"), colour, label=label)
    curve(gap, rows, ("separation", "low", "high"), _ROLES["intent"], label="their difference")
    shuffled = (rows["shuffled_min"], rows["shuffled_max"])
    gap.fill_between(rows["layer"], *shuffled, color=_PALE, alpha=0.6, linewidth=0, label=_LABELS["shuffled"])
    for axis, label in ((margins, "Implied against literal (nats)"), (gap, "Separation (nats)")):
        level(axis, 0)
        axis.set_ylabel(label)
    return finish(figure)


def steering_figure(rows: pd.DataFrame, columns: Sequence[str], label: str) -> Figure:
    layers = rows.groupby("layer")
    figure, axes = wrapped_panels(len(layers), 2.1, sharey=True)
    for axis, (layer, own) in zip(axes, layers, strict=True):
        unedited = own.drop_duplicates(["direction", "shuffle"]).assign(strength=0.0, **dict.fromkeys(columns, 0.0))
        _role_curves(
            axis, pd.concat([own, unedited]).sort_values("strength").assign(layer=lambda t: t["strength"]), columns
        )
        axis.xaxis.set_major_locator(MaxNLocator(5))
        axis.set_xlabel("Strength (spreads)")
        title(axis, f"Layer {layer}")
    return finish(figure, None, label)


def erasure_figure(rows: pd.DataFrame) -> Figure:
    labels = list(dict.fromkeys(rows["layers"]))
    figure, axes = panels(2, 2, row_height(len(labels), 4), sharey=True)
    palette = {"unerased": "#000000"} | {_LABELS[role]: _ROLES[role] for role in _LABELS}
    unerased, named = where(rows, direction="intent").assign(series="unerased"), rows["direction"].map(_LABELS)
    measures = {
        "The training groups' probe (%)": (ci_columns("probe_after"), ci_columns("probe_before")),
        "A new probe (%)": (ci_columns("new_probe_after"), ci_columns("new_probe_before")),
        "Change in separation (nats)": (["change", "low", "high"], None),
        "KL on neutral text (nats)": (ci_columns("kl"), None),
    }
    for axis, (name, (columns, before)) in zip(axes.flat, measures.items(), strict=True):
        if before:
            forest(axis, unerased, "layers", labels, before, palette)
        # The shuffles' own scatter is what matters, and their intervals would hide it.
        shown = rows.assign(series=named, **{end: rows[end].mask(rows["shuffle"] > 0) for end in columns[1:]})
        forest(axis, shown, "layers", labels, columns, palette, 100 if before else 1)
        axis.axvline(50 if before else 0, color=GREY, linestyle=":", linewidth=1)
        axis.set_xlabel(name)
        axis.xaxis.set_major_locator(MaxNLocator(5))
    return finish(figure, None, "Erased layers")


def patching_figure(rows: pd.DataFrame) -> Figure:
    spans = [span for span in _SPANS if span in set(rows["span"])]
    along = rows[rows["direction"].isin(_LABELS)]
    figure, axes = wrapped_panels(len(spans) + bool(len(along)), 2.1)
    columns = ("recovered", "low", "high")
    # Before anything is drawn, or the first panel's limits would cut off the others.
    for axis in axes[1 : len(spans)]:
        axis.sharey(axes[0])
    for axis, span in zip(axes, spans, strict=False):
        curve(axis, where(rows, span=span, direction="whole"), columns, LEVEL_COLOURS[0], 100, label="whole states")
        curve(
            axis, where(rows, span=span, direction="scrambled"), columns, GREY, 100, label="scrambled", linestyle="--"
        )
        level(axis, 0)
        title(axis, _SPANS[span])
    if len(along):
        _role_curves(axes[-1], along, columns, 100)
        title(axes[-1], "The same, along one direction")
    for axis in axes:
        axis.set_xlabel("Layer")
    return finish(figure, None, "Recovered (%)")


def token_figure(rows: pd.DataFrame) -> Figure:
    shares = 100 * rows.pivot(index="layer", columns="token", values="recovered")
    counts = rows.groupby("token")["pairs"].max()
    ticks = [f"{token}\n({counts[token]})" for token in shares.columns]
    figure = _map(shares.set_axis(ticks, axis=1), "Recovered (%)", least=5)
    figure.axes[0].set(xlabel="Token of the utterance, from its end (pairs that have it)", ylabel="Layer")
    return figure


def heads_figure(rows: pd.DataFrame) -> Figure:
    figure = _map(rows.pivot(index="head", columns="block", values="contribution"), "Contribution to the gap")
    top = rows[rows["top"]]
    figure.axes[0].scatter(top["block"] - 1, top["head"], marker="x", color="black", s=22)
    figure.axes[0].set(xlabel="Block", ylabel="Head")
    return figure


def graft_figure(rows: pd.DataFrame, sweep: pd.DataFrame) -> Figure:
    windows = rows[rows["graft"] != "tuned"].assign(series=lambda table: table["graft"])
    labels = list(dict.fromkeys(windows["layers"]))
    figure, axes = panels(len(_METRICS), 1 + bool(len(sweep)), row_height(len(labels), 3), sharex="row")
    for row, (metric, (name, scale)) in zip(axes, _METRICS.items(), strict=True):
        forest(row[0], where(windows, metric=metric), "layers", labels, ("change", "low", "high"), _GRAFTS, scale)
        gain = scale * where(rows, graft="tuned", metric=metric)["change"].item()
        row[0].axvline(gain, color=GREY, linestyle="--", linewidth=1, label="the whole tuned model")
        row[0].set_ylabel("Grafted blocks")
        if len(sweep):
            arms = where(sweep, metric=metric)
            arms = arms.assign(arm=arm_names(arms, arms), series="tuned on these blocks alone")
            order = list(dict.fromkeys(arms["arm"]))
            forest(row[1], arms, "arm", order, ci_columns("difference"), {arms["series"].iloc[0]: "#000000"}, scale)
            row[1].set_ylabel("Depth sweep")
        for axis in row:
            axis.axvline(0, color=GREY, linestyle=":", linewidth=1)
            axis.set_xlabel(name)
    return finish(figure, None)


def _role_curves(axis: Axes, rows: pd.DataFrame, columns: Sequence[str], scale: float = 1) -> None:
    for role in reversed(_LABELS):
        for _, own in where(rows, direction=role).groupby("shuffle"):
            thin: dict[str, Any] = {"linewidth": 0.8, "marker": ""} if role == "shuffled" and len(own) > 1 else {}
            curve(
                axis,
                own,
                columns[:1] if role == "shuffled" else columns,
                _ROLES[role],
                scale,
                label=_LABELS[role],
                **thin,
            )
    level(axis, 0)


def _map(values: pd.DataFrame, label: str, least: float = 0) -> Figure:
    """The colours span at least `least` either way, so that next to nothing looks like it."""
    figure, ((axis,),) = panels(1, 1, min(1.3 + 0.16 * len(values), 7))
    figure.set_figwidth(min(max(2 + 0.3 * values.shape[1], 5.2), 9.7))
    most = max(np.nanmax(np.abs(values.to_numpy())), least) or 1
    figure.colorbar(
        axis.imshow(values, cmap="PuOr_r", vmin=-most, vmax=most, aspect="auto", origin="lower"), label=label
    )
    for ticks, names in ((axis.set_xticks, values.columns), (axis.set_yticks, values.index)):
        step = -(-len(names) // 32)
        ticks(range(0, len(names), step), names[::step], fontsize=8)
    return figure
