"""The page of `prompting`."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import HEADLINE_SPACE, Tables, ci_columns, rows_of, where
from pragmaprobe.plots.palettes import model_colours
from pragmaprobe.reports import prompting_figures as figures
from pragmaprobe.reports.answer_exhibits import by_dataset, level_exhibit
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import answer_sources, headed, token_notes
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import VERDICTS, interval, intervals, labelled, percent, verdict_columns

_FAMILIES = {
    "baselines": "Each method against the two baselines.",
    "controls": "Each summarised theory against the controls. xbar_long is an irrelevant theory, summarised at the "
    "length of grice.",
    "names": "Each theory that is only named, against the invented names.",
}
_LIMITS = (
    "An item's orders and samples count as that one item in the clustered intervals and the tests. Wilson's intervals, "
    "which the paper gives, take every answer as independent, and are too narrow where items repeat.",
    "A difference is called significant when an exact paired test stays under 0.05 after Holm's correction, within one "
    "table, model and set.",
    "Each method is one wording, so a difference between two methods may be one between two wordings.",
    VERDICTS,
)


def prompting_page(tables: Tables, finding: str, record: Mapping[str, Any]) -> Page:
    palette, sections = model_colours(labelled(tables["accuracy"])["series"].unique()), []
    with house_style():
        for dataset, suffix, own in by_dataset(tables, "accuracy"):
            caption = (
                "Accuracy under each prompt, and paired differences, with 95% intervals clustered by item. The"
                " baselines are simple, which asks for the answer alone, and cot."
            )
            main = [
                Exhibit(
                    caption,
                    figures.accuracy(own, palette),
                    f"accuracy{suffix}",
                    tables=["accuracy", "contrasts", "levels"],
                ),
                _scores(own["accuracy"]),
            ]
            if "phenomena" in own:
                caption = "Accuracy (%) for each phenomenon. phenomena.csv has the intervals."
                main.append(
                    Exhibit(
                        caption, figures.phenomena(own), f"phenomena{suffix}", tables=["phenomena", "phenomenon_levels"]
                    )
                )
            sections += [
                Section(f"Accuracy on {dataset}", [*main, level_exhibit(own["levels"])]),
                Section(f"Tests on {dataset}", list(_tests(own))),
                Section(f"Error patterns on {dataset}", list(_patterns(own))),
                Section(f"Length on {dataset}", list(_lengths(own, palette, suffix))),
            ]
        if "similarity" in tables:
            stimuli = record["stimuli"]
            points = [f"The stimuli are {stimuli['name']}. {stimuli['credit']}", *stimuli["notes"]]
            points += token_notes(record.get("tokens_read", {}))
            sections.append(Section("Hidden states", list(_states(tables, stimuli["factors"])), points))
    method = "The design follows Sato et al. (2025). Our prompts are our own wording, and run.json holds each one."
    sections += [Section("Limits", points=_LIMITS), answer_sources(tables, record, method)]
    return Page("pragmaprobe: theories in the prompt", finding, sections)


def _scores(rows: pd.DataFrame) -> Exhibit:
    table = {
        "Model": rows["series"],
        "Method": rows["method"],
        "Accuracy (%), clustered": intervals(rows, ("accuracy", "low", "high"), ".1f", 100),
        "Wilson": [f"[{100 * row.wilson_low:.1f}, {100 * row.wilson_high:.1f}]" for row in rows.itertuples()],
        "Unparsed (%)": percent(rows["unparsed"]),
        "Right, if parsed (%)": percent(rows["parsed_accuracy"]),
        "Cut off (%)": percent(rows["cut_off"]),
        "Prompt tokens": [interval([count], ".0f", "") for count in rows["prompt_tokens"]],
        "Reply tokens": [interval([count], ".0f", "") for count in rows["reply_tokens"]],
    }
    caption = (
        "A reply is unparsed, and wrong, if it names no option or several, or gives one option's number with another's "
        "text. The parsed replies are no random sample."
    )
    return Exhibit(caption, pd.DataFrame(table))


def _tests(tables: Tables) -> Iterator[Exhibit]:
    for family, caption in _FAMILIES.items():
        if len(tests := rows_of(tables, "contrasts", family=family)):
            table = {"Model": tests["series"], "Method": tests["method"], "Against": tests["versus"]}
            table["Difference (points)"] = intervals(tests, ("difference", "low", "high"), "+.1f", 100)
            yield Exhibit(caption, pd.DataFrame(table | verdict_columns(tests)))


def _patterns(tables: Tables) -> Iterator[Exhibit]:
    if len(rows := rows_of(tables, "error_patterns")):
        named = rows.assign(phenomenon=rows["phenomenon"].replace("", "unnamed"))
        counts = named.pivot_table("count", ["series", "pattern"], "phenomenon", aggfunc="sum", sort=False)
        table = counts.rename_axis(["Model", "Pattern"]).reset_index(allow_duplicates=True)
        caption = (
            "The paper's five patterns across simple, cot, and the long and short theories, as counts of answers. "
            "Sampling alone produces some of each."
        )
        yield Exhibit(caption, table)


def _lengths(tables: Tables, palette: Mapping[str, str], suffix: str) -> Iterator[Exhibit]:
    pooled = rows_of(tables, "pooled_length_correlations").assign(series="all models")
    if len(rows := pd.concat([rows_of(tables, "length_correlations"), pooled])):
        caption = "Each point is one method. Lengths are in each model's own tokens."
        yield Exhibit(caption, figures.lengths(tables["accuracy"], palette), f"lengths{suffix}", tables=["accuracy"])
        table = {
            "model": rows["series"],
            "length": rows["length"].str.removesuffix("_tokens"),
            "points": rows["points"].astype(int),
            "r": intervals(rows, ["r"], "+.2f"),
            "r²": intervals(rows, ["r2"], ".2f"),
        }
        caption = "Pearson's correlation of accuracy with length. Over all models, it also holds their differences."
        yield Exhibit(caption, headed(pd.DataFrame(table)))


def _states(tables: Tables, factors: list[str]) -> Iterator[Exhibit]:
    """The direction shown is that between the last factor's first two levels."""
    factor = factors[:2][-1]
    measure, lead = ("relative", f"{factor} - {factors[0]}") if len(factors) > 1 else ("distance", factor)
    models = labelled(tables["directions"], tables["accuracy"]).groupby("series", sort=False)
    for number, (series, rows) in enumerate(models, 1):
        start, end, model, prompt_format = rows[rows["factor"] == factor].iloc[0][
            ["from_level", "to_level", "model", "prompt_format"]
        ]
        own = {"model": model, "prompt_format": prompt_format}
        cosines = where(rows, factor=factor, from_level=start, to_level=end)
        changes = where(tables["distance_changes"], space=HEADLINE_SPACE, measure=measure, factor=lead, **own)
        measures = {
            f"Cosine of the shift with\n{start} → {end}": cosines.assign(value=cosines["shift_cosine"]),
            f"Change in {measure} distance:\n{lead}": changes.assign(value=changes["change"]),
        }
        caption = (
            f"{series}, with each stimulus in the question's place, against the same under simple. A dot marks a "
            "change whose 95% band, which covers all layers but not all methods, excludes zero. Grey is undefined. "
            "A theory does something of its own only where its row differs from those of the controls."
        )
        yield Exhibit(
            caption,
            figures.layer_maps(measures),
            "states" + (f"-{number}" if len(models) > 1 else ""),
            tables=["similarity", "directions", "distance_changes"],
        )
        shifts, cosines, changes = (
            where(table, layer=cosines["layer"].max())
            for table in (where(tables["similarity"], **own), cosines, changes)
        )
        table = {
            "Method": shifts["method"].tolist(),
            "Shift": intervals(shifts, ["shift"], ".2f"),
            "Its cosine with the direction": intervals(cosines, ci_columns("shift_cosine"), "+.2f"),
            "The direction's cosine with itself": intervals(cosines, ci_columns("direction_cosine"), ".2f"),
            f"Change in {lead}": intervals(changes, ("change", "low", "high"), "+.2f"),
        }
        yield Exhibit(f"{series} at its last layer, with 95% intervals.", pd.DataFrame(table))
