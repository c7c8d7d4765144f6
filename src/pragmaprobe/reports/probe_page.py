"""The probe study's page, laid out from its tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import LAST, Tables, before, by_region, rows_of, short_names, where
from pragmaprobe.reports import probe_figures as figures
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.people_exhibits import layer_exhibit, rating_exhibit
from pragmaprobe.reports.sources import design_section, sources_section
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import VERDICTS, first_seed, intervals, last_layer

_LIMITS = (
    "A probe shows that a factor can be read from the states, not that the model uses it.",
    "No best layer is named, since the folds that score the layers would also have chosen it. A layer is called "
    "significant only by a band that covers all layers at once. The bands are not corrected for the number of models.",
    "On unseen groups or tasks, a probe can succeed by knowing the frames. Only unseen frames rule that out, and only "
    "a lead over the bag of words rules out single words.",
    "Where every sentence has the same state, as at layer 0 in a chat, a probe can only guess, and scores chance.",
    VERDICTS,
)
_PROBES = {"linear": "Linear", "mass_mean": "Mass-mean"}
_METHOD = (
    "The linear probe is a logistic regression with an untuned L2 penalty, and the mass-mean probe picks the nearest "
    "centroid. Both standardise on their training rows. Code length follows Voita and Titov (2020), and selectivity "
    "Hewitt and Liang (2019)."
)


def probe_page(tables: Tables, finding: str, notes: Sequence[str], record: Mapping[str, Any] | None) -> Page:
    tables = first_seed(tables)
    main = "probes" if "probes" in tables else "correlations"
    views = tables[main][["model", "prompt_format"]].drop_duplicates().to_dict("records")
    names = short_names(view["model"] for view in views)
    sections: list[Section] = []
    with house_style():
        for view in views:
            own = {name: where(table, **view) if "model" in table else table for name, table in tables.items()}
            suffix = f"-{list(names).index(view['model']) + 1}-{view['prompt_format']}"
            sections += _sections(own, main, f"{names[view['model']]}, {view['prompt_format']}", suffix)
    if "ratings" in tables:
        sections.append(Section("The ratings", [rating_exhibit(tables["ratings"])]))
    closing = [design_section(tables, notes), Section("Limits", points=_LIMITS), sources_section(record, _METHOD)]
    return Page("pragmaprobe: probes across layers", finding, [*sections, *closing])


def _sections(tables: Tables, main: str, heading: str, suffix: str) -> Iterator[Section]:
    """The words before a region are shown only beside it."""
    regions = by_region(tables, main)
    if len(regions) > 1 and main == "probes":
        caption = (
            "Accuracy in each region, with 95% intervals for each layer. What can be read before a region (dashed) "
            "comes from the earlier words alone. region_contrasts.csv tests the difference."
        )
        yield Section(heading, [Exhibit(caption, figures.regions(tables), f"regions{suffix}", tables=["probes"])])
    shown = [region for region in regions if region not in map(before, regions)]
    for number, region in enumerate(shown, 1):
        own, ending = regions[region], suffix + (f"-{number}" if number > 1 else "")
        exhibits = _exhibits(own, ending) if "probes" in own else []
        if "correlations" in own:
            exhibits.append(layer_exhibit(own, regions.get(before(region), {}), ending))
        yield Section(heading if list(regions) == [LAST] else f"{heading}, at {region!r}", exhibits)


def _exhibits(tables: Tables, suffix: str) -> list[Exhibit]:
    main = tables["probes"]["probe"].iloc[0]
    exhibits = [
        Exhibit(
            "Accuracy, balanced over the cells, with 95% intervals for each layer. Every split holds out whole groups. "
            "A probe trained on one level of another factor is tested on the rest. "
            f"The baselines use the {main} probe.",
            figures.accuracy(tables),
            f"accuracy{suffix}",
            tables=["probes", "baseline_probes"],
        ),
        Exhibit("Accuracy (%) at the last layer.", _last_layer(tables, main)),
    ]
    if "cues" in tables:
        caption = (
            "Cue dominance. The probe is trained on direct acts, where the two factors agree, and tested on indirect "
            "ones, where they part. Under 50%, it follows the other factor."
        )
        exhibits.append(
            Exhibit(
                caption, figures.by_factor(tables, "cues", "cues"), f"cues{suffix}", tables=["cues", "baseline_cues"]
            )
        )
    caption = "How many times shorter than the uniform code the linear probe makes the labels' online code."
    exhibits.append(
        Exhibit(
            caption,
            figures.by_factor(tables, "code_lengths", "compression"),
            f"code-length{suffix}",
            tables=["code_lengths", "baseline_code_lengths"],
        )
    )
    if "selectivity" in tables:
        caption = (
            "Accuracy on unseen groups, less that on a random label for each frame. Near zero, knowing the frames "
            "would explain the probe's success."
        )
        exhibits.append(
            Exhibit(
                caption,
                figures.by_factor(tables, "selectivity", "selectivity"),
                f"selectivity{suffix}",
                tables=["selectivity", "baseline_selectivity"],
            )
        )
    return exhibits


def _last_layer(tables: Tables, main: str) -> pd.DataFrame:
    probes = tables["probes"].groupby("probe", sort=False)
    columns = {_PROBES.get(str(probe), probe): rows for probe, rows in probes} | {
        "Untrained model": rows_of(tables, "baseline_probes", probe=main, baseline="untrained"),
        "Bag of words": rows_of(tables, "baseline_probes", probe=main, baseline="bag of words"),
    }
    keys = last_layer(columns["Linear"])
    shown = {
        name: intervals(last_layer(rows), ["accuracy", "low", "high"], ".0f", 100)
        for name, rows in columns.items()
        if len(rows)
    }
    return pd.DataFrame({"Factor": keys["factor"].tolist(), "Split": keys["split"].tolist(), **shown})
