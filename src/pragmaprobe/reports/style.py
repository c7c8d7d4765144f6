"""What all figures share."""

import io
import itertools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import Any, Literal

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.colors import hsv_to_rgb, to_hex
from matplotlib.figure import Figure

from pragmaprobe.reports.lettering import OWN_FONT, fitted_fonts, installed_files

GREY = "#555555"
# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#000000")
LEVEL_COLOURS = (*_COLOURS[2:], *_COLOURS[:2])
_GOLDEN = (5**0.5 - 1) / 2
_STYLE: dict[Any, Any] = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.family": [OWN_FONT],
    "font.size": 9,
    "legend.frameon": False,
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


def colours(labels: Iterable[str]) -> dict[str, str]:
    return dict(zip(labels, _unending(_COLOURS), strict=False))


def model_colours(models: Iterable[str]) -> dict[str, str]:
    """The first two colours are those of form and intent, so they come last."""
    return dict(zip(models, _unending(LEVEL_COLOURS), strict=False))


def _unending(first: Iterable[str]) -> Iterator[str]:
    """No colour comes twice, or a legend could not tell two labels apart. Steps by the golden ratio spread the hues."""
    yield from first
    for step in itertools.count():
        yield to_hex(hsv_to_rgb(((0.76 + step * _GOLDEN) % 1, 0.8, (0.55, 0.75, 0.95)[step % 3])))


def panels(rows: int, columns: int, height: float = 2.5, **sharing: Any) -> tuple[Figure, Any]:
    figure = Picture(figsize=(max(3.1 * columns, 4.8) + 0.4, height * rows + 0.5), layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False, **sharing)


def wrapped_panels(count: int, height: float = 2.5, **sharing: Any) -> tuple[Figure, list[Axes]]:
    figure, axes = panels(-(-count // 3), min(count, 3), height, **sharing)
    for spare in axes.flat[count:]:
        spare.remove()
    return figure, list(axes.flat[:count])


def render(figure: Figure, kind: Literal["png", "pdf"], *, settled: bool = False) -> bytes:
    """Solving the layout takes as long as the drawing, so a figure that is `settled` by an earlier one keeps it."""
    buffer, layout = io.BytesIO(), figure.get_layout_engine()
    with house_style():
        figure.set_layout_engine(None if settled else layout)
        figure.savefig(buffer, format=kind, dpi=170, metadata={"CreationDate": None} if kind == "pdf" else None)
    figure.set_layout_engine(layout)
    return buffer.getvalue()
