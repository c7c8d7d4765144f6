"""How far an edit disturbs text that it has no business with."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from jaxtyping import Float

from pragmaprobe.data.datasets.neutral import NEUTRAL
from pragmaprobe.models.engine.edits import Edit
from pragmaprobe.models.engine.layerwise import LayerwisePass
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.question_prompts import answer_branches
from pragmaprobe.models.scoring import as_items


def neutral_items(prompter: Prompter) -> list[Item]:
    return as_items([answer_branches(prompter, text, [reply]) for text, reply in NEUTRAL])


class Costs:
    """KL(unedited, edited) over the whole vocabulary, in nats for each token of a neutral reply."""

    def __init__(self, model: Model, prompter: Prompter) -> None:
        self.items = neutral_items(prompter)
        self._walk = LayerwisePass(model, self.items)
        self._plain = dict(self._walk.predictions(self.items))

    def of(self, trials: Sequence[Sequence[tuple[Edit, ...]]]) -> Float[np.ndarray, "trial text"]:
        """A trial has edits for each text in turn, or the same for all."""
        items = [
            replace(item, edits=trial[index % len(trial)]) for trial in trials for index, item in enumerate(self.items)
        ]
        found = np.zeros(len(items))
        for index, edited in self._walk.predictions(items):
            plain = self._plain[index % len(self.items)]
            found[index] = torch.nn.functional.kl_div(edited, plain, reduction="batchmean", log_target=True).item()
        return found.reshape(len(trials), -1).clip(0)
