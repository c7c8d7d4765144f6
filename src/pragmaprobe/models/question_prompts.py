"""How a question is put to a model: the same in evaluation and in tuning."""

from collections.abc import Sequence

from pragmaprobe.data.questions import Question
from pragmaprobe.models.generation.replies import RAW_CUE
from pragmaprobe.models.prompts import Branches, Prompter


def question_branches(prompter: Prompter, question: Question) -> Branches:
    """The gold comes first."""
    return answer_branches(prompter, question.text, [question.options[index] for index in question.candidates])


def cue_branches(prompter: Prompter, answers: Sequence[str]) -> Branches:
    """The answers after the bare cue, with nothing that they could be answers to."""
    return answer_branches(prompter, RAW_CUE.strip(), answers, cue="")


def answer_branches(prompter: Prompter, text: str, answers: Sequence[str], cue: str = RAW_CUE) -> Branches:
    """In a chat an answer is the assistant's reply; in raw text it follows the cue."""
    if prompter.frame:
        return prompter.branches(text, answers, opening=prompter.frame.opening)
    return prompter.branches(text + cue, [f" {answer}" for answer in answers])
