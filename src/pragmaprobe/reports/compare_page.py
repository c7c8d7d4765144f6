"""The compare study's page, laid out from its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, short_names, where
from pragmaprobe.plots.palettes import model_colours
from pragmaprobe.reports.change_exhibits import change_exhibits
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import design_section, sources_section
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import first_seed, intervals, last_layer

_LIMITS = (
    "These measures show how the states changed, not that the model's behaviour follows them.",
    "Shift, direction and transfer assume that the models descend from one set of weights. Two models of one "
    "architecture that were trained apart pass that check, and those measures mean nothing for them.",
    "Intervals cover the draw of the sentences, and a change is called reliable by a band over all layers. The bands "
    "are not corrected for the number of checkpoints. A condition's interval is across its checkpoints. It covers "
    "the variation in training only if each comes from a run of its own, and steps of one run get none.",
    "The noise floor is the shift between two runs of the base that differ only in batching. A shift near it is "
    "rounding, and a layer that differs by no more than rounding has no change.",
)
_METHOD = "CKA follows Kornblith et al. (2019), with the unbiased HSIC of Song et al. (2012)."


def compare_page(
    tables: Tables,
    finding: str,
    base: str,
    conditions: Mapping[str, str],
    notes: Sequence[str],
    record: Mapping[str, Any] | None,
) -> Page:
    tables = first_seed(tables)
    labels = short_names([base, *conditions.values()])
    palette = model_colours(dict.fromkeys(labels[condition] for condition in conditions.values()))
    series = {model: labels[condition] for model, condition in conditions.items()}
    sections = []
    with house_style():
        for prompt_format in tables["similarity"]["prompt_format"].unique():
            own = {
                name: where(table, prompt_format=prompt_format).assign(
                    series=table["condition"].map(labels) if name == "conditions" else table["model"].map(series)
                )
                for name, table in tables.items()
                if "prompt_format" in table
            }
            exhibits = [*change_exhibits(own, palette, f"-{prompt_format}"), _summary(own["similarity"])]
            sections.append(Section(f"Against {labels[base]}, {prompt_format}", exhibits))
    closing = [design_section(tables, notes), Section("Limits", points=_LIMITS), sources_section(record, _METHOD)]
    return Page("pragmaprobe: checkpoints against their base", finding, [*sections, *closing])


def _summary(similarity: pd.DataFrame) -> Exhibit:
    rows = last_layer(similarity)
    table = {
        "Model": rows["model"].tolist(),
        "CKA": intervals(rows, ["cka"], ".3f"),
        "CKA, standardised": intervals(rows, ["cka_standardised"], ".3f"),
        "Shift": intervals(rows, ["shift", "shift_low", "shift_high"], ".3g"),
    }
    return Exhibit("The last layer.", pd.DataFrame(table))
