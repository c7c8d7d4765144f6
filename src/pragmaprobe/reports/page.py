"""One self-contained HTML page."""

import base64
import gzip
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables
from pragmaprobe.progress import say
from pragmaprobe.reports.lettering import font_notice
from pragmaprobe.reports.style import render
from pragmaprobe.reports.table_files import as_csv
from pragmaprobe.reports.terms import Glossary

_PIXELS_PER_INCH = 105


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
    tables: Sequence[str] | None = None
    """The names of the tables that hold a figure's numbers, of which the run may lack some. None means all."""


@dataclass(frozen=True)
class Section:
    title: str
    exhibits: Sequence[Exhibit] = ()
    points: Sequence[str] = ()

    @property
    def is_filled(self) -> bool:
        return bool(self.exhibits or self.points)


@dataclass(frozen=True)
class Page:
    title: str
    finding: str
    sections: Sequence[Section]
    headline: str = ""
    models: Sequence[str] = ()
    sets: Sequence[str] = ()
    paper: str = ""
    """The one whose design the study follows."""
    tables: Tables = field(default_factory=dict, repr=False)
    """The run's, from which each figure's numbers can be saved."""
    command: str = ""
    settings: str = ""
    """The content of the file that the command reads."""
    checks: Sequence[Sequence[str]] = ()
    """Each is a claim, its outcome and a detail."""
    example: Sequence[Sequence[str]] = ()
    """One item's texts, each after its label."""
    methods: Mapping[str, str] = field(default_factory=dict)
    """methods.md and references.bib, by name."""
    zoom: float = 1
    """How much larger than on paper the figures are shown."""

    @property
    def figures(self) -> dict[str, Figure]:
        exhibits = (exhibit for section in self.sections for exhibit in section.exhibits)
        return {exhibit.name: exhibit.content for exhibit in exhibits if isinstance(exhibit.content, Figure)}

    def led_by(self, names: Sequence[str]) -> "Page":
        """Move the main figure to the top, into a section with no title: the first of these, or else of all."""
        figures = [(own, each) for own in self.sections for each in own.exhibits if isinstance(each.content, Figure)]
        if not figures:
            return self
        section, main = next((pair for name in names for pair in figures if pair[1].name == name), figures[0])
        caption = f"{section.title}{'' if section.title.endswith('?') else '.'} {main.caption}"
        rest = [replace(own, exhibits=[each for each in own.exhibits if each is not main]) for own in self.sections]
        return replace(self, sections=[Section("", [replace(main, caption=caption)]), *rest])

    @cached_property
    def html(self) -> str:
        exhibits = {each.name: each for section in self.sections for each in section.exhibits}
        images = {
            name: {
                "number": number,
                "png": base64.b64encode(self._pictures[name]).decode(),
                "width": round(_PIXELS_PER_INCH * self.zoom * figure.get_figwidth()),
                "files": [f"{name}.pdf", *(f"{table}.csv" for table in self.tables_of(exhibits[name]))],
            }
            for number, (name, figure) in enumerate(self.figures.items(), 1)
        }
        shown = {table for name in images for table in self.tables_of(exhibits[name])}
        files = {f"{name}.pdf": drawing for name, drawing in self._drawings.items()}
        files |= {f"{name}.csv": as_csv(table) for name, table in self.tables.items() if name in shown}
        files |= {"settings.toml": self.settings.encode()} if self.settings else {}
        files |= {name: text.encode() for name, text in self.methods.items()}
        packed = {name: base64.b64encode(gzip.compress(own, 6, mtime=0)).decode() for name, own in files.items()}
        explain = Glossary().new_in
        return filled(
            "page.html", page=self, images=images, packed=packed, font_notice=self._font_notice, explain=explain
        )

    def tables_of(self, exhibit: Exhibit) -> list[str]:
        return [name for name in (self.tables if exhibit.tables is None else exhibit.tables) if name in self.tables]

    def files(self) -> dict[str, bytes]:
        """By their names in a run folder."""
        pictures = {f"figures/{name}.png": picture for name, picture in self._pictures.items()}
        drawings = {f"figures/{name}.pdf": drawing for name, drawing in self._drawings.items()}
        return pictures | drawings | {"report.html": self.html.encode()}

    @cached_property
    def _font_notice(self) -> str:
        return font_notice(self.figures.values())

    @cached_property
    def _drawings(self) -> dict[str, bytes]:
        return {name: render(self.figures[name], "pdf", settled=True) for name in self._pictures}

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
