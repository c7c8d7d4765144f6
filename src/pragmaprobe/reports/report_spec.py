"""All that a page needs beside the tables and run.json, in a form that can be stored."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, cast

from pragmaprobe.data.tidy import FORMAT_ORDER, LAST, Tables, by_region, short_names, without
from pragmaprobe.reports.audit_page import audit_page
from pragmaprobe.reports.check_page import check_page
from pragmaprobe.reports.compare_page import compare_page
from pragmaprobe.reports.crossover_page import crossover_page
from pragmaprobe.reports.depth_page import depth_page
from pragmaprobe.reports.evaluate_page import evaluate_page
from pragmaprobe.reports.human_page import human_page
from pragmaprobe.reports.intervene_page import intervene_page
from pragmaprobe.reports.lnrs_page import lnrs_page
from pragmaprobe.reports.own_page import Exhibits, own_page
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.probe_page import probe_page
from pragmaprobe.reports.prompting_page import prompting_page
from pragmaprobe.reports.refgame_page import refgame_page
from pragmaprobe.reports.settings_text import repeating_command, settings_text
from pragmaprobe.reports.sources import set_names
from pragmaprobe.reports.surprisal_page import surprisal_page
from pragmaprobe.reports.terms import PAPERS
from pragmaprobe.reports.texts import EXAMPLE
from pragmaprobe.reports.trace_page import trace_page
from pragmaprobe.reports.tune_page import tune_page
from pragmaprobe.reports.tuning_page import tuning_page

_PAGES: dict[str, Callable[..., Page]] = {
    "check-items": check_page,
    "compare": compare_page,
    "crossover": crossover_page,
    "evaluate": evaluate_page,
    "human-study": human_page,
    "intervene": intervene_page,
    "judge-audit": audit_page,
    "layer-depth": depth_page,
    "lnrs": lnrs_page,
    "probe": probe_page,
    "prompting": prompting_page,
    "refgame": refgame_page,
    "surprisal": surprisal_page,
    "trace": trace_page,
    "tune": tune_page,
    "tuning-study": tuning_page,
}
STUDIES = tuple(_PAGES)
_MAIN = {"crossover": "distances", "compare": "similarity"}
"""The studies whose page is drawn once for each region, with the table that lists those."""
_MAIN_FIGURES = {"crossover": ["crossover"], "surprisal": ["effects", "people"], "intervene": ["steering", "graft"]}
"""Where that is not the page's first."""
_CLOSING = 3
"""The sections that end those pages: the design, the limits and the sources."""
FROM_STATES = "states_hash"
"""In the run.json of an analysis of plain arrays, which knows no model."""
_HIDDEN = (
    "Texts and images, and the replies that may quote them, are left off this page and the tables: for a set with no "
    "open licence, or by --hide-texts. The study's command with --show-texts shows them."
)


@dataclass(frozen=True)
class ReportSpec:
    study: str
    finding: str
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Further arguments of the study's page. They are stored, so their names are part of the run format."""
    headline: str = ""
    """Empty in a run that was made before there were any. Its page then opens on the finding."""
    checks: Sequence[Sequence[str]] = ()
    """Each is a claim, its outcome and a detail."""
    methods: Mapping[str, str] = field(default_factory=dict)
    """methods.md and references.bib, by name."""

    def page(self, tables: Tables, record: Mapping[str, Any] | None, exhibits: Exhibits | None = None) -> Page:
        """`exhibits` are those of a user's own study."""
        if record and self.study not in _PAGES:
            page = own_page(tables, self.finding, record, exhibits)
        else:
            known = None if not record or FROM_STATES in record else record
            draw = partial(_PAGES[self.study], finding=self.finding, record=known, **without(self.facts, EXAMPLE))
            page = _by_region(tables, _MAIN[self.study], draw) if self.study in _MAIN else draw(tables=tables)
            page = page.led_by(_main_figures(self.study, tables)) if self.headline else page
        page = replace(page, tables=tables, headline=self.headline, paper=PAPERS.get(self.study, ""))
        page = replace(page, checks=self.checks, example=self.facts.get(EXAMPLE) or (), methods=self.methods)
        if record and self.headline:
            page = replace(page, models=list(short_names(record.get("models", ())).values()), sets=set_names(record))
        if record and "commands" in record:
            page = replace(page, command=repeating_command(record), settings=settings_text(record))
        if record and record.get("texts_hidden"):
            return replace(page, sections=[*page.sections, Section("Hidden texts", points=[_HIDDEN])])
        return page


def _main_figures(study: str, tables: Tables) -> Sequence[str]:
    if study == "compare" and not {"contrasts", "dynamics"} & set(tables):
        # With neither answers nor steps, the headline speaks of the distances.
        return [f"distance-changes-{each}" for each in FORMAT_ORDER]
    return _MAIN_FIGURES.get(study, ())


def _by_region(tables: Tables, main: str, draw: Callable[..., Page]) -> Page:
    pages = {region: draw(tables=own) for region, own in by_region(tables, main).items()}
    first, sections = next(iter(pages.values())), []
    sliders: dict[str, Exhibit] = {}
    if list(pages) == [LAST]:
        return first
    for number, (region, page) in enumerate(pages.items(), 1):
        for section in page.sections[:-_CLOSING]:
            exhibits = section.exhibits
            if number > 1:
                exhibits = [replace(each, name=each.name and f"{each.name}-region-{number}") for each in exhibits]
            if slider := next((each for each in exhibits if isinstance(each.content, Mapping)), None):
                sliders[region] = slider
            exhibits = [each for each in exhibits if not isinstance(each.content, Mapping)]
            sections.append(replace(section, title=f"{section.title}, at {region!r}", exhibits=exhibits))
    if sliders:
        sections.append(Section("Layer by layer", [_one_slider(sliders)]))
    return replace(first, sections=[*sections, *first.sections[-_CLOSING:]])


def _one_slider(sliders: Mapping[str, Exhibit]) -> Exhibit:
    """The regions join the formats in its menu, so that a pinned sentence can be followed through them all."""
    contents = {region: cast(Mapping[str, Any], each.content) for region, each in sliders.items()}
    planes = [
        plane | {"format": f"{plane['format']}, at {region!r}"}
        for region, content in contents.items()
        for plane in content["planes"]
    ]
    return replace(next(iter(sliders.values())), content={**next(iter(contents.values())), "planes": planes})
