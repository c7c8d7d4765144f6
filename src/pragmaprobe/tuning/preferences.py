"""Preference pairs: a question's gold against each of its other options."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.question_prompts import question_branches
from pragmaprobe.models.templated import require_untemplated


@dataclass(frozen=True)
class Preferences:
    questions: Sequence[Branches]
    """The gold is the first option, and every option closes with the end token."""
    too_long: int
    """Questions dropped for their length."""
    repeated_options: int
    """Pairs dropped because the distractor is the gold, or another distractor, over again."""
    places: Sequence[int] = ()
    """Of the questions that are kept, among those that were given."""
    hashes: Sequence[str] = ()
    """Of the questions that are kept, for the tuned model to carry."""

    @property
    def pairs(self) -> int:
        return sum(len(question.options) - 1 for question in self.questions)


def preferences(
    prompter: Prompter, train: QuestionSet, max_length: int | None, max_prompt_length: int | None = None
) -> Preferences:
    require_untemplated(train, prompter.frame)
    asked = []
    for question in train.questions:
        branches = question_branches(prompter, question)
        # Options with equal texts come as one branch, and are to be counted as repeats.
        repeats = branches.options[:1] * (len(question.options) - len(branches.options))
        asked.append(replace(branches, options=branches.options + repeats))
    closed = closed_pairs(train.name, asked, prompter.end_token, max_length, max_prompt_length)
    return replace(closed, hashes=[train.questions[place].key for place in closed.places])


def closed_pairs(
    name: str, asked: Sequence[Branches], end_token: int, max_length: int | None, max_prompt_length: int | None
) -> Preferences:
    kept, too_long, repeated = {}, 0, 0
    for place, branches in enumerate(asked):
        options = tuple(dict.fromkeys((*option, end_token) for option in branches.options))
        prompt = len(branches.prompt)
        if prompt + max(map(len, options)) > (max_length or math.inf) or prompt > (max_prompt_length or math.inf):
            too_long += 1
            continue
        repeated += len(branches.options) - len(options)
        if len(options) > 1:
            kept[place] = replace(branches, options=options)
    if not kept:
        raise PragmaprobeError(
            f"No question of {name} is left to train on: {too_long} of {len(asked)} are longer than "
            "the model's context, --max-length or --max-prompt-length, and any others have no distinct distractor. "
            "Shorten them, or raise --max-length."
        )
    return Preferences(list(kept.values()), too_long, repeated, list(kept))
