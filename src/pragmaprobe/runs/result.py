"""What every study and analysis returns."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables
from pragmaprobe.reports.page import Page


@dataclass(frozen=True)
class Analysis:
    """What a study makes of its finished parts."""

    tables: Tables
    finding: str = ""
    """The result in a few sentences."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of a built-in study's page."""
    headline: str = ""
    """The result in one sentence, which opens the page. By default, the finding's first."""


@dataclass(frozen=True)
class Result:
    """A dry run has only the tables `data` and `workload`. In a notebook, a result displays as its page."""

    tables: Tables = field(repr=False)
    finding: str | None = None
    report: Path | None = None
    _draw: Callable[[], Page] | None = field(default=None, repr=False, compare=False)
    headline: str | None = None
    """The finding in one short sentence."""

    @cached_property
    def page(self) -> Page | None:
        return self._draw() if self._draw else None

    @property
    def figures(self) -> dict[str, Figure]:
        return self.page.figures if self.page else {}

    def _repr_html_(self) -> str:
        if self.page is None:
            return "".join(table.to_html(index=False) for table in self.tables.values())
        # A frame keeps the page's style out of the notebook's.
        source = html.escape(self.page.html)
        frame = 'sandbox="allow-scripts allow-downloads" style="width:100%;height:45em;border:0"'
        return f'<iframe {frame} srcdoc="{source}"></iframe>'
