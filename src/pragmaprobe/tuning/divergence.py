"""Check a model after an update. A step's own loss is from before its update, and so never shows the last one."""

from collections.abc import Sequence

import numpy as np
import torch

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.engine.frozen import Frozen
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import as_items, by_prompt, score_branches
from pragmaprobe.tuning.arms import trainable
from pragmaprobe.tuning.passes import batches
from pragmaprobe.tuning.trainer import TrainingJob

LARGEST_MEAN_SQUARE = 1e6
"""A trained network's is near 1 or below. Its norms can turn exploded weights into finite, meaningless output."""


class Diverged(PragmaprobeError):
    """The loss, its gradient, the weights or their output are not finite, or the weights have exploded."""


def loss_change(model: Model, job: TrainingJob, step: int, below: int = 0) -> float:
    """The model's loss on that step's batch, minus the base's: SFT's loss for SFT, and DPO's for all the others.

    Raises `Diverged`, with a clause that says what is wrong, for a model that is of no use. `below` blocks lie under
    the first tuned one.
    """
    weights = list(trainable(model).values())
    squares = sum(torch.linalg.vector_norm(weight.detach()).item() ** 2 for weight in weights)
    if not squares <= LARGEST_MEAN_SQUARE * sum(weight.numel() for weight in weights):
        raise Diverged("the weights have exploded")
    batch = batches(len(job.questions), job.recipe, job.seed)[step - 1]
    questions = [job.questions[index] for index in batch]
    try:
        scores = _scores(model, questions, job.frozen, below)
    except PragmaprobeError as error:
        # The step has just run these very questions, so the engine has nothing else to refuse.
        raise Diverged("the model's output is not finite") from error
    return _loss(job, batch, scores) - _loss(job, batch, [job.reference[index] for index in batch])


def _scores(model: Model, questions: Sequence[Branches], frozen: Frozen | None, below: int) -> list[list[float]]:
    if frozen is None:
        return score_branches(model, questions, cache=False).logprobs
    return by_prompt(questions, frozen.scores(model, below, as_items(questions)))


def _loss(job: TrainingJob, batch: Sequence[int], logprobs: Sequence[Sequence[float]]) -> float:
    if job.objective == "sft":
        return -sum(own[0] for own in logprobs) / sum(len(job.questions[index].options[0]) for index in batch)
    ratios = [np.subtract(own, job.reference[index]) for index, own in zip(batch, logprobs, strict=True)]
    margins = job.recipe.beta * np.concatenate([ratio[0] - ratio[1:] for ratio in ratios])
    return float(np.logaddexp(0, -margins).mean())
