"""A set of questions as one model is asked them: with their situations, and without."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.evaluation.multiple_choice import grade
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.question_prompts import cue_branches, question_branches
from pragmaprobe.models.scoring import Scores, as_items, score_branches
from pragmaprobe.models.templated import require_untemplated
from pragmaprobe.progress import Advance, portion


def asked(meta_model: Model, prompter: Prompter, questions: QuestionSet) -> list[Branches]:
    require_untemplated(questions, prompter.frame)
    branches = [question_branches(prompter, question) for question in questions.questions]
    refuse_long_items(meta_model, as_items(branches))
    return branches


@dataclass(frozen=True, eq=False)
class AskedSet:
    questions: QuestionSet
    whole: list[Branches]
    blind: list[Branches]
    """The same options, with no context, utterance or question before them."""

    @classmethod
    def of(cls, meta_model: Model, prompter: Prompter, questions: QuestionSet) -> "AskedSet":
        whole = asked(meta_model, prompter, questions)
        blind = [cue_branches(prompter, [each.options[at] for at in each.candidates]) for each in questions.questions]
        return cls(questions, whole, blind)

    @cached_property
    def tokens(self) -> int:
        return sum(count_nodes([item.ids for item in as_items(each)]) for each in (self.whole, self.blind))

    def answer(
        self, model: Model, advance: Advance, *, cache: bool, layers: range = range(0)
    ) -> tuple[pd.DataFrame, Scores]:
        """The graded answers, and the scores of the whole questions with their states at `layers`."""
        scores = score_branches(model, self.whole, layers=layers, cache=cache, advance=portion(advance, 0, 2))
        blind = score_branches(model, self.blind, cache=cache, advance=portion(advance, 1, 2))
        without_context = grade(self.questions, self.blind, blind.logprobs)["correct"]
        return grade(self.questions, self.whole, scores.logprobs).assign(
            correct_without_context=without_context
        ), scores
