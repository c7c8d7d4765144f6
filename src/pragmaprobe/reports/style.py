"""What all figures on a page share: the style, the grid of panels, and one legend."""

import io
from contextlib import AbstractContextManager
from typing import Any, Literal

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure

from pragmaprobe.plots.drawing import PAGE_LINE_WIDTH, legend_entries
from pragmaprobe.reports.lettering import OWN_FONT, fitted_fonts, installed_files

FONT_SIZE = 9
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.family": [OWN_FONT],
    "font.size": FONT_SIZE,
    "legend.frameon": False,
    "lines.linewidth": PAGE_LINE_WIDTH,
    "figure.constrained_layout.use": False,
    "pdf.fonttype": 42,
    # A "$" in a user's file name is text.
    "text.parse_math": False,
}


class Picture(Figure):
    """A figure that finds fonts for its letters, and shows in a notebook without pyplot."""

    def draw(self, renderer: RendererBase) -> None:
        with fitted_fonts(self):
            super().draw(renderer)

    def _repr_png_(self) -> bytes:
        return render(self, "png")


def fonts() -> list[str]:
    """The font files that a figure's look can depend on."""
    return installed_files()


def house_style() -> AbstractContextManager[None]:
    """The user's own settings stay out, so that a figure depends on its tables alone."""
    return matplotlib.style.context(["default", _STYLE])


def panels(rows: int, columns: int, height: float = 2.5, **sharing: Any) -> tuple[Figure, Any]:
    figure = Picture(figsize=(max(3.1 * columns, 4.8) + 0.4, height * rows + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def wrapped_panels(count: int, height: float = 2.5, **sharing: Any) -> tuple[Figure, list[Axes]]:
    columns = 2 if count == 4 else min(count, 3)
    figure, axes = panels(-(-count // columns), columns, height, **sharing)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def finish(figure: Figure, xlabel: str | None = "Layer", ylabel: str | None = None) -> Figure:
    """Label the outer axes alone, and give each label in any panel one entry in one legend."""
    for axis in figure.axes:
        place = axis.get_subplotspec()
        if xlabel and place:
            axis.set_xlabel(xlabel if place.is_last_row() else "")
        if ylabel and place:
            axis.set_ylabel(ylabel if place.is_first_col() else "")
    if entries := legend_entries(figure.axes):
        columns = max(int(figure.get_figwidth() / (0.6 + 0.065 * max(map(len, entries)))), 1)
        figure.set_figheight(figure.get_figheight() + 0.2 * -(-len(entries) // columns))
        figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=columns)
    return figure


def render(figure: Figure, kind: Literal["png", "pdf"], *, settled: bool = False) -> bytes:
    """Solving the layout takes as long as the drawing, so a figure that is `settled` by an earlier one keeps it."""
    buffer, layout = io.BytesIO(), figure.get_layout_engine()
    with house_style():
        figure.set_layout_engine(None if settled else layout)
        figure.savefig(buffer, format=kind, dpi=170, metadata={"CreationDate": None} if kind == "pdf" else None)
    figure.set_layout_engine(layout)
    return buffer.getvalue()
