"""One Axes, with the user's own names and colours for what is drawn on it."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from matplotlib.axes import Axes

from pragmaprobe.data.tidy import LAST, Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.plots.drawing import legend_entries, literal, title
from pragmaprobe.plots.palettes import colours
from pragmaprobe.plots.selection import model_names, one_of, values_of

Labels = Mapping[str, str]
Colors = Mapping[str, Any]


class Panel:
    """Make it after all other checks, so that a wrong name leaves no empty figure behind."""

    def __init__(
        self, tables: Tables, labels: Labels | None, colors: Colors | None, ax: Axes | None, arms: Iterable[str] = ()
    ) -> None:
        self._models, regions = model_names(tables), values_of(tables, "region")
        self._region = regions[0] if len(regions) == 1 and regions != [LAST] and "means" not in tables else ""
        self._labels, self._colors = (
            {self._short(name): value for name, value in (given or {}).items()} for given in (labels, colors)
        )
        # Any name in the result will do, so that one dict serves all its panels.
        known = [*values_of(tables, "factor", "speaker", "series", "dataset"), *arms, *self._models, *regions]
        known += values_of({"means": tables["means"]}, "condition") if "means" in tables else []
        if "arms" in tables:
            known.append("base")
        for name in (*self._labels, *self._colors):
            one_of("factor, model, arm or test set", name, map(self._short, known))
        if ax is not None and not isinstance(ax, Axes):
            raise PragmaprobeError(f"ax must be one matplotlib Axes, and not a {type(ax).__name__}.")
        self.ax = _new_axes() if ax is None else ax

    def label(self, name: str) -> str:
        """What the user calls a factor, a model, an arm or a test set."""
        return str(self._labels.get(self._short(name), name))

    def model(self, name: str) -> str:
        """As `label`, with a model's short name where the user gave it none."""
        return self.label(self._short(name))

    def palette(
        self, names: Iterable[str], default: Callable[[Iterable[str]], Mapping[str, str]] = colours
    ) -> dict[str, Any]:
        """The user's colour for each name, or else its default one."""
        defaults = default(dict.fromkeys(names))
        return {name: self._colors.get(self._short(name), colour) for name, colour in defaults.items()}

    def finish(self, heading: Iterable[str], xlabel: str, ylabel: str, *, legend: bool) -> Axes:
        """Label the axes, and say in the title which rows are shown. A title of the user's stays."""
        if not any(self.ax.get_title(side) for side in ("left", "center", "right")):
            title(self.ax, *heading, self.label(self._region))
        self.ax.set(xlabel=literal(xlabel), ylabel=literal(ylabel))
        if legend and (entries := legend_entries([self.ax])):
            self.ax.legend(entries.values(), entries.keys())
        return self.ax

    def _short(self, name: str) -> str:
        return self._models.get(name, name)


def _new_axes() -> Axes:
    # pyplot picks a backend and keeps its figures alive, which pages have no use for.
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]
