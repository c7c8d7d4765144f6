"""Graft a tuned checkpoint's blocks into the base, and the reverse, and see which carry the gain."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pragmaprobe.analysis.effects import mean_of, share_of
from pragmaprobe.analysis.intervals import UNDEFINED, Estimate, proportion_difference
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.tidy import Tables
from pragmaprobe.evaluation.multiple_choice import grade
from pragmaprobe.interventions.costs import Costs
from pragmaprobe.interventions.effects.runner import EditRunner
from pragmaprobe.interventions.effects.tests import Row, cost, estimate_columns
from pragmaprobe.interventions.grafting import graft
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.question_prompts import question_branches
from pragmaprobe.models.scoring import as_items, by_prompt, score_branches
from pragmaprobe.progress import Advance
from pragmaprobe.tuning.layers import LayerRange

Measures = dict[str, np.ndarray]
"""Each metric's value for each pair."""


@dataclass(frozen=True)
class _HeldOut:
    """All held-out questions with all their options, graded as in `layer-depth`."""

    questions: QuestionSet
    branches: list[Branches]

    def measure(self, logprobs: list[list[float]]) -> Measures:
        answers = grade(self.questions, self.branches, logprobs)
        margins = []
        for question, sums in zip(self.questions.questions, logprobs, strict=True):
            by_text = {question.options[index]: value for index, value in zip(question.candidates, sums, strict=True)}
            by_type = {kind: by_text[text] for kind, text in zip(question.option_types, question.options, strict=True)}
            margins.append(by_type["implied"] - by_type["literal"])
        graded = answers[["correct", "margin"]].to_numpy(dtype=float).reshape(-1, 2, 2).mean(1)
        return {"accuracy": graded[:, 0], "margin": graded[:, 1], "separation": np.diff(margins)[::2]}


def grafts(runner: EditRunner, tuned: Model, advance: Advance) -> Tables:
    base, prompter = runner.model, runner.materials.prompter
    questions = tuple(question for pair in runner.materials.pairs.held_out for question in pair.questions)
    held_out = _HeldOut(QuestionSet("", questions), [question_branches(prompter, question) for question in questions])
    items = as_items(held_out.branches)
    before, after = (held_out.measure(score_branches(model, held_out.branches).logprobs) for model in (base, tuned))
    gains = {metric: after[metric] - before[metric] for metric in before}
    rows = _rows({"graft": "tuned", "layers": "all"}, before, after, gains)

    windows = list(dict.fromkeys([LayerRange(1, base.depth), *runner.layers.windows]))
    kinds = [
        ("tuned into base", base, tuned, None),
        ("scrambled into base", base, tuned, runner.seed),
        ("base into tuned", tuned, base, None),
    ]
    for number, (kind, host, donor, scramble) in enumerate(kinds):
        # A pass with no cache: its keys would not know of the graft. The blocks below a window are the host's own.
        layerwise, costs = LayerwisePass(host, items), Costs(host, prompter)
        own, signed = (before, gains) if host is base else (after, {name: -gain for name, gain in gains.items()})
        for index, window in enumerate(windows):
            entry = (Edit(window.first - 1, start=None),)
            with graft(host, donor, blocks=range(window.first, window.last + 1), scramble=scramble):
                logprobs = layerwise.finish([replace(item, edits=entry) for item in items]).logprobs
                [divergences] = costs.of([[entry]])
            found = held_out.measure(by_prompt(held_out.branches, logprobs))
            rows += [
                row | cost(divergences) for row in _rows({"graft": kind, "layers": str(window)}, own, found, signed)
            ]
            advance((number + (index + 1) / len(windows)) / len(kinds))
    return {"graft": pd.DataFrame(rows)}


def _rows(key: Row, host: Measures, found: Measures, gains: Measures) -> list[Row]:
    """A gain that may be zero is not divided by."""
    rows = []
    for metric, values in found.items():
        changes, gain = values - host[metric], _change(metric, gains[metric])
        share = share_of(changes, gains[metric]) if gain.low * gain.high > 0 else UNDEFINED
        row = key | {"metric": metric, "pairs": len(values), "value": values.mean()}
        rows.append(
            row | estimate_columns("change", _change(metric, changes), main=True) | estimate_columns("share", share)
        )
    return rows


def _change(metric: str, changes: np.ndarray) -> Estimate:
    return proportion_difference(changes, np.arange(len(changes))) if metric == "accuracy" else mean_of(changes)
