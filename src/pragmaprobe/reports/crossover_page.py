"""The crossover study's page, laid out from its tables."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, headlines, rows_of, short_names, where
from pragmaprobe.reports import crossover_figures as figures
from pragmaprobe.reports import scatter
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import design_section, sources_section
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import VERDICTS, first_seed, intervals, last_layer

_LIMITS = (
    "A distance shows that a factor is prominent in the states, not that the model uses it. Finding no crossover "
    "does not show that there is none: read the band.",
    "The claim rests on one view, fixed in advance: chat (raw where there is no template) in the standardised space. "
    "Each band covers all layers of one view of one model, and is not corrected for the number of views or models.",
    "As raw text, the last token is the punctuation mark, which gives the form away. So early layers put form ahead "
    "by construction. The bare format removes the mark, and in a chat the last token is the same for all sentences.",
    "Plain centroid distances are biased upward by noise, and their intervals do not remove that. The "
    "cross-validated distance is free of it.",
    VERDICTS,
)
_METHOD = (
    "The measures in the PCA plane follow Mazzaccara and Bernardi (2026). The other views and the controls are ours."
)


def crossover_page(
    tables: Tables,
    finding: str,
    levels: scatter.Levels,
    texts: Sequence[str] | None,
    notes: Sequence[str],
    record: Mapping[str, Any] | None,
) -> Page:
    tables = first_seed(tables)
    names = short_names(tables["distances"]["model"].unique())
    factors = list(levels)
    slider = Exhibit(
        "Each layer has its own PCA and its own scale. The components' signs follow the layer before.",
        scatter.slider(tables, levels, texts),
    )
    with house_style():
        sections = [
            _papers_test(tables, names, levels),
            _claim(tables, names, factors),
            Section("Layer by layer", [slider], _undefined(tables["variance"], names)),
            _views(tables, names, factors),
            _baselines(tables, names, factors),
        ]
    closing = [design_section(tables, notes), Section("Limits", points=_LIMITS), sources_section(record, _METHOD)]
    return Page(f"pragmaprobe: {' against '.join(factors)} across layers", finding, [*sections, *closing])


def _papers_test(tables: Tables, names: Mapping[str, str], levels: scatter.Levels) -> Section:
    cells = last_layer(where(tables["cells"], space="pca"))
    exhibits = [
        Exhibit(
            "Each model's last layer, in its first two principal components.",
            scatter.last_plane(tables, levels),
            "scatter",
            tables=["points", "stimuli"],
        ),
        Exhibit(
            "The distance between each factor's centroids in that plane, with 95% intervals. A relative distance is "
            "divided by the mean distance between the cells.",
            figures.bars(tables["distances"]),
            "bars",
            tables=["distances"],
        ),
        Exhibit(
            "The distances between the cells' centroids in that plane: absolute, then relative. Rank 1 is the nearest "
            "pair. Absolute distances depend on each model's own scale.",
            _cell_distances(headlines(cells), names),
        ),
    ]
    if [len(own) for own in levels.values()] == [2, 2]:
        one, other = levels.values()
        shared = "request" if "request" in (*one, *other) else other[-1]
        pair = [f"{level} / {shared}" for level in one] if shared in other else [f"{shared} / {each}" for each in other]
        rows = where(cells, first=pair[0], second=pair[1])
        table = _keys(rows, names) | {
            "Distance": intervals(rows, ["distance"], ".3g"),
            "Relative": intervals(rows, ["relative", "low", "high"], ".2f"),
            "Rank of 6": intervals(rows, ["rank"], ".0f"),
        }
        caption = f"From {pair[0]} to {pair[1]}, in each format."
        if set(levels) == {"form", "intent"} and shared == "request":
            caption += " In the paper, tuning takes the requests from rank 6 to 1."
        exhibits.append(Exhibit(caption, pd.DataFrame(table)))
    if len(levels) > 1:
        lead = " - ".join(list(levels)[1::-1])
        changes = rows_of(tables, "distance_changes", measure="relative", factor=lead)
        if len(changes):
            changes = last_layer(changes).sort_values("space", key=lambda spaces: spaces != "pca", kind="stable")
            table = _keys(changes, names) | {
                "Space": changes["space"].tolist(),
                "Base": intervals(changes, ["base_value"], "+.2f"),
                "This model": intervals(changes, ["value"], "+.2f"),
                "Change": intervals(changes, ["change", "low", "high"], "+.2f"),
            }
            caption = (
                f"The relative distance of {lead} at the last layer, and its paired change from the base with a 95% "
                "interval."
            )
            if lead == "intent - form":
                caption += (
                    " The paper, which does not say how it fed its sentences in, finds it below zero in base models "
                    "and above zero in tuned ones."
                )
            exhibits.append(Exhibit(caption, pd.DataFrame(table)))
    return Section("The paper's test: the last layer", exhibits)


def _cell_distances(cells: pd.DataFrame, names: Mapping[str, str]) -> pd.DataFrame:
    columns = []
    for (model, prompt_format), rows in cells.groupby(["model", "prompt_format"], sort=False):
        shown = [
            "undefined"
            if pd.isna(row["rank"])
            else f"{row['distance']:.3g}"
            + (f" ({row['relative']:.2f})" if pd.notna(row["relative"]) else "")
            + f", rank {row['rank']}"
            for _, row in rows.iterrows()
        ]
        pairs = (rows["first"] + " to " + rows["second"]).tolist()
        columns.append(pd.Series(shown, pairs, name=f"{names[model]}, {prompt_format}"))
    return pd.concat(columns, axis=1).reset_index(names="Cells")


def _claim(tables: Tables, names: Mapping[str, str], factors: Sequence[str]) -> Section:
    caption = "Centroid distances in the standardised space, with 95% intervals for each layer."
    if len(factors) == 1:
        return Section(
            "Across layers",
            [
                Exhibit(
                    caption, figures.headline(tables, factors), "crossover", tables=["distances", "baseline_distances"]
                )
            ],
        )
    caption += (
        " Below: the difference of the cross-validated squared distances, as a share of the layer's variance, with a "
        "95% band that covers all layers at once. A crossover is claimed only where that band lies below zero at one "
        "layer and above zero at a later one."
    )
    controls = tables["controls"][tables["controls"]["kind"] != "view"]
    table = {
        "Model": controls["model"].map(names),
        "Control": controls["control"],
        "Survived": [
            {True: "yes", False: "no"}.get(each, "n/a") for each in controls["survives"].astype(object).fillna("")
        ],
        "Found": controls["detail"],
    }
    explained = (
        "A crossover survives a null if the factor exceeds it where it leads. With no crossover, there is nothing to "
        "survive."
    )
    exhibits = [
        Exhibit(
            caption,
            figures.headline(tables, factors),
            "crossover",
            tables=["distances", "leads", "baseline_distances", "baseline_leads"],
        )
    ]
    if "advantages" in tables:
        caption = (
            f"How much further {factors[1]} leads {factors[0]} in each model than in a rival: the sentences' word "
            "counts, an untrained model, or the base. The 95% band is paired, and covers all layers at once."
        )
        exhibits.append(Exhibit(caption, figures.advantages(tables["advantages"]), "advantages", tables=["advantages"]))
        explained += (
            f" It survives a rival if that band lies above zero at most of the layers where {factors[1]} leads, and "
            "below zero at none of them."
        )
    exhibits.append(Exhibit(explained, pd.DataFrame(table)))
    return Section("Can a crossover be claimed?", exhibits)


def _views(tables: Tables, names: Mapping[str, str], factors: Sequence[str]) -> Section:
    exhibits = []
    if len(factors) > 1:
        rows = tables["crossovers"]
        table = _keys(rows, names) | {
            "Space": rows["space"].tolist(),
            "Claimed": [_layers(*row) for row in rows[["layer", "low", "high"]].to_numpy()],
            "Lead lost by": [_layer(layer, "") for layer in rows["reverts"]],
            "Descriptive": [
                _layer(row[0]) if pd.isna(row[3]) else _described(*row[:3])
                for row in rows[["descriptive", "descriptive_low", "descriptive_high", "share_without"]].to_numpy()
            ],
            "Resamples with none": intervals(rows, ["share_without"], ".0%"),
        }
        caption = (
            "A claimed layer's interval holds the layers between the band's two sides. The descriptive crossover is "
            f"the first layer from which the plain distance of {factors[1]} stays above that of {factors[0]}; on noise "
            "it fires half the time. In its interval, a resample with none counts as later than every layer."
        )
        exhibits += [
            Exhibit(caption, pd.DataFrame(table)),
            Exhibit(
                "The simultaneous 95% band in every view.",
                figures.bands(tables["leads"], factors),
                "bands",
                tables=["leads"],
            ),
        ]
    for number, (model, rows) in enumerate(tables["distances"].groupby("model", sort=False), 1):
        caption = f"{names[model]}: centroid distances in every view, with 95% intervals."
        exhibits.append(Exhibit(caption, figures.curves(rows), f"curves-{number}", tables=["distances"]))
    caption = "Where one dimension holds much of the variance, it rules the PCA plane and the full space."
    return Section(
        "Formats and spaces",
        [*exhibits, Exhibit(caption, figures.widest(tables["variance"]), "widest", tables=["variance"])],
    )


def _baselines(tables: Tables, names: Mapping[str, str], factors: Sequence[str]) -> Section:
    exhibits = []
    if "nulls" in tables:
        caption = (
            "With its labels permuted, a factor's distance stays under the dashed line at every layer 95% of the time. "
            "This tests these very sentences: a difference in wording counts as an effect."
        )
        exhibits.append(Exhibit(caption, figures.nulls(tables["nulls"], factors), "nulls", tables=["nulls"]))
    if "baseline_distances" in tables:
        rows = tables["baseline_distances"]
        rows = rows[rows["layer"] == rows.groupby(["model", "baseline"])["layer"].transform("max")]
        measure = ["relative", "low", "high"] if len(factors) > 1 else ["distance", "distance_low", "distance_high"]
        rows = rows.assign(shown=intervals(rows, measure, ".2f"), model=rows["model"].map(names))
        table = rows.pivot_table("shown", ["baseline", "space", "model"], "factor", aggfunc="first", sort=False)
        table = table.rename_axis(["Baseline", "Space", "For"]).reset_index(allow_duplicates=True)
        # Checkpoints of one model share their baselines.
        table = table[~table.drop(columns="For").duplicated()]
        caption = f"The same {measure[0]} measure on word counts, and at the last layer of an untrained model."
        exhibits.append(Exhibit(caption, table))
    return Section("Nulls and baselines", exhibits)


def _undefined(variance: pd.DataFrame, names: Mapping[str, str]) -> list[str]:
    return [
        f"Undefined in {names[model]} ({prompt_format}), where every sentence has the same state: layer "
        f"{', '.join(map(str, rows['layer']))}."
        for (model, prompt_format), rows in variance[~variance["defined"]].groupby(
            ["model", "prompt_format"], sort=False
        )
    ]


def _keys(rows: pd.DataFrame, names: Mapping[str, str]) -> dict[str, list[str]]:
    return {"Model": rows["model"].map(names).tolist(), "Format": rows["prompt_format"].tolist()}


def _layer(layer: Any, missing: str = "none") -> str:
    return missing if pd.isna(layer) else str(int(layer))


def _described(layer: Any, low: Any, high: Any) -> str:
    """A missing end lies past the last layer."""
    if pd.isna(low):
        return "none"
    return f"{_layer(layer)} ({_layer(low)} or later, or never)" if pd.isna(high) else _layers(layer, low, high)


def _layers(layer: Any, low: Any, high: Any) -> str:
    return _layer(layer) + (f" [{_layer(low)}, {_layer(high)}]" if pd.notna(low) else "")
