"""Whether the unedited model tells the two contexts apart, and from which layer its own head can see that."""

import numpy as np
import pandas as pd
from scipy import stats

from pragmaprobe.analysis.effects import mean_of, shuffled_signs
from pragmaprobe.analysis.verdicts import SMALLEST_EFFECT, clearly_positive, significant_after_holm
from pragmaprobe.data.tidy import Tables
from pragmaprobe.interventions.effects.runner import EditRunner, margins_of, separations
from pragmaprobe.interventions.effects.tests import estimate_columns
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.progress import Advance


def baseline(runner: EditRunner, advance: Advance) -> Tables:
    pairs = runner.materials.pairs.held_out
    [margins] = margins_of(runner.unedited(advance).logprobs, len(pairs))
    gaps, least = separations(margins), runner.settings.least_gap
    counts = {"told_apart": gaps >= least, "not_told_apart": np.abs(gaps) < least, "reversed": gaps <= -least}
    row = {"pairs": len(pairs)} | estimate_columns("separation", mean_of(gaps), main=True)
    row |= {"reliable": clearly_positive(mean_of(gaps))}
    row |= {name: int(which.sum()) for name, which in counts.items()} | _in_contexts(margins)
    each = {"group": [pair.group for pair in pairs], "phenomenon": [pair.questions[0].phenomenon for pair in pairs]}
    each_margin = {"literal_margin": margins[:, 0], "implied_margin": margins[:, 1], "separation": gaps}
    return {
        "separation": pd.DataFrame([row | {"layers": " ".join(map(str, runner.layers.edited))}]),
        "pairs": pd.DataFrame(each | each_margin).assign(edited=[pair in runner.chosen.pairs for pair in pairs]),
    }


def lens(runner: EditRunner, advance: Advance) -> Tables:
    """One pass serves every layer, so this takes all the held-out pairs."""
    examples = runner.materials.held_out
    layerwise, rows = LayerwisePass(runner.model, examples.items, runner.store), []
    signs = shuffled_signs(examples.design, runner.seed, runner.settings.shuffles)[:, ::2]
    for layer in range(runner.model.depth + 1):
        [margins] = margins_of(layerwise.lens(layer), signs.shape[1])
        gaps = separations(margins)
        shuffled = (signs * gaps).mean(1)
        row = {"layer": layer} | estimate_columns("separation", mean_of(gaps), main=True) | _in_contexts(margins)
        row |= {"shuffled_min": shuffled.min(), "shuffled_max": shuffled.max()}
        rows.append(row | {"p": stats.ttest_1samp(gaps, 0).pvalue if gaps.std() else 1.0})
        advance(layer / runner.model.depth)
    table = significant_after_holm(pd.DataFrame(rows))
    return {"lens": table.assign(reliable=table["reliable"] & (table["separation"].abs() > SMALLEST_EFFECT))}


def _in_contexts(margins: np.ndarray) -> dict[str, float]:
    return estimate_columns("literal_margin", mean_of(margins[:, 0])) | estimate_columns(
        "implied_margin", mean_of(margins[:, 1])
    )
