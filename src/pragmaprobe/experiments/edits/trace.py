"""Trace where a model works out what is meant: behaviour first, then interchanges by layer and region."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.power import planned_difference
from pragmaprobe.analysis.tables import interchange
from pragmaprobe.data.crossed import CrossedItems
from pragmaprobe.data.readers.stimulus_files import AS_WRITTEN
from pragmaprobe.data.row_columns import own_name, row_columns, with_row_columns
from pragmaprobe.data.tidy import TRACE_METHODS, Tables
from pragmaprobe.experiments.edits.trace_directions import write_directions
from pragmaprobe.experiments.edits.trace_inputs import TraceRun, caveats, load_inputs
from pragmaprobe.experiments.edits.trace_jobs import jobs
from pragmaprobe.experiments.stimuli.inputs import require_same_base
from pragmaprobe.experiments.trace import TraceSettings
from pragmaprobe.findings.trace import trace_paragraphs
from pragmaprobe.models.engine.recording import recorded_bytes
from pragmaprobe.runs.jobs import workload
from pragmaprobe.runs.provenance import DATED
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.sentences import paragraphs
from pragmaprobe.storage import digest

_OUR_COLUMNS = ("source", "method", "margin", "source_margin", "other_margin", "other_source_margin", "patched")


def trace(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study `trace`. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def _facts(run: TraceRun) -> dict[str, Any]:
    inputs = run.inputs
    regions = {region.name: {"words_hash": digest(region.spans)} for region in inputs.regions}
    other = {"other_phenomenon": _described(inputs.other) if inputs.other else "none"}
    return {"data": _described(inputs.crossed) | other, "regions": regions, **DATED}


def _described(crossed: CrossedItems) -> dict[str, Any]:
    stimuli = crossed.stimuli
    return {
        "name": stimuli.name,
        "sentences": len(stimuli),
        "factors": list(stimuli.factors),
        "hash": stimuli.content_hash,
        "pairs_hash": digest([each.tolist() for each in (crossed.items, crossed.sources, crossed.labels)]),
        "questions_hash": digest([crossed.question, crossed.other_question]),
        "credit": stimuli.credit,
    }


def _prepare(run: TraceRun) -> None:
    require_same_base(run)
    run.folder.note(text_columns=_text_columns(run.inputs.crossed))
    planned: dict[str, list[str]] = {each.name: [] for each in run.inputs.subjects}
    for key in (key for job in jobs(run) for key in job.outputs):
        planned[key.get("tuned", key["model"])].append(digest(key))
    # A later command may leave out a model that was stopped half way.
    run.folder.note(planned=run.record.get("planned", {}) | planned)
    run.folder.note(unknown=run.record.get("unknown", {}) | caveats(run.inputs))


def _text_columns(crossed: CrossedItems) -> list[str]:
    """Those that may quote the rows, as a factor does whose levels change from item to item."""
    columns = row_columns(crossed.stimuli)
    in_items = columns.groupby(crossed.items).nunique().max()
    labels = [name for name in crossed.stimuli.factors if columns[name].nunique() == in_items[name]]
    quoting = [
        name for name in columns.select_dtypes(exclude="number") if name not in (*labels, "item") or name in AS_WRITTEN
    ]
    return [own_name(name, _OUR_COLUMNS) for name in quoting]


def _analyse(run: TraceRun) -> Analysis:
    stored, crossed, bound = run.tables(), run.inputs.crossed, run.settings.bound
    items, margins = crossed.items, stored["margins"]
    tables = {"behaviour": interchange.behaviour(margins, items).assign(question="ask")}
    if crossed.other_question:
        other = interchange.behaviour(margins, items, "other_").assign(question="other_ask")
        tables["behaviour"] = pd.concat([tables["behaviour"], other], ignore_index=True)
    if margins["model"].nunique() > 1:
        tables["behaviour_contrasts"] = interchange.behaviour_contrasts(margins, items, bound)
    tables["margins"] = _by_row(run, margins)
    if "patched" in stored:
        patches, controls = _in_order(run, stored["patched"]), stored.get("control_pairs", pd.DataFrame())
        tables["trace"] = interchange.trace_table(patches, items, bound)
        focus = stored.get("focus", pd.DataFrame())
        tables["controls"] = interchange.control_table(patches, controls, focus, items, bound)
        tables["pairs"] = _by_row(run, patches.drop(columns="has_direction"))
        tables["focus"] = focus.drop(columns="p_rank", errors="ignore")
    if "crossed_pairs" in stored:
        tables["crossed"] = interchange.crossed_table(stored["crossed_pairs"], items)
        tables["tuning"] = interchange.tuning_table(stored["crossed_pairs"], items, bound)
    tables |= {"directions": write_directions(run), "data": _counts(run)}
    tables = {name: table for name, table in tables.items() if len(table)}
    finding = paragraphs(*trace_paragraphs(tables), [*_caveats(run), *run.record["unknown"].values()])
    return Analysis(tables, finding, {"notes": list(_notes(run, tables)), "texts": _example(crossed)})


def _in_order(run: TraceRun, patches: pd.DataFrame) -> pd.DataFrame:
    orders = {"model": run.record["models"], "region": run.record["regions"], "method": TRACE_METHODS}

    def place(column: pd.Series) -> pd.Series:
        return column.map(list(orders[column.name]).index) if column.name in orders else column

    return patches.sort_values(["model", "region", "layer", "method", "row"], key=place, ignore_index=True)


def _by_row(run: TraceRun, table: pd.DataFrame) -> pd.DataFrame:
    """Name each row and its source, and carry the file's own columns."""
    crossed, rows = run.inputs.crossed, table["row"].to_numpy()
    ids, groups = np.array([each.item for each in crossed.stimuli.stimuli]), np.array(crossed.stimuli.groups)
    names = {"id": ids, "source": ids[crossed.sources], "group": groups, "fold": run.inputs.folds}
    named = table.drop(columns="row").assign(**{column: values[rows] for column, values in names.items()})
    return with_row_columns(
        named, row_columns(crossed.stimuli).rename(columns=partial(own_name, taken=_OUR_COLUMNS)), rows
    )


def _counts(run: TraceRun) -> pd.DataFrame:
    crossed = run.inputs.crossed
    counts = {"available_items": run.inputs.available, "items": crossed.count, "rows": len(crossed)}
    return pd.DataFrame([{"dataset": crossed.stimuli.name, **counts, "swap": crossed.swap, "meaning": crossed.meaning}])


def _example(crossed: CrossedItems) -> list[list[str]]:
    """The first row and its source: each one's prompt and answer."""
    texts, question = crossed.stimuli.texts, crossed.question
    return [[texts[row] + question.asks[row], question.answers[row]] for row in (0, crossed.sources[0])]


def _caveats(run: TraceRun) -> Iterator[str]:
    parts, models = run.folder.parts(), run.record["models"]
    done = {digest(part["key"]) for part in parts}
    for model, outputs in run.record["planned"].items():
        if not done.issuperset(outputs):
            yield f"{model} was stopped before its end; add --model {model} to finish it."
    if any(part.get("lacked_memory") for part in parts):
        yield "DAS lacks a control, as the untrained model did not fit in memory; the same command tries again."
    if len({(facts["dtype"], facts.get("quantized")) for facts in models.values()}) > 1:
        yield "The models differ in their dtype or quantisation, so rounding may pass for an effect of tuning."


def _notes(run: TraceRun, tables: Tables) -> Iterator[str]:
    inputs, (base, *later) = run.inputs, run.inputs.subjects
    if inputs.crossed.other_question is None:
        yield "Skipped: the control with another question. It needs the columns other_ask and other_answer."
    if inputs.other and all(each.other_phenomenon and each.other_phenomenon.tokens for each in inputs.subjects):
        yield f"The other phenomenon is {inputs.other.stimuli.name}, with {inputs.other.count} items."
    elif inputs.other:
        yield (
            "Skipped for some models: the control with another phenomenon. It needs the region text or last, and a "
            f"tokenizer that can read {inputs.other.stimuli.name}."
        )
    for each in later:
        if not each.is_like(base):
            yield f"{each.name} is not crossed with {base.name}, as they differ in their shape or in the rows' tokens."


def _dry_run(run: TraceRun) -> Tables:
    crossed, subjects = run.inputs.crossed, run.inputs.subjects
    gigabytes = {
        each.name: round(recorded_bytes(each.model.meta_model, each.nodes, each.recorded_layers) / 1e9, 2)
        for each in subjects
    }
    work = workload([job for job in jobs(run) if job.outputs]).drop(columns=["prompts", "most_new_tokens"])
    work = work.assign(tokens_are="estimated", disk_gb=work["model"].map(gigabytes))
    planned = planned_difference(
        {crossed.stimuli.name: crossed.count}, len(subjects[0].sites), "a patch's effect, over items"
    )
    return {"data": _counts(run), "workload": work, "detectable": planned}


STUDY = Study(
    name="trace",
    settings=TraceSettings,
    load=load_inputs,
    facts=_facts,
    prepare=_prepare,
    stages=[jobs],
    analyse=_analyse,
    dry_run=_dry_run,
)
