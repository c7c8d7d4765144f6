"""One self-contained HTML page."""

import base64
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.progress import say
from pragmaprobe.reports.lettering import font_notice
from pragmaprobe.reports.style import render


@dataclass(frozen=True)
class Browser:
    """Questions with their answers and verdicts, to open and search."""

    questions: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Gallery:
    """Rounds of the referential game. They name their images by number."""

    thumbnails: Sequence[str]
    """JPEG files, in base64."""
    rounds: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Exhibit:
    """A figure, a table of formatted cells, or the data of a widget. A figure is saved under `name`."""

    caption: str
    content: Figure | pd.DataFrame | Browser | Gallery | Mapping[str, Any]
    name: str = ""
    prose: bool = False
    """A table's cells are running text, and wrap."""


@dataclass(frozen=True)
class Section:
    title: str
    exhibits: Sequence[Exhibit] = ()
    points: Sequence[str] = ()


@dataclass(frozen=True)
class Page:
    title: str
    finding: str
    sections: Sequence[Section]

    @property
    def figures(self) -> dict[str, Figure]:
        exhibits = (exhibit for section in self.sections for exhibit in section.exhibits)
        return {exhibit.name: exhibit.content for exhibit in exhibits if isinstance(exhibit.content, Figure)}

    @cached_property
    def html(self) -> str:
        images = {
            name: {"png": base64.b64encode(self._pictures[name]).decode(), "inches": figure.get_figwidth()}
            for name, figure in self.figures.items()
        }
        return filled("page.html", page=self, images=images, font_notice=self._font_notice)

    def files(self) -> dict[str, bytes]:
        """By their names in a run folder."""
        pictures = {f"figures/{name}.png": picture for name, picture in self._pictures.items()}
        drawings = {f"figures/{name}.pdf": render(figure, "pdf", settled=True) for name, figure in self.figures.items()}
        return pictures | drawings | {"report.html": self.html.encode()}

    @cached_property
    def _font_notice(self) -> str:
        return font_notice(self.figures.values())

    @cached_property
    def _pictures(self) -> dict[str, bytes]:
        if self._font_notice:
            say(self._font_notice)
        return {name: render(figure, "png") for name, figure in self.figures.items()}


def filled(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("pragmaprobe.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.tests["browser"] = lambda content: isinstance(content, Browser)
    environment.tests["gallery"] = lambda content: isinstance(content, Gallery)
    return environment.get_template(template).render(**values)
