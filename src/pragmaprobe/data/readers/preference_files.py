"""Turn a table of prompt, chosen and rejected into questions."""

from dataclasses import replace
from pathlib import Path

from pragmaprobe.data.dialogues import Turn
from pragmaprobe.data.questions import Question, plain
from pragmaprobe.data.readers.columns import read_own_table
from pragmaprobe.data.readers.messages import turns_in
from pragmaprobe.data.readers.question_files import LAYOUT
from pragmaprobe.data.readers.tables import Row
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say
from pragmaprobe.storage import digest

_COLUMNS = ("prompt", "chosen", "rejected")
_CONTEXT_COLUMNS = ("system", "input", "history", "context")


def read_preferences(path: Path) -> tuple[Question, ...]:
    """Rows with the same prompt and chosen answer are one question. Questions with the same prompt are one group."""
    rows = read_own_table(path, ("chosen", "rejected"), LAYOUT)
    found: dict[tuple[tuple[Turn, ...], str], list[str]] = {}
    for row in rows:
        if filled := [name for name in _CONTEXT_COLUMNS if row.cells.get(name)]:
            raise row.fault(f"{filled[0]!r} would be left out; make it part of 'prompt', or use --system")
        prompt, chosen, rejected = _exchange(row)
        if chosen != rejected:
            found.setdefault((prompt, chosen), []).append(rejected)
    if not found:
        raise PragmaprobeError(f"{path}: 'chosen' and 'rejected' are the same in every row; mend one of them.")
    if same := len(rows) - sum(map(len, found.values())):
        say(f"{path}: rows left out, as 'chosen' and 'rejected' are the same: {same}.")
    if unused := dict.fromkeys(name for row in rows for name in row.cells if name not in _COLUMNS):
        say(f"{path}: not using the columns {', '.join(map(excerpt, unused))}.")
    groups: dict[str, str] = {}
    questions = []
    for number, ((turns, chosen), others) in enumerate(found.items(), 1):
        question = Question(str(number), turns[-1][1], (chosen, *others), gold=0, turns=turns[:-1])
        questions.append(replace(question, group=groups.setdefault(plain(question.text), digest(question.text)[:12])))
    return tuple(questions)


def _exchange(row: Row) -> tuple[tuple[Turn, ...], str, str]:
    """The turns up to the user's last, and the two answers. TRL's sets may repeat those turns in each answer."""
    prompt, chosen, rejected = (_turns(row, column) for column in _COLUMNS)
    for column, turns in zip(_COLUMNS[1:], (chosen, rejected), strict=True):
        if not turns or turns[-1][0] != "assistant":
            raise row.fault(f"{column!r} holds no answer; fill it in")
    prompts = sorted({prompt, chosen[:-1], rejected[:-1]} - {()}, key=len)
    # Some sets keep just one of the user's turns in 'prompt', and the whole dialogue in the answers.
    if chosen[:-1] == rejected[:-1] and len(prompt) == 1 and prompt[0] in chosen:
        prompts = [chosen[:-1]]
    if len(prompts) != 1 or prompts[0][-1][0] != "user":
        raise row.fault(
            "it needs one prompt that ends in the user's turn, in 'prompt' or before the last turn of both 'chosen' "
            "and 'rejected'"
        )
    return prompts[0], chosen[-1][1], rejected[-1][1]


def _turns(row: Row, column: str) -> tuple[Turn, ...]:
    """A cell holds a text, or chat messages."""
    if turns := turns_in(row, column):
        return turns
    text = row.text(column)
    return (("user" if column == "prompt" else "assistant", text),) if text else ()
