"""The lines, bands and words that panels are made of. Their sizes follow matplotlib's rcParams."""

from collections.abc import Iterable, Sequence
from textwrap import fill
from typing import Any

import pandas as pd
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pragmaprobe.plots.palettes import GREY

MINUS = "\N{MINUS SIGN}"
PAGE_LINE_WIDTH = 1.3
TEX_ESCAPES = str.maketrans(
    {mark: f"\\{mark}" for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", MINUS: "$-$", "²": r"\textsuperscript{2}", "‖": r"$\|$"}
    # After the end of a table's row, these would be taken for its options.
    | {"[": "{[}", "]": "{]}", "*": "{*}"}
    | dict.fromkeys(map(chr, [*range(32), 127]), " ")
)


def curve(
    axis: Axes,
    rows: pd.DataFrame,
    columns: Sequence[str],
    colour: str,
    scale: float = 1,
    *,
    x: str = "layer",
    label: str | None = None,
    **line: Any,
) -> None:
    """Draw a measure over layers or steps, and leave a gap where it is undefined.

    `columns` name the value, and the two ends of its band if it has one.
    """
    places = rows[x].to_numpy(dtype=float)
    value, *ends = scale * rows[list(columns)].to_numpy(dtype=float).T
    style: dict[str, Any] = {"color": colour, "marker": ".", "markersize": rcParams["lines.markersize"] / 2}
    axis.plot(places, value, label=label and literal(label), **style | line)
    if ends and len(rows) == 1:
        axis.vlines(places, *ends, color=colour)
    elif ends:
        axis.fill_between(places, *ends, color=colour, alpha=0.18, linewidth=0)
    axis.xaxis.set_major_locator(MaxNLocator(6 if x == "layer" else 5, integer=True, min_n_ticks=1))


def level(axis: Axes, height: float, label: str | None = None, **line: Any) -> None:
    """Draw a line of reference, such as chance or zero."""
    style: dict[str, Any] = {"color": GREY, "linestyle": ":", "linewidth": width(1)}
    axis.axhline(height, label=label and literal(label), **style | line)


def title(axis: Axes, *parts: str) -> None:
    axis.set_title(literal(fill(", ".join(filter(None, parts)), 34)))


def width(on_a_page: float) -> float:
    """Scale a line's width on our pages, in points, to the user's own `lines.linewidth`."""
    return float(on_a_page * rcParams["lines.linewidth"] / PAGE_LINE_WIDTH)


def literal(text: str) -> str:
    """Escape a text so that matplotlib shows it as it is written: a "$" in a user's file name is no formula."""
    # Escapes also hold in a legend that the user makes later, and leave the user's own formulas alone.
    if rcParams["text.usetex"]:
        return "\n".join(line.translate(TEX_ESCAPES) for line in text.split("\n"))
    return text.replace("$", r"\$") if rcParams["text.parse_math"] else text


def legend_entries(axes: Iterable[Axes]) -> dict[str, Any]:
    """The first artist that bears each label."""
    entries: dict[str, Any] = {}
    for axis in axes:
        artists: list[Any] = [*axis.lines, *axis.collections, *axis.containers, *axis.patches]
        for artist in artists:
            # matplotlib's own labels start like this. A user's may start with "_" too, and must still show.
            if (label := str(artist.get_label() or "")) and not label.startswith(("_child", "_nolegend", "_container")):
                entries.setdefault(label, artist)
    return entries
