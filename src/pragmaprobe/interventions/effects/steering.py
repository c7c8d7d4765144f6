"""Push the held-out pairs along each direction, and see whether the margin follows."""

from itertools import product

import numpy as np
import pandas as pd

from pragmaprobe.analysis.effects import mean_of, slopes
from pragmaprobe.data.tidy import Tables
from pragmaprobe.interventions.effects.runner import EditRunner
from pragmaprobe.interventions.effects.tests import cost, effect_tests, estimate_columns
from pragmaprobe.interventions.steering import push
from pragmaprobe.models.engine.edits import applying
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import ReplyStore, Sampling
from pragmaprobe.progress import Advance, portion


def steer(runner: EditRunner, advance: Advance) -> Tables:
    strengths, rows, tested = runner.settings.strength, [], []
    for index, layer in enumerate(runner.layers.edited):
        settings = list(product(zip(runner.roles, runner.directions, strict=True), strengths))
        trials = [(push(direction, layer, strength * runner.spreads[layer]),) for (_, direction), strength in settings]
        changes = runner.chosen.run(trials, advance=portion(advance, index, len(runner.layers.edited)))[0].mean(-1)
        costs = runner.costs.of([[trial] for trial in trials])
        for ((role, _), strength), change, divergences in zip(settings, changes, costs, strict=True):
            key = {"layer": layer, **role, "strength": strength, "length": strength * runner.spreads[layer]}
            rows.append(key | estimate_columns("change", mean_of(change), main=True) | cost(divergences))
        by_role = changes.reshape(len(runner.roles), len(strengths), -1)
        key = {"layers": str(layer), "outcome": "margin per spread"}
        tested.append((key, np.array([slopes(np.array(strengths), own) for own in by_role])))
    return {"steering": pd.DataFrame(rows), "claims": effect_tests(tested)} | _sample_answers(runner)


def _sample_answers(runner: EditRunner) -> Tables:
    """At the middle layer, which is fixed in advance, and not at the one that turned out best."""
    questions = [pair.questions[0] for pair in runner.chosen.pairs[: runner.settings.sample_answers]]
    layer, (weakest, *_), strongest = runner.layers.middle, runner.settings.strength, runner.settings.strength[-1]
    speaker, rows = LocalRespondent(runner.model, runner.materials.prompter), []
    for role, strength in dict.fromkeys([(0, 0.0), (0, weakest), (0, strongest), (1, strongest), (-1, strongest)]):
        with applying(runner.model, push(runner.directions[role], layer, strength * runner.spreads[layer])):
            replies = speaker.replies(
                [q.text for q in questions], Sampling(runner.settings.max_new_tokens), ReplyStore()
            )
        rows += [
            {"layer": layer, **runner.roles[role], "strength": strength, "item": question.item}
            | {"question": question.text, "answer": reply.text, "cut_off": reply.cut_off}
            for question, reply in zip(questions, replies, strict=True)
        ]
    return {"sample_answers": pd.DataFrame(rows)} if rows else {}
