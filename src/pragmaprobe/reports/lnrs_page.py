"""The page of `lnrs`."""

from collections.abc import Iterator, Mapping
from typing import Any

from pragmaprobe.data.tidy import Tables, ci_columns, short_names
from pragmaprobe.plots.drawing import title
from pragmaprobe.plots.palettes import GREY, model_colours
from pragmaprobe.reports.audit_page import audit_marks, audit_section
from pragmaprobe.reports.forest import forest, row_height
from pragmaprobe.reports.judged_exhibits import browser, caveats, score_tables, shown_rows
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import answer_sources
from pragmaprobe.reports.style import finish, house_style, panels

_PANELS: Mapping[str, list[tuple[str, list[str], float]]] = {
    "lnrs": [("RS", ci_columns("rs"), 1), ("LNRS", ["lnrs", "low", "high"], 0.5)],
    "entailment": [("Probability that the answer entails the gold", ["entailment", "low", "high"], 1)],
}


def lnrs_page(tables: Tables, finding: str, record: Mapping[str, Any]) -> Page:
    with house_style():
        scores = [*_figures(tables), *score_tables(tables, record)]
    method = "LNRS follows Wu et al. (2024). The rubrics are our own wording, and run.json holds them."
    sections = [
        Section("Scores", scores, caveats(tables, record)),
        audit_section(tables),
        Section("Answers", browser(tables)),
        answer_sources(tables, record, method),
    ]
    return Page("pragmaprobe: free answers", finding, sections)


def _figures(tables: Tables) -> Iterator[Exhibit]:
    palette = model_colours(shown_rows(tables, "free_answers")["series"].unique())
    names = short_names(tables["audit"]["judge"])
    for measure in (name for name in _PANELS if name in tables):
        rows = shown_rows(tables, measure)
        datasets, judges = rows["dataset"].unique().tolist(), rows.groupby("judge", sort=False)
        height = row_height(len(datasets), len(palette)) + 0.4
        figure, axes = panels(len(judges), len(_PANELS[measure]), height, sharey=True)
        for line, (judge, own) in zip(axes, judges, strict=True):
            for axis, (label, columns, parity) in zip(line, _PANELS[measure], strict=True):
                forest(axis, own, "dataset", datasets, columns, palette, scale=1)
                axis.axvline(parity, color=GREY, linestyle=":", linewidth=1, label="level with the gold")
                axis.set_xlim(left=0)
                axis.set_xlabel(label)
                title(axis, names[judge], audit_marks(own).iloc[0])
        yield Exhibit("Each model's score, with 95% intervals.", finish(figure, None), measure, tables=[measure])
