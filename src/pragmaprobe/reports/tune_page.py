"""The page of one training run."""

from collections.abc import Mapping
from typing import Any

from pragmaprobe.data.tidy import Tables
from pragmaprobe.reports import sweep_sections as sweep
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import headed
from pragmaprobe.reports.style import house_style


def tune_page(tables: Tables, finding: str, record: Mapping[str, Any]) -> Page:
    ((own, _, _),) = sweep.by_condition(tables, "objective")
    with house_style():
        exhibits = [*sweep.training(own, ""), Exhibit("The questions.", headed(tables["data"]))]
    sources = sweep.sources(record, "SFT and DPO follow Wu et al. (2024).")
    return Page("pragmaprobe: tuning", finding, [Section("Training", exhibits), sources])
