"""The layer-depth study's page, laid out from its tables and run.json."""

from collections.abc import Mapping, Sequence
from typing import Any

from pragmaprobe.data.tidy import Tables
from pragmaprobe.reports import sweep_sections as sweep
from pragmaprobe.reports.depth_scores import judged_sections
from pragmaprobe.reports.page import Page, Section
from pragmaprobe.reports.style import house_style

_RANGES = (
    "A range that starts later also has fewer weights, and all ranges of a method share one learning rate. So a "
    "difference between ranges does not by itself show that a skill lives in certain layers. Ranges of equal width "
    "(--window) separate depth from size."
)
_SOURCE = "The design follows the layer-depth experiment of Wu et al. (2024), who scored free answers with a judge."


def depth_page(tables: Tables, finding: str, notes: Sequence[str], record: Mapping[str, Any]) -> Page:
    sections = []
    with house_style():
        for own, condition, suffix in sweep.by_condition(tables, "layers"):
            sections += [
                Section(f"Answers{condition}", sweep.answers(own, suffix)),
                Section(f"Hidden states{condition}", [sweep.shift(own, suffix)]),
                Section(f"Before and after, on the stimuli{condition}", sweep.changes(own, suffix), notes),
                Section(f"Training{condition}", sweep.training(own, suffix)),
                Section(f"Tests{condition}", [sweep.tests(own, "the largest range of its method")]),
                Section(f"What tuning fixed and broke{condition}", sweep.flips(own)),
            ]
    sections += [
        *judged_sections(tables, record, by_layer=True),
        sweep.controls(tables),
        Section("Limits", points=[*sweep.LIMITS, _RANGES]),
        sweep.sources(record, _SOURCE),
    ]
    return Page("pragmaprobe: tuning by layer depth", finding, sections)
