"""Lay a page's figures out again for a journal: in a column's width, in its font, with the author's own labels."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, MaxNLocator

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.plots.drawing import legend_entries
from pragmaprobe.progress import say
from pragmaprobe.reports.lettering import fitted_fonts
from pragmaprobe.reports.page import Page
from pragmaprobe.reports.style import FONT_SIZE, house_style
from pragmaprobe.sentences import listed

CM_PER_INCH, POINTS_PER_INCH = 2.54, 72
WIDTHS, FONT_SIZES = (4, 50), (4, 24)
TALLEST = 24
"""In cm."""
_NARROWEST_PLOT, _LABELS = 8, 4.5
"""In ems: the least width of a plot, and the room for the numbers and the label beside it."""


@dataclass(frozen=True)
class Journal:
    width: float | None = None
    """In cm."""
    font_size: float | None = None
    font: str | None = None
    labels: Mapping[str, str] = field(default_factory=dict)
    """New words for old ones, wherever a figure shows them."""
    omit: Sequence[str] = ()
    """A panel whose title holds one of these is left out."""

    def __post_init__(self) -> None:
        for flag, value, (least, most) in (
            ("--width", self.width, WIDTHS),
            ("--font-size", self.font_size, FONT_SIZES),
        ):
            if value is not None and not least <= value <= most:
                raise PragmaprobeError(f"{flag} takes {least} to {most}, in {'cm' if flag == '--width' else 'points'}.")
        if not all(each.strip() for each in (*self.labels, *self.omit)):
            raise PragmaprobeError("--label and --omit need the words that a figure shows.")
        if self.font:
            try:
                font_manager.findfont(font_manager.FontProperties(family=[self.font]), fallback_to_default=False)
            except ValueError:
                raise PragmaprobeError(
                    f"The font {self.font!r} is not installed. Name one that is, or serif, or STIXGeneral, which is "
                    "like Times."
                ) from None

    def lay_out(self, page: Page) -> Page:
        """It changes the page's figures in place. A figure that would lose all its panels keeps them."""
        if self == Journal():
            return page
        with house_style():
            panels = {name: _panels(figure) for name, figure in page.figures.items()}
            self._require_known(page, [panel.title for own in panels.values() for panel in own])
            for name, figure in page.figures.items():
                kept = [each for each in panels[name] if not self._omits(each.title)]
                self._lay_out(figure, panels[name], kept or panels[name])
        if tall := [name for name, figure in page.figures.items() if figure.get_figheight() * CM_PER_INCH > TALLEST]:
            say(f"Taller than a page, at over {TALLEST} cm: {listed(tall)}. Use a larger --width, or --omit panels.")
        return replace(page, zoom=FONT_SIZE / (self.font_size or FONT_SIZE))

    def _omits(self, title: str) -> bool:
        return any(_pattern([words]).search(title) for words in self.omit)

    def _renamed(self, text: str) -> str:
        """All at once, so that two labels can change places."""
        new = {" ".join(old.split()): words for old, words in self.labels.items()}
        return _pattern(list(new)).sub(lambda found: new[" ".join(found[0].split())], text) if new else text

    def _require_known(self, page: Page, titles: list[str]) -> None:
        shown = [text.get_text() for figure in page.figures.values() for text in _texts(figure)]
        for words in (each for each in self.labels if not any(map(_pattern([each]).search, shown))):
            raise PragmaprobeError(f"--label: no figure shows {words!r}. Write it as the figure does, case included.")
        for words in (each for each in self.omit if not any(map(_pattern([each]).search, titles))):
            known = "; ".join(list(dict.fromkeys(filter(None, titles)))[:8])
            raise PragmaprobeError(f"--omit: no panel's title holds {words!r}. Some titles are: {known}.")

    def _lay_out(self, figure: Figure, panels: list["_Panel"], kept: list["_Panel"]) -> None:
        size, columns_before = self.font_size or FONT_SIZE, 1 + max(each.column for each in panels)
        width = self.width / CM_PER_INCH if self.width else figure.get_figwidth()
        plot_height = figure.get_figheight() / (1 + max(each.row for each in panels)) * size / FONT_SIZE
        labels = [text.get_text() for legend in figure.legends for text in legend.get_texts()]
        entries = legend_entries(each.axis for each in kept)
        parents = _remove(figure, [each.axis for each in panels if each not in kept])
        figure.legends.clear()
        self._restyle(figure, size)
        em, measure = size / POINTS_PER_INCH, partial(_inches, figure)

        # Rows of words, as in a forest plot, need their room beside every panel.
        ticks = [measure(each) for panel in kept for each in _worded_ticks(panel.axis.yaxis)]
        beside = min(max([*ticks, 0]), 0.4 * width) + _LABELS * em
        # Panels that measure different things each have a label of several lines.
        if len({each.ylabel for each in kept}) == len(kept) > 2:
            beside += 4 * em
        bars = 5 * em * bool(parents)
        fitting = int((width - bars) / (_NARROWEST_PLOT * em + beside) + 0.25)
        # A colour bar that serves a row or a column must stay beside it.
        is_fixed = len(parents) > 1 and any(len(each) > 1 for each in parents)
        grid = _arranged(kept, columns_before if is_fixed else max(min(fitting, columns_before), 1))
        rows, columns = len(grid), max(map(len, grid))
        plot_width = (width - bars) / columns - beside
        if not any(ticks) and not any(each.axis.images for each in kept):
            plot_height = min(max((0.8 if rows == 1 else 0.5) * plot_width + 4 * em, 13 * em), plot_height)
        self._place(figure, grid, plot_width, plot_height - 4 * em, 0.4 * width)
        height = rows * plot_height + 2 * em
        height += self._add_legend(figure, {name: entries[name] for name in labels if name in entries}, width, size)
        figure.set_size_inches(width, height)
        figure.set_layout_engine(ConstrainedLayoutEngine(w_pad=0.02, h_pad=0.03))
        _settle(figure, [each.axis for each in kept])

    def _restyle(self, figure: Figure, size: float) -> None:
        for axis in figure.axes:
            axis.tick_params(labelsize=size, labelfontfamily=self.font, length=0.3 * size, pad=0.25 * size)
            for scale in (axis.xaxis, axis.yaxis):
                if words := _worded_ticks(scale):
                    scale.set_ticks(scale.get_majorticklocs(), [self._renamed(each.get_text()) for each in words])
            for text in (axis.title, axis.xaxis.label, axis.yaxis.label, *axis.texts):
                text.set_text(self._renamed(text.get_text()))
        for text in _texts(figure):
            text.set_fontsize(size)
            if self.font:
                text.set_fontfamily([self.font])

    def _place(self, figure: Figure, grid: list[list["_Panel"]], width: float, height: float, ticks: float) -> None:
        """A label is said once for a row or a column of panels that share it."""
        places = figure.add_gridspec(len(grid), max(map(len, grid)))
        for row, line in enumerate(grid):
            for column, panel in enumerate(line):
                axis, left = panel.axis, line[column - 1] if column else None
                below = grid[row + 1][column] if row + 1 < len(grid) and column < len(grid[row + 1]) else None
                above = grid[row - 1][column] if row else None
                axis.set_subplotspec(places[row, column])
                texts = {
                    axis.title: ""
                    if _repeats(above, panel, "title") or _repeats(left, panel, "title")
                    else panel.title,
                    axis.xaxis.label: "" if _repeats(below, panel, "xlabel") else panel.xlabel,
                    axis.yaxis.label: "" if _repeats(left, panel, "ylabel") else panel.ylabel,
                }
                for text, words in texts.items():
                    text.set_text(self._renamed(words))
                    _wrap(figure, text, height if text is axis.yaxis.label else width)
                axis.tick_params(
                    labelbottom=not (below and axis.get_shared_x_axes().joined(axis, below.axis)),
                    labelleft=not (left and axis.get_shared_y_axes().joined(axis, left.axis)),
                )
                if wrapped := [_wrap(figure, each, ticks) for each in _worded_ticks(axis.yaxis)]:
                    axis.set_yticks(axis.get_yticks(), wrapped)

    def _add_legend(self, figure: Figure, entries: Mapping[str, Any], width: float, size: float) -> float:
        """Below the panels, in as many columns as fit. Gives its height in inches."""
        font = font_manager.FontProperties(family=[self.font] if self.font else None, size=size)
        for columns in range(len(entries), 0, -1):
            style = {"prop": font, "columnspacing": 1, "handlelength": 1.5, "borderaxespad": 0.1}
            legend = figure.legend(
                entries.values(), map(self._renamed, entries), loc="outside lower center", ncols=columns, **style
            )
            for text in legend.get_texts():
                _wrap(figure, text, width - 4 * size / POINTS_PER_INCH)
            box = legend.get_window_extent(_renderer(figure))
            if box.width / figure.dpi <= width - 0.05 or columns == 1:
                return box.height / figure.dpi
            legend.remove()
        return 0


@dataclass(frozen=True, eq=False)
class _Panel:
    """Its labels include those that its row or its column bears for it."""

    axis: Axes
    row: int
    column: int
    title: str
    xlabel: str
    ylabel: str


def _panels(figure: Figure) -> list[_Panel]:
    places = {
        axis: spec for axis in figure.axes if (spec := axis.get_subplotspec()) and axis.get_label() != "<colorbar>"
    }
    at = {(spec.rowspan.start, spec.colspan.start): axis for axis, spec in places.items()}

    def first(axes: list[Axes], label: Callable[[Axes], str]) -> str:
        return next(filter(None, map(label, axes)), "")

    panels = []
    for (row, column), axis in sorted(at.items()):
        in_column = [at[each] for each in sorted(at) if each[1] == column]
        in_row = [at[each] for each in sorted(at) if each[0] == row]
        title = first([axis, *in_column[: in_column.index(axis)]], Axes.get_title)
        xlabel = first([axis, *in_column[::-1], *map(at.__getitem__, sorted(at, reverse=True))], Axes.get_xlabel)
        panels.append(_Panel(axis, row, column, title, xlabel, first([axis, *in_row], Axes.get_ylabel)))
    return panels


def _remove(figure: Figure, omitted: list[Axes]) -> list[list[Axes]]:
    """A colour bar goes with the last of its panels. Gives the panels of each bar that stays."""
    bars = {axis: vars(axis)["_colorbar_info"] for axis in figure.axes if "_colorbar_info" in vars(axis)}
    for info in bars.values():
        info["parents"] = [each for each in info["parents"] if each not in omitted]
    for axis in (*omitted, *(bar for bar, info in bars.items() if not info["parents"])):
        figure.delaxes(axis)
    return [info["parents"] for info in bars.values() if info["parents"]]


def _arranged(panels: list[_Panel], most_columns: int) -> list[list[_Panel]]:
    """A grid keeps its rows if they fit, is turned on its side if that fits, and is otherwise wrapped."""
    rows, columns = (sorted({getattr(each, side) for each in panels}) for side in ("row", "column"))
    if len(columns) <= most_columns:
        return [[each for each in panels if each.row == row] for row in rows]
    if 1 < len(rows) <= most_columns and len(panels) == len(rows) * len(columns):
        return [[each for each in panels if each.column == column] for column in columns]
    step = math.ceil(len(panels) / math.ceil(len(panels) / most_columns))
    return [panels[start : start + step] for start in range(0, len(panels), step)]


def _repeats(other: _Panel | None, panel: _Panel, label: Literal["title", "xlabel", "ylabel"]) -> bool:
    return other is not None and getattr(other, label) == getattr(panel, label)


def _settle(figure: Figure, axes: list[Axes]) -> None:
    """Only a drawing shows how large each plot is. Fit its words to that, and give a squeezed plot its height back."""
    for _ in range(2):
        with fitted_fonts(figure):
            figure.draw_without_rendering()
        for axis in figure.axes:
            box = axis.get_window_extent()
            if axis.get_label() != "<colorbar>" or box.width > box.height:
                for text in (axis.title, axis.xaxis.label):
                    _wrap(figure, text, box.width / figure.dpi + 0.05)
                _part_ticks(figure, axis.xaxis)
            _wrap(figure, axis.yaxis.label, max(box.height / figure.dpi, 1) + 0.1)
        lacking = max(_least_height(figure, axis) - axis.get_window_extent().height / figure.dpi for axis in axes)
        rows = len({spec.rowspan.start for axis in axes if (spec := axis.get_subplotspec())})
        figure.set_figheight(figure.get_figheight() + rows * max(lacking, 0))


def _least_height(figure: Figure, axis: Axes) -> float:
    words, em = _worded_ticks(axis.yaxis), float(axis.title.get_fontsize()) / POINTS_PER_INCH
    lines = max((each.get_text().count("\n") + 1 for each in words), default=0)
    return max(len(words) * (1.2 * lines + 0.2) * em, (3 if words else 8) * em)


def _part_ticks(figure: Figure, scale: Axis) -> None:
    """Numbers that would touch become fewer, and words are turned."""
    low, high = sorted(scale.get_view_interval())
    shown = [each for each in scale.get_majorticklabels() if each.get_text() and low <= each.get_position()[0] <= high]
    if len(shown) < 2:
        return
    room = scale.axes.get_window_extent().width / figure.dpi / len(shown)
    em = float(shown[0].get_fontsize()) / POINTS_PER_INCH
    if words := _worded_ticks(scale):
        wrapped = [_wrap(figure, each, room - em / 3) for each in words]
        fits = max(_inches(figure, each) for each in words) <= room - em / 3
        turned = [_wrap(figure, each, 8 * em if room > 2.6 * em else math.inf) for each in words]
        look: dict[str, Any] = {"rotation": 0 if fits else 90, "horizontalalignment": "center"}
        # Of many narrow columns, as in a map over tokens, only some can be named.
        step = math.ceil(1.2 * em / room)
        scale.set_ticks(scale.get_majorticklocs()[::step], (wrapped if fits else turned)[::step], **look)
    elif scale.get_scale() == "linear" and max(_inches(figure, each) for each in shown) > room - em / 3:
        whole = all(float(each).is_integer() for each in scale.get_majorticklocs())
        scale.set_major_locator(MaxNLocator(max(len(shown) // 2, 2), integer=whole, min_n_ticks=1))


def _wrap(figure: Figure, text: Text, width: float) -> str:
    """Break it between words, or after a hyphen, into lines of at most so many inches."""
    lines, unbroken = [""], re.sub(r"(?<=\S[-_/])\n", "", text.get_text()).replace("\n", " ")
    for word in re.findall(r"\S+?(?:[-_/](?=[^\W\d])|\s+|$)", unbroken):
        if lines[-1] and _inches(figure, text, (lines[-1] + word).strip()) > width:
            lines.append("")
        lines[-1] += word
    text.set_text("\n".join(line.strip() for line in lines))
    return text.get_text()


def _inches(figure: Figure, text: Text, words: str | None = None) -> float:
    """The length of its longest line, or of other words in its font."""
    lines, font = (text.get_text() if words is None else words).split("\n"), text.get_fontproperties()
    return max(_renderer(figure).get_text_width_height_descent(line, font, False)[0] for line in lines) / figure.dpi


def _renderer(figure: Figure) -> Any:
    canvas = figure.canvas if isinstance(figure.canvas, FigureCanvasAgg) else FigureCanvasAgg(figure)
    return canvas.get_renderer()


def _worded_ticks(scale: Axis) -> list[Text]:
    """Those of an axis whose ticks were set one by one."""
    if not isinstance(scale.get_major_locator(), FixedLocator):
        return []
    ticks, places = scale.get_major_ticks(), list(scale.get_majorticklocs())
    for tick, words in zip(ticks, scale.get_major_formatter().format_ticks(places), strict=True):
        tick.label1.set_text(words)
    return [tick.label1 for tick in ticks]


def _texts(figure: Figure) -> list[Text]:
    ticks = [each for axis in figure.axes for scale in (axis.xaxis, axis.yaxis) for each in _worded_ticks(scale)]
    return [*figure.findobj(Text), *ticks]


def _pattern(phrases: Sequence[str]) -> re.Pattern[str]:
    """Whole words, the longest first, also across a line break. "Instruct" is no word of "135M-Instruct"."""
    escaped = (r"\s+".join(map(re.escape, each.split())) for each in sorted(phrases, key=len, reverse=True))
    return re.compile(rf"(?<![\w-])(?:{'|'.join(escaped)})(?![\w-])")
