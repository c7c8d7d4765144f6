"""One item of a run, as a model saw it, for the page."""

from collections.abc import Iterable, Sequence

from pragmaprobe.data.questions import Question
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.model import Model
from pragmaprobe.runs.models import LocalModel, ServedModel

Example = list[tuple[str, str]]
"""Texts, each under its label."""
MOST_LETTERS = 4000
_MOST_CELLS = 4


def stored(example: Example) -> list[list[str]]:
    def cut(text: str) -> str:
        more = len(text) - MOST_LETTERS
        return f"{text[:MOST_LETTERS]} [and {more:,} more characters]" if more > 0 else str(text)

    return [[label, cut(text)] for label, text in example]


def seen(name: str, model: Model, ids: Iterable[int], what: str = "The prompt") -> tuple[str, str]:
    """Decoded from the very tokens, so that the template and its marks show."""
    text = model.tokenizer.decode(list(map(int, ids)), clean_up_tokenization_spaces=False)
    return f"{what}, as {name} saw it", str(text)


def put_to(model: LocalModel | ServedModel, text: str, what: str = "The prompt") -> tuple[str, str]:
    """A text to which the model replies."""
    if isinstance(model, ServedModel):
        return f"{what}, as it was sent to {model.name}", text
    ids = LocalRespondent(model.meta_model, model.prompters[model.formats[0]]).ids(text)
    return seen(model.name, model.meta_model, ids, what)


def options_of(question: Question) -> Example:
    gold, *others = (question.options[index] for index in question.candidates)
    return [("The right answer (gold)", gold), ("The other options", "\n".join(others))]


def cells_of(stimuli: StimulusSet) -> Example:
    """The first row of each of the first conditions."""
    firsts: dict[Sequence[str], str] = {}
    for each in stimuli.stimuli:
        firsts.setdefault(each.levels, each.prompt())
    named = [
        (", ".join(f"{a}: {b}" for a, b in zip(stimuli.factors, levels, strict=True)), text)
        for levels, text in firsts.items()
    ]
    return named[:_MOST_CELLS] if stimuli.factors else []
