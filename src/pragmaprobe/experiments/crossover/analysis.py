"""From measurements to the crossover study's tables and page, for a run and for plain arrays alike."""

from collections.abc import Mapping, Sequence

import pandas as pd

from pragmaprobe.analysis.design import Design, Labels
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.experiments.crossover.controls import controls, finding
from pragmaprobe.experiments.crossover.measures import MOST_POINTS, measure, measure_baseline
from pragmaprobe.experiments.crossover.rivals import with_advantages
from pragmaprobe.experiments.result import Result, Tables, unsaved
from pragmaprobe.experiments.stimulus_study.arrays import Activations, given
from pragmaprobe.reports.drafts import Draft


def crossover_from_states(
    states: Activations | Mapping[str, Activations],
    labels: Labels | StimulusSet,
    *,
    factors: Sequence[str] = (),
    untrained: Activations | None = None,
    seed: int = 0,
) -> Result:
    """Run the crossover analysis on states from any tool: one array, or a dict of them with the base first.

    `labels` has a row for each item, a column for each factor, and optionally `group`, `task`, `frame` and `text`.
    """
    data = given(states, labels, factors, seed, untrained=untrained)
    tables = data.tables(measure, measure_baseline)
    return unsaved(*present(tables, data.design, data.items, data.texts, data.notes(baselines=True)))


def present(
    tables: Tables,
    design: Design,
    items: Sequence[str],
    texts: Sequence[str] | None,
    notes: Sequence[str],
) -> tuple[Tables, Draft]:
    factors = [factor.name for factor in design.factors]
    if len(factors) > 1:
        tables = with_advantages(tables, design)
        tables = tables | {"controls": controls(tables, factors)}
    if len(factors) > 2:
        notes = [*notes, f"The crossover is that of the first two factors, {factors[0]} and {factors[1]}."]
    if len(design) > MOST_POINTS:
        notes = [*notes, f"The planes and points.csv show a random {MOST_POINTS:,} sentences. All are measured."]
    tested = set(tables["nulls"]["factor"]) if "nulls" in tables else set()
    notes = [
        *notes,
        *(
            f"Skipped: the null for {name}, as too few labels can be swapped within the groups."
            for name in factors
            if name not in tested
        ),
    ]
    rows = pd.DataFrame(
        {"row": range(1, len(design) + 1), "item": items, "cell": [design.cell_names[cell] for cell in design.cells]}
    )
    facts = {
        "levels": {factor.name: factor.levels for factor in design.factors},
        "texts": texts and [texts[row - 1] for row in tables["points"]["row"].unique()],
        "notes": notes,
    }
    return tables | {"stimuli": rows}, Draft("crossover", finding(tables, factors), facts)
