"""Labelled prompts, each with replies, that directions and erasers are fitted on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from jaxtyping import Float

from pragmaprobe.analysis.design import Design, Factor, crossed
from pragmaprobe.analysis.effects import contrast, shuffled_signs
from pragmaprobe.data.catalogue import load_questions
from pragmaprobe.data.pairs import Pair, pairs_of
from pragmaprobe.data.questions import QuestionSet, plain
from pragmaprobe.data.sources import Source
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.question_prompts import answer_branches
from pragmaprobe.models.scoring import as_items, note_unknown
from pragmaprobe.models.unknown import require_distinct

Data: TypeAlias = Source
"""All but loaded stimuli are question pairs."""
Contrast = Float[np.ndarray, "prompt"]


def oriented(levels: Sequence[str]) -> tuple[str, ...]:
    """A direction points from the first level to the second: away from `literal`, or else up the alphabet."""
    return tuple(sorted(levels, key=lambda level: (level != "literal", level)))


def _check(prompter: Prompter, texts: Sequence[str], branches: Sequence[Branches]) -> None:
    require_distinct(prompter.model, texts, (each.prompt for each in branches), "texts")
    note_unknown(prompter.model, branches)


@dataclass(frozen=True, eq=False)
class Examples:
    branches: list[Branches]
    design: Design
    factor: Factor

    @classmethod
    def of(cls, prompter: Prompter, data: Data, factor: str | None = None) -> "Examples":
        if isinstance(data, StimulusSet):
            return cls.of_stimuli(prompter, data, plain(factor) if factor else data.factors[-1])
        if factor not in (None, "intent"):
            raise PragmaprobeError(f"Question pairs have no factor {factor!r}; pass stimuli, from load_stimuli.")
        questions = data if isinstance(data, QuestionSet) else load_questions(data, split="train")
        return cls.of_pairs(prompter, pairs_of(questions))

    @classmethod
    def of_pairs(cls, prompter: Prompter, pairs: Sequence[Pair]) -> "Examples":
        """Each pair's literal context comes first, and in each context the literal reading."""
        branches = [answer_branches(prompter, q.text, pair.readings) for pair in pairs for q in pair.questions]
        _check(prompter, [question.text for pair in pairs for question in pair.questions], branches)
        labels = {"intent": np.tile([0, 1], len(pairs)), "group": np.repeat(np.arange(len(pairs)), 2)}
        factor = Factor("intent", ("literal", "implied"), labels["intent"])
        return cls(branches, Design((factor,), {"group": labels["group"]}), factor)

    @classmethod
    def of_stimuli(cls, prompter: Prompter, stimuli: StimulusSet, name: str) -> "Examples":
        """An eraser has to have seen reply tokens, so each group borrows one reply from `scenarios`."""
        design = crossed(stimuli.labels, stimuli.factors, stimuli.name, most_rows=None)
        factor = next((each for each in design.factors if each.name == name), None)
        if factor is None or len(factor.levels) != 2:
            has = ", ".join(f"{each.name} ({len(each.levels)} levels)" for each in design.factors)
            raise PragmaprobeError(f"A direction needs a factor {name!r} with two levels; {stimuli.name} has {has}.")
        if oriented(factor.levels) != factor.levels:
            own, factor = factor, Factor(name, oriented(factor.levels), 1 - factor.codes)
            design = Design(tuple(factor if each is own else each for each in design.factors), design.units)
        replies = [pair.readings[0] for pair in pairs_of(load_questions("scenarios:train"))]
        rows = zip(stimuli.texts, design.groups % len(replies), strict=True)
        branches = [answer_branches(prompter, text, [replies[index]]) for text, index in rows]
        _check(prompter, stimuli.texts, branches)
        return cls(branches, design, factor)

    @cached_property
    def items(self) -> list[Item]:
        return as_items(self.branches)

    @cached_property
    def items_by_prompt(self) -> list[list[Item]]:
        return [as_items([branch]) for branch in self.branches]

    @cached_property
    def prompts(self) -> list[Item]:
        """Each reads its last token, and has no reply."""
        return [replace(item, answer=()) for item in self.items if item.read]

    @cached_property
    def contrast(self) -> Contrast:
        return contrast(self.design, self.factor)

    def shuffled(self, seed: int, count: int) -> list[Contrast]:
        signs = shuffled_signs(self.design, seed, count)
        if len(signs) < count:
            raise PragmaprobeError(
                f"{self.design.groups.max() + 1} training groups give only {len(signs)} different shuffles of the "
                f"labels, and {count} are asked for. Add groups, raise --limit, or lower --shuffles."
            )
        return list(self.contrast * signs)

    def labelled(self, shuffle: int | None) -> Contrast:
        return self.contrast if shuffle is None else self.shuffled(shuffle, 1)[0]
