"""The tuning study's page, laid out from its tables and run.json."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.data.tidy import Tables, rows_of, short_names
from pragmaprobe.reports import sweep_sections as sweep
from pragmaprobe.reports import tuning_figures as figures
from pragmaprobe.reports.depth_scores import judged_sections
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.path_exhibits import contrast_exhibits, path_exhibits
from pragmaprobe.reports.search_exhibit import search_exhibit
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import interval, intervals, verdict_columns

_METRICS = {"accuracy": "multiple choice (%)", "lnrs": "LNRS", "entailment": "entailment, not LNRS"}
_LIMITS = (
    "A seed changes the order of the training questions, and an adapter's first weights. All seeds share the sample "
    "of questions and the learning rate, so the intervals across them cover neither.",
    "DPO trains on the comparison that multiple choice tests, and SFT does not. Free answers (--judge) do not share "
    "that tilt.",
    "Curves that cross are no claim of a crossover. For that test and its controls, run crossover on the arms that "
    "--keep-weights stores.",
)
_SOURCE = "The design follows Wu et al. (2024). The search and the measures inside the model are our additions."


def tuning_page(tables: Tables, finding: str, notes: Sequence[str], record: Mapping[str, Any]) -> Page:
    sections = []
    with house_style():
        for own, condition, suffix in sweep.by_condition(tables, "objective"):
            answers = [_papers_table(own), sweep.tests(own, "SFT"), *sweep.answers(own, suffix)]
            inside = [*_curves(own, suffix), *sweep.changes(own, suffix), sweep.shift(own, suffix)]
            sections += [
                Section(f"Answers{condition}", answers),
                _retention(own, record, f"Retention{condition}", suffix),
                Section(f"Inside the model{condition}", inside, notes),
                Section(f"Training{condition}", [*_during(own, suffix), *sweep.training(own, suffix)]),
                Section(f"What tuning fixed and broke{condition}", sweep.flips(own)),
            ]
    sections += [
        *judged_sections(tables, record, by_layer=False),
        sweep.controls(tables),
        Section("Limits", points=[*sweep.LIMITS, *_LIMITS]),
        sweep.sources(record, _SOURCE),
    ]
    return Page("pragmaprobe: SFT against DPO", finding, sections)


def _papers_table(tables: Tables) -> Exhibit:
    rows = tables["summary"][tables["summary"]["metric"].isin(list(_METRICS))]
    judges, table = short_names(rows["rule"].unique()), dict[str, dict[str, str]]()
    most = rows["seeds"].max()
    for row in rows.itertuples():
        scale, style = (100, ".1f") if row.metric == "accuracy" else (1, ".3f")
        values = [scale * each for each in (row.value, row.seed_low, row.seed_high)][: 3 if row.seeds > 1 else 1]
        heading = f"{row.dataset}, {_METRICS[row.metric]}" + (
            f", by {judges[row.rule]}" if row.metric != "accuracy" else ""
        )
        fewer = f" (seeds: {row.seeds})" if row.layers != "base" and row.seeds < most else ""
        table.setdefault(row.series, {"Tuning": row.series})[heading] = interval(values, style) + fewer
    caption = f"Means over seeds ({most}), with 95% intervals across them. The intervals over items follow below."
    return Exhibit(caption, pd.DataFrame(table.values()).fillna(""))


def _retention(tables: Tables, record: Mapping[str, Any], heading: str, suffix: str) -> Section:
    if "retention" not in tables or not (tables["retention"]["layers"] != "base").any():
        return Section(heading, points=["Not run. Add --retention all, or some of its tasks."])
    rows = tables["retention"]
    changes = 100 * rows[["difference", "difference_low", "difference_high"]].to_numpy(dtype=float)
    table = {
        "Task": rows["task"],
        "Tuning": rows["series"] + [(f", seed {seed}" if pd.notna(seed) else "") for seed in rows["seed"]],
        "Accuracy (%)": intervals(rows, ["accuracy", "low", "high"], ".1f", 100),
        "Change (points)": [interval(change, "+.1f", missing="") for change in changes],
        **{name: np.where(rows["layers"] != "base", cells, "") for name, cells in verdict_columns(rows).items()},
    }
    caption = (
        "Changes from the base, paired item by item, with 95% intervals. A loss inside an interval is not excluded."
    )
    exhibits = [
        Exhibit(caption, figures.retention(rows, sweep.palette_of(tables)), f"retention{suffix}", tables=["retention"]),
        Exhibit(
            "Prompts are lm-eval's, in raw text. A task on which the base is near chance or 0 cannot show a loss.",
            pd.DataFrame(table).sort_values("Task", kind="stable"),
        ),
    ]
    cut = rows.groupby("task")["truncated"].max()
    points = [
        f"{task}: {facts['items']} items from {facts['source']}, with {facts['shots']} shots, by {facts['metric']}."
        + (f" They come from {facts['subjects']} subjects." if facts["subjects"] > 1 else "")
        + (f" Prompts that were too long for the model, and lost their start: {cut[task]}." if cut[task] else "")
        for task, facts in record["retention"].items()
        if task in cut
    ]
    return Section(heading, exhibits, points)


def _curves(tables: Tables, suffix: str) -> list[Exhibit]:
    if "probe_changes" not in tables and not (tables["distance_changes"]["measure"] == "relative").any():
        return []
    caption = (
        "Each factor's relative distance in the standardised space, and its linear probe on unseen stimuli. Bands are "
        "95% intervals across seeds, for these very sentences."
    )
    return [
        Exhibit(
            caption,
            figures.by_layer(tables, sweep.palette_of(tables)),
            f"curves{suffix}",
            tables=["distance_changes", "probe_changes", "conditions"],
        )
    ]


def _during(tables: Tables, suffix: str) -> list[Exhibit]:
    palette = sweep.palette_of(tables)
    exhibits = list(path_exhibits(tables["dynamics"].assign(run=tables["dynamics"]["seed"]), palette, suffix))
    if len(contrasts := rows_of(tables, "model_contrasts")):
        exhibits += contrast_exhibits(contrasts, "base", suffix)
    if len(rows := rows_of(tables, "search")):
        exhibits.append(search_exhibit(rows, palette, "accuracy", "questions", suffix))
    return exhibits
