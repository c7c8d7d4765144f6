"""Load a study's stimuli, and say what their design cannot support."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import MOST_ROWS, Design, crossed, nested, require_few_rows, without_factors
from pragmaprobe.analysis.resampling import FEWEST, fewest_in_a_cell, has_enough, resampled_units
from pragmaprobe.analysis.tables.predictions import with_predictions
from pragmaprobe.analysis.words import MOST_WORDS, most_words
from pragmaprobe.data.questions import plain
from pragmaprobe.data.ratings import mean_ratings
from pragmaprobe.data.row_columns import row_columns, with_row_columns
from pragmaprobe.data.stimuli import FACTORS, StimulusSet
from pragmaprobe.data.stimulus_catalogue import PUBLISHED_PER_CELL, is_capped, load_stimuli
from pragmaprobe.data.tidy import Tables
from pragmaprobe.experiments.options import RatingOptions, RegionOptions, StimulusOptions, unescaped
from pragmaprobe.runs.provenance import groups_fact
from pragmaprobe.sentences import listed


@dataclass(frozen=True)
class Materials:
    stimuli: StimulusSet
    design: Design
    counts: pd.DataFrame
    notes: list[str]

    @property
    def ids(self) -> list[str]:
        return [each.item for each in self.stimuli.stimuli]

    @property
    def ratings(self) -> dict[str, np.ndarray]:
        return {name: mean_ratings(self.stimuli, name) for name in self.stimuli.ratings}

    def with_predictions(self, tables: Tables) -> Tables:
        tables = with_predictions(tables, self.design, self.ids, self.stimuli.groups)
        if (table := tables.get("predictions")) is None:
            return tables
        rows = pd.Index(self.ids).get_indexer(table["id"])
        return tables | {"predictions": with_row_columns(table, row_columns(self.stimuli), rows)}

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.stimuli.name,
            "sentences": len(self.stimuli),
            "factors": list(self.stimuli.factors),
            "hash": self.stimuli.content_hash,
            "groups_hash": groups_fact(self.stimuli),
            "credit": self.stimuli.credit,
        }


def load_whole(options: StimulusOptions, data_dir: Path | None, factors: Sequence[str] = ()) -> StimulusSet:
    """`factors` take the place of --factor."""
    regions, separator = (
        (options.region, options.context_separator) if isinstance(options, RegionOptions) else ([], None)
    )
    return load_stimuli(
        options.stimuli,
        factors=factors or options.factor,
        regions=regions,
        ratings=options.rating if isinstance(options, RatingOptions) else (),
        context_separator=unescaped(separator),
        data_dir=data_dir,
    )


def load_materials(
    options: StimulusOptions, limit: int | None, sample_seed: int, data_dir: Path | None, *, needs_factors: bool = True
) -> Materials:
    """A study that takes ratings can do without factors where there are ratings."""
    whole = load_whole(options, data_dir)
    if needs_factors and not whole.factors and not (whole.ratings and isinstance(options, RatingOptions)):
        whole = load_whole(options, data_dir, FACTORS)
    per_cell = options.per_cell or (PUBLISHED_PER_CELL if is_capped(options.stimuli) else None)
    # A misspelt level is to be named as such, and not as a cell that a sample has no room for.
    everything = design_of(whole, None if limit or per_cell else MOST_ROWS)
    stimuli = whole.sample(limit, per_cell, sample_seed) if limit or per_cell else whole
    design = everything if stimuli is whole else design_of(stimuli)
    counts = pd.DataFrame(
        {
            "dataset": whole.name,
            "cell": design.cell_names,
            "available": everything.cell_sizes,
            "used": design.cell_sizes,
            "groups_in_cell": design.count_in_cells(design.groups),
            "groups": design.groups.max() + 1,
        }
    )
    return Materials(stimuli, design, counts, [*repeat_notes(stimuli), *design_notes(design)])


def design_of(stimuli: StimulusSet, most_rows: int | None = MOST_ROWS) -> Design:
    if stimuli.factors:
        return crossed(stimuli.labels, stimuli.factors, stimuli.name, most_rows)
    require_few_rows(len(stimuli), stimuli.name, most_rows)
    return without_factors(dict(stimuli.labels.items()))


def design_notes(design: Design) -> list[str]:
    units = resampled_units(design)
    counted = f"The {len(design):,} sentences form {design.groups.max() + 1:,} groups."
    if not units:
        return [counted, f"No intervals, and so no tests: {_too_few(design, 'group')}."]
    resampled = f"Intervals resample whole {listed([f'{unit}s' for unit in units])}"
    notes = [counted, resampled + ("." if "group" in units else ", which keeps groups whole.")]
    for unit in ("task", "frame"):
        if unit not in design.units:
            notes.append(f"Skipped: resampling {unit}s, as the stimuli have no {unit} column.")
        elif not has_enough(design, unit):
            notes.append(
                f"Skipped: resampling {unit}s, as {_too_few(design, unit)}. The intervals hold for these very "
                f"{unit}s, and not for others like them."
            )
    if "task" in design.units and not nested(design.groups, design.units["task"]):
        notes.append(
            "Some groups occur in several tasks. If numbering restarts in each task, give groups unique names."
        )
    if (words := most_words(len(design))) < MOST_WORDS:
        notes.append(
            f"With so many sentences, a bag of words counts only the {words:,} commonest words, and may understate "
            "what wording gives away. Check it on a sample, with --limit."
        )
    return notes


def _too_few(design: Design, unit: str) -> str:
    need = f"each cell needs rows from at least {FEWEST[unit]} {unit}s"
    if (fewest := design.count_in_cells(design.units[unit]).min()) < FEWEST[unit]:
        return f"{need}, and one has only {fewest}"
    return f"{need}, and the {unit}s are so unequal in size that they count for {fewest_in_a_cell(design, unit):.1f}"


def repeat_notes(stimuli: StimulusSet) -> list[str]:
    groups: dict[str, set[str]] = defaultdict(set)
    for text, group in zip(stimuli.texts, stimuli.groups, strict=True):
        groups[plain(text)].add(group)
    if shared := sum(len(found) > 1 for found in groups.values()):
        return [f"Texts that occur in several groups: {shared}. A probe can meet them both in training and in testing."]
    if not stimuli.stimuli[0].group and (repeated := len(stimuli) - len(set(stimuli.groups))):
        return [f"Rows that repeat an earlier row's words, and count as one group with it: {repeated}."]
    return []
