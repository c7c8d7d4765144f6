"""Choose each objective's learning rate by the same search, on dev images."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import expit

from pragmaprobe.evaluation.search_table import SEARCH_SEED, best_rate
from pragmaprobe.experiments.tuned.bases import without_autocast
from pragmaprobe.experiments.tuned.refgame_inputs import Plan
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.generation.replies import Sampling
from pragmaprobe.models.model import Model
from pragmaprobe.models.vision.encoding import Viewer
from pragmaprobe.progress import Advance, portion
from pragmaprobe.refgame.game import log_odds, random_pools, recalled, standing
from pragmaprobe.refgame.listener import Hearing
from pragmaprobe.refgame.speaker import Speaker
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.tuning.arm import Arm, tune_arm
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.divergence import Diverged
from pragmaprobe.tuning.preferences import Preferences
from pragmaprobe.tuning.reference import Reference
from pragmaprobe.tuning.training import Callbacks


def trial_key(arm: Arm, rate: float) -> dict[str, Any]:
    return {"stage": "search", **replace(arm, seed=SEARCH_SEED).key, "learning_rate": rate}


def chosen_rate(folder: RunFolder, plan: Plan, arm: Arm) -> float:
    if len(rates := plan.rates[arm]) == 1:
        return rates[0]
    keys = [trial_key(arm, rate) for rate in rates]
    return best_rate([part for part in folder.parts() if part["key"] in keys])


@dataclass(frozen=True)
class Search:
    plan: Plan
    viewer: Viewer
    seen: list[Item]
    """The dev images."""
    hearing: Hearing
    """Of the listener that chose the pairs."""

    def trial(
        self,
        arm: Arm,
        rate: float,
        pairs: Preferences,
        logprobs: list[list[float]],
        checkpoint: Checkpoint,
        advance: Advance,
    ) -> dict[str, Any]:
        """A rate at which training diverges has lost the search, and does not end the run."""
        recipe = self.plan.settings.model_copy(update={"learning_rate": rate, "report_to": []})
        # The training images are in a random order already.
        sample = replace(pairs, questions=pairs.questions[: recipe.search_limit])
        reference, answers = Reference(logprobs[: recipe.search_limit]), None
        with suppress(Diverged):
            callbacks = Callbacks(portion(advance, 0, 2), checkpoint)
            tuned = tune_arm(self.viewer.model, arm, sample, reference, recipe, recipe, callbacks)
            answers = self._played(tuned.model, portion(advance, 1, 2))
        steps = recipe.steps(len(sample.questions))
        return {"answers": answers, "steps": steps, "inside_warmup": bool(recipe.warmup_warning(steps))}

    def _played(self, model: Model, advance: Advance) -> Mapping[str, list[Any]]:
        """An image is right if the listener finds it first. Its margin is the listener's probability for it."""
        settings, count = self.plan.settings, len(self.seen)
        speaker = Speaker(without_autocast(model), self.viewer.prompter, self.seen)
        captions = [str(each["caption"]) for each in speaker.captions(Sampling(settings.max_new_tokens), advance)]
        pools = random_pools(count, min(self.plan.materials.pool, count), settings.sample_seed)
        scores = np.array(self.hearing.hear(list(zip(captions, pools, strict=True))))
        found = {
            "correct": recalled(*standing(scores), 1),
            "margin": expit(log_odds(scores)),
            "cluster": np.arange(count),
        }
        return {name: values.tolist() for name, values in found.items()}
