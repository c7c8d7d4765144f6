"""Rank the heads on the training groups, and ablate the top ones on the held-out pairs."""

import numpy as np
import pandas as pd

from pragmaprobe.analysis.effects import mean_of
from pragmaprobe.data.tidy import Tables
from pragmaprobe.interventions.effects.runner import EditRunner, separations
from pragmaprobe.interventions.effects.tests import cost, effect_tests, estimate_columns
from pragmaprobe.interventions.heads import Attribution, ablations, bridged, head_outputs
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.progress import Advance, portion


def heads(runner: EditRunner, advance: Advance) -> Tables:
    model, layer, bridge = runner.model, runner.layers.heads, bridged(runner.model)
    vectors = np.array([direction.vectors[layer] for direction in runner.directions])
    (intent, contrasts), (form, [form_contrast]) = runner.fits
    written, means = head_outputs(model, bridge, intent, vectors[:-1], layer, portion(advance, 0, 2))
    gaps = [np.tensordot(contrast, written[:, role], 1) for role, contrast in enumerate(contrasts)]
    gaps.append(np.tensordot(form_contrast, head_outputs(model, bridge, form, vectors[-1:], layer)[0][:, 0], 1))
    held_out, _ = head_outputs(model, bridge, runner.chosen.examples, vectors, layer)
    differences = held_out[1::2] - held_out[::2]
    del bridge

    tops = [Attribution(own, means, runner.directions[0].origin).top(runner.settings.top_heads) for own in gaps]
    rows = [
        {"layer": layer, **role, "block": block + 1, "head": head, "contribution": value}
        | {"top": (block + 1, head) in tops[index]}
        | estimate_columns("held_out", mean_of(differences[:, index, block, head]), main=True)
        for index, role in enumerate(runner.roles)
        for (block, head), value in np.ndenumerate(gaps[index])
    ]

    sets = [*zip(runner.roles, tops, strict=True), *((runner.roles[0], [head]) for head in tops[0] if len(tops[0]) > 1)]
    trials = [ablations(model, means, own) for _, own in sets]
    changes, states = runner.chosen.run([(Edit(layer),), *trials], CaptureSpec((layer,)), portion(advance, 1, 2))
    gap, *left = np.diff((states[:, 0] @ vectors[0]).reshape(len(trials) + 1, -1, 2))[..., 0]
    narrowed, moved = np.array(left) - gap, separations(changes[1:])
    ablated = [
        {"layer": layer, **role, "heads": " ".join(f"B{block}H{head}" for block, head in own), "gap": gap.mean()}
        | estimate_columns("gap_change", mean_of(narrowed[index]))
        | estimate_columns("change", mean_of(moved[index]), main=True)
        | cost(divergences)
        for index, ((role, own), divergences) in enumerate(
            zip(sets, runner.costs.of([[t] for t in trials]), strict=True)
        )
    ]
    # Along the stimuli's direction the pairs' gap can be negative, and a fall is still to mean that it narrows.
    outcomes = {"gap along the direction": narrowed * np.sign(gap.mean()), "separation": moved}
    tested = [({"layers": str(layer), "outcome": name}, own[: len(tops)]) for name, own in outcomes.items()]
    return {"heads": pd.DataFrame(rows), "ablation": pd.DataFrame(ablated), "claims": effect_tests(tested)}
