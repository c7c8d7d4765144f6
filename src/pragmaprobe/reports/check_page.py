"""The page of `check-items`."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables
from pragmaprobe.reports.page import Exhibit, Page, Section

_LIMITS = (
    "A check that is not passed is a warning. Some factors are made of their words, as a question mark makes a "
    "question. Then a probe that reads the factor shows nothing about meaning.",
    "The checks of length and words train a linear probe on some items, and test it on the others. They fail where it "
    "is significantly above chance, after a correction for their number. With few items, they can miss a giveaway.",
    "Never keep or drop an item for how the model under study does on it. The effect that you then report would be "
    "too large.",
)


def check_page(tables: Tables, finding: str, record: Mapping[str, Any]) -> Page:
    checks, sections = tables["checks"], []
    for passes, title in ((False, "To mend"), (True, "Passed")):
        if len(rows := checks[checks["passes"] == passes]):
            table = pd.DataFrame({"Check": rows["check"], "What was found": rows.get("detail", rows["summary"])})
            sections.append(Section(title, [Exhibit(f"{len(rows)} of {len(checks)} checks.", table, prose=True)]))
    sections += [
        Section("Limits", points=_LIMITS),
        Section("Source", points=[*filter(None, [record["data"]["credit"]])]),
    ]
    return Page("pragmaprobe: checks of the stimuli", finding.partition("\n")[0], sections)
