"""Erase each factor, check that probes then fail, and see what is left of the separation."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
from jaxtyping import Float

from pragmaprobe.analysis.effects import mean_of, probe_hits
from pragmaprobe.analysis.intervals import Estimate
from pragmaprobe.analysis.probes import fit_probe
from pragmaprobe.analysis.probing import accuracy
from pragmaprobe.analysis.resampling import Resamples, resample
from pragmaprobe.data.tidy import Tables
from pragmaprobe.interventions.directions import last_tokens
from pragmaprobe.interventions.effects.runner import EditRunner, Trial, separations
from pragmaprobe.interventions.effects.tests import cost, effect_tests, estimate_columns
from pragmaprobe.interventions.erasure import erasers
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.progress import Advance, portion


def erase(runner: EditRunner, advance: Advance) -> Tables:
    alone = [range(layer, layer + 1) for layer in runner.layers.edited]
    extents = sorted({*alone, runner.layers.onward}, key=lambda layers: (layers.start, layers.stop))
    passes = [LayerwisePass(runner.model, examples.items) for examples, _ in runner.fits]
    check, rows, tested = _Check(runner), [], []
    for index, layers in enumerate(extents):
        trials = [
            edits
            for layerwise, fit in zip(passes, runner.fits, strict=True)
            for edits in erasers(layerwise, *fit, layers)
        ]
        changes = separations(runner.chosen.run(trials, advance=portion(advance, index, len(extents)))[0])
        costs, (before, *after) = runner.costs.of([[trial] for trial in trials]), check.probes(trials, layers)
        key = {"layers": "-".join(map(str, dict.fromkeys([layers[0], layers[-1]])))}
        for role, change, divergences, probes in zip(runner.roles, changes, costs, after, strict=True):
            rows.append(key | role | estimate_columns("change", mean_of(change), main=True) | cost(divergences))
            for name, estimate in probes.items():
                rows[-1] |= estimate_columns(f"{name}_before", before[name]) | estimate_columns(
                    f"{name}_after", estimate
                )
        tested.append((key | {"outcome": "separation"}, changes))
    unedited = separations(runner.chosen.margins).mean()
    return {"erasure": pd.DataFrame(rows).assign(separation=unedited), "claims": effect_tests(tested)}


class _Check:
    """Reads intent at the last erased layer, in all the held-out groups."""

    def __init__(self, runner: EditRunner) -> None:
        self._train, self._test, self._seed = runner.fits[0][0], runner.materials.probed(runner.source), runner.seed
        self._training_states = last_tokens(runner.model, self._train)
        self._walk = LayerwisePass(runner.model, self._test.prompts, runner.store)

    def probes(self, trials: list[Trial], layers: range) -> Iterator[dict[str, Estimate]]:
        """With no eraser, and then with each: the probe of the unerased training groups, and one that is new."""
        train, test = self._train, self._test
        rows = self._training_states[:, layers[-1]].astype(float)
        probe = fit_probe("linear", rows, train.factor.codes, train.design.cells, 2)
        resamples = resample(test.design, self._seed)
        for states in self._states(trials, layers):
            hits = {
                "probe": probe.scores(states).argmax(1) == test.factor.codes,
                "new_probe": probe_hits(states, test.design, test.factor, self._seed),
            }
            yield {name: _accuracy(own, resamples) for name, own in hits.items()}

    def _states(self, trials: list[Trial], layers: range) -> Float[np.ndarray, "trial prompt width"]:
        prompts = self._test.prompts
        if len(layers) == 1:
            plain = self._walk.states(layers[0])[[self._walk.places(prompt)[-1] for prompt in prompts]].float()
            return np.array([each.cpu().numpy() for each in (plain, *(edit.apply(plain) for [edit] in trials))])
        # An edit that does nothing starts the unerased pass at the same layer as the others.
        items = [replace(prompt, edits=edits) for edits in [(Edit(layers[0]),), *trials] for prompt in prompts]
        return self._walk.finish(items, CaptureSpec((layers[-1],))).states.reshape(len(trials) + 1, len(prompts), -1)


def _accuracy(hits: np.ndarray, resamples: Resamples) -> Estimate:
    score = accuracy(hits[:, None].astype(float), resamples)
    return Estimate(score.value[0], score.low[0], score.high[0])
