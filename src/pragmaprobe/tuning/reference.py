"""Score a training set with the base, once for all the arms that are tuned on it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pragmaprobe.models.engine.frozen import Frozen, can_freeze
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import as_items, by_prompt, score_branches
from pragmaprobe.progress import Advance, ignore
from pragmaprobe.tuning.arms import Scope


@dataclass(frozen=True)
class Reference:
    logprobs: list[list[float]]
    frozen: Frozen | None = None


def reference(
    base: Model, questions: Sequence[Branches], scopes: Iterable[Scope], advance: Advance = ignore
) -> Reference:
    """In the precision of training, so that the first step's margin is 0."""
    items = as_items(questions)
    if not can_freeze(base, items):
        return Reference(score_branches(base, questions, advance=advance).logprobs)
    frozen = Frozen(base, items, {scope.blocks(base).first - 1 for scope in scopes} - {0})
    return Reference(by_prompt(questions, frozen.logprobs(advance)), frozen)
