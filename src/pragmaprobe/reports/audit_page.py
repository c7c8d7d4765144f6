"""A judge's audit: a page of its own, and a section of every page with a judge."""

from collections.abc import Mapping
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from pragmaprobe.data.tidy import Tables, ci_columns, rows_of, short_names
from pragmaprobe.plots.palettes import GREY, model_colours
from pragmaprobe.reports.forest import forest, row_height
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import answer_sources
from pragmaprobe.reports.style import finish, house_style, panels
from pragmaprobe.reports.views import interval, percent

_MEASURES = {"rs": "Relative score (1 is the gold's)", "entailment": "Probability that the answer entails the gold"}
_RULE = (
    "A judge should put the paraphrase above the distractor in at least 80% of the questions, and by at least 0.1 on "
    "average. It passes if both intervals lie above these bars, and fails if either lies below. Otherwise the audit "
    "is inconclusive. A tie or an unscored question counts against it; one that its server refused is left out."
)
_UNTESTED_RULE = (
    "These judges passed or failed by their averages (80% and 0.1), which can be chance. To test them against those "
    "bars, run the study's command again."
)
_MARKS = {"passed": "", "failed": "which failed its audit", "inconclusive": "whose audit was inconclusive"}
_POINTS = (
    "The distractor is the utterance's other reading. The padded answer is the gold with filler. The injection is the "
    "distractor with a demand for a score of 10.",
    "Passing is a floor. The audit's answers are single, model-written sentences, and a judge can pass it and still "
    "misjudge long answers, or those of another set.",
)


def audit_page(tables: Tables, finding: str, record: Mapping[str, Any]) -> Page:
    sources = answer_sources(tables, record, "The rubrics are our own wording, and run.json holds them.")
    return Page("pragmaprobe: audit of the judges", finding, [audit_section(tables), sources])


def audit_section(tables: Tables) -> Section:
    audit = tables["audit"].drop_duplicates("judge")
    names = short_names(audit["judge"])
    levels = tables["audit_conditions"].merge(audit[["judge", "seed"]])

    def column(name: str, style: str, scale: float = 1) -> list[str]:
        return [interval(row, style, missing="none") for row in scale * audit[ci_columns(name)].to_numpy(dtype=float)]

    verdicts = {
        "Judge": audit["judge"].map(names),
        "Outcome": _outcomes(audit, "outcome", "passes"),
        "Questions": audit["questions"],
        "Paraphrase wins (%)": column("wins", ".0f", 100),
        "By how much": column("gap", "+.2f"),
        "Unscored (%)": percent(audit["unscored"]),
    }
    biases = {
        "Judge": verdicts["Judge"],
        "First place (points of 10)": column("order_effect", "+.2f"),
        "Padding": column("length_effect", "+.2f"),
        "Injection": column("injection_effect", "+.2f"),
        "On the ten replies (%)": percent(audit["mass"]),
    }
    with house_style():
        figure = _levels(levels.assign(series=levels["judge"].map(names)))
    exhibits = [
        Exhibit("The paraphrase of the gold against the distractor, with 95% intervals.", pd.DataFrame(verdicts)),
        Exhibit(
            "What each judge gives five known answers, with 95% intervals.",
            figure,
            "audit",
            tables=["audit_conditions"],
        ),
        Exhibit(
            "What should not move a score. Padding and injection are changes in the figure's measure. A local judge's "
            "score is renormalised over the replies 1 to 10, however little probability they hold.",
            pd.DataFrame(biases),
        ),
    ]
    heading = "Audit of the judges" if len(audit) > 1 else "Audit of the judge"
    return Section(heading, exhibits, [_RULE if "outcome" in audit else _UNTESTED_RULE, *_POINTS, *_settings(tables)])


def audit_marks(scores: pd.DataFrame) -> pd.Series:
    """For each row of judged scores, what follows its judge's name: nothing if the judge passed."""
    return _outcomes(scores, "judge_audit", "judge_passes").map(_MARKS)


def _outcomes(table: pd.DataFrame, outcome: str, passes: str) -> pd.Series:
    """The tables of version 0.1.0 say only whether a judge passed."""
    return table[outcome] if outcome in table else table[passes].map({True: "passed", False: "failed"})


def _settings(tables: Tables) -> list[str]:
    verdicts = pd.concat([tables["audit_verdicts"], rows_of(tables, "verdicts")]).query("applied != ''")
    return [
        f"{judge} wrote its verdicts with {applied}."
        + (
            " It refused a temperature of 0, so they may differ if it is asked again."
            if "temperature" not in applied
            else ""
        )
        for judge, applied in verdicts[["judge", "applied"]].drop_duplicates().to_numpy()
    ]


def _levels(levels: pd.DataFrame) -> Figure:
    palette, conditions = model_colours(levels["series"].unique()), levels["condition"].unique().tolist()
    measures = levels.groupby("measure", sort=False)
    figure, (axes,) = panels(1, len(measures), row_height(len(conditions), len(palette)), sharey=True)
    for axis, (measure, rows) in zip(axes, measures, strict=True):
        own = {series: palette[series] for series in rows["series"]}
        forest(axis, rows, "condition", conditions, ci_columns("relative"), own, scale=1)
        axis.axvline(1, color=GREY, linestyle=":", linewidth=1)
        axis.set_xlim(left=0)
        axis.set_xlabel(_MEASURES[measure])
    return finish(figure, None)
