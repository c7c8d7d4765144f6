"""PUB: fourteen tasks on implicature, presupposition, deixis and reference."""

import re
from collections.abc import Sequence
from pathlib import Path

from pragmaprobe.data.datasets.broken_rows import attempt
from pragmaprobe.data.datasets.downloads import Published, data_folder, locate
from pragmaprobe.data.questions import Question, plain
from pragmaprobe.data.readers.tables import Row, read_table
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.progress import say
from pragmaprobe.storage import digest

CREDIT = "PUB (Sravanthi et al. 2024), labelled by its authors and by those of the sets that it adapts."
REPOSITORY = "https://huggingface.co/datasets/cfilt/PUB/resolve/65a6a87359fe4aa5278952741d5ed7e0ecb0f0ff"
"""The revision is second-hand: other users of PUB recorded it."""
TASKS = tuple(range(1, 15))
WITH_HINTS = (3, 8, 9)
"""Task 3 adds the implied meaning to task 2, and tasks 8 and 9 add a hint to task 7."""
SPLITS = {"test": TASKS, "train": tuple(task for task in TASKS if task not in WITH_HINTS)}
"""PUB has no splits of its own: `test` is all of it, and `train` the tasks without hints."""

_YES_OR_NO = "What does Y's reply to X come to: yes, no, yes on some conditions, neither yes nor no, or something else?"
_MEANING = "Say in literal words what the sentence means."
_INFERENCE = "Given the premise, is the hypothesis definitely true, possibly true, or definitely not true?"
INSTRUCTIONS = {
    1: "Does the response give a direct answer to the question, or an indirect answer?",
    2: _YES_OR_NO,
    3: _YES_OR_NO,
    4: "Spell out what Speaker_2 means by the last reply.",
    5: "Does Speaker_2 agree with Speaker_1, or disagree?",
    6: "Does Speaker_2 agree with Speaker_1, or is the reply sarcastic?",
    7: _MEANING,
    8: _MEANING,
    9: _MEANING,
    10: _INFERENCE,
    11: _INFERENCE,
    12: "In the light of this conversation, is the assumption valid or invalid?",
    13: "Going by the conversation, is the answer to this question yes or no?",
    14: "Say what the quoted words stand for here.",
}
"""PUB's rows hold only the material. A task and its hinted form have one instruction, so that only the hint differs."""

_COLUMNS = ("pretext", "options", "correct_answer")
_HINT = re.compile(r"\b(?:implied meaning|hint) ?:.*", re.IGNORECASE | re.DOTALL)
_LINE_LABEL = re.compile(r"^ *(?:context|question|response|x|y|speaker_\d|sentence) ?:", re.IGNORECASE | re.MULTILINE)
_ASSENT = re.compile(r"^(?:yeah|yes|true|of course), ")


def load(split: str, data_dir: Path | str | None) -> list[Question | PragmaprobeError]:
    """`split` may also be task numbers, like "1,14". A data folder that holds some tasks stands for all of PUB."""
    held = {task: file for task in TASKS if (file := _held(task, data_folder(data_dir)))}
    tasks: Sequence[int] = SPLITS[split] if split in SPLITS else _numbers(split)
    if split in SPLITS and (present := [task for task in tasks if task in held]) and len(present) < len(tasks):
        say(f"The data folder holds only these tasks of PUB, and the rest are left out: {str(present)[1:-1]}.")
        tasks = present
    return [
        attempt(_question, task, number, row)
        for task in tasks
        for number, row in enumerate(read_table(held.get(task) or _download(task, data_dir), _COLUMNS), 1)
    ]


def missing_tasks(split: str, questions: Sequence[Question]) -> str:
    """A sentence for the set's credit, so that no page passes some tasks off as all of PUB."""
    held = {question.phenomenon for question in questions}
    missing = [task for task in SPLITS.get(split, ()) if f"task_{task}" not in held]
    return f" The data folder lacks its tasks {str(missing)[1:-1]}, which are left out." if missing else ""


def _numbers(split: str) -> list[int]:
    numbers = [number.strip() for number in split.split(",")]
    if not all(number.isdecimal() and int(number) in TASKS for number in numbers):
        raise PragmaprobeError(f"pub has no {split!r} split; use pub, pub:train, or tasks from 1 to 14 like pub:1,14.")
    return sorted(set(map(int, numbers)))


def _held(task: int, folder: Path | None) -> Path | None:
    names = (f"pub/task_{task}.jsonl", f"pub/task_{task}_*.jsonl")
    return next((file for name in names for file in sorted(folder.glob(name))), None) if folder else None


def _download(task: int, data_dir: Path | str | None) -> Path:
    return locate(Published(f"pub/task_{task}.jsonl", f"{REPOSITORY}/data/task_{task}.zip", in_archive=True), data_dir)


def _question(task: int, number: int, row: Row) -> Question:
    offered = row.cells.get("options")
    options = tuple(row.as_text(option, "options") for option in offered) if isinstance(offered, list) else ()
    if (answer := row.text("correct_answer")) not in options or len(set(options)) < 2 or not all(options):
        raise row.fault(f"it lacks two or more options with the answer {excerpt(answer)} among them")
    if not (lines := _material(task, row.text("pretext"))):
        raise row.fault("its pretext is empty")
    # Several rows ask about one figure of speech (5, 6), one premise (10, 11) or one conversation (12, 13).
    shared = lines[:-1] if task in (5, 6, 10, 11, 12, 13) else lines
    return Question(
        item=f"task_{task}-{number}",
        question=INSTRUCTIONS[task],
        options=options,
        gold=options.index(answer),
        context=row.text("pretext"),
        phenomenon=f"task_{task}",
        group=digest(shared or lines)[:12],
        gist="\n".join(lines),
    )


def _material(task: int, pretext: str) -> list[str]:
    """The lines that tasks have in common: tasks 1 to 3 label one dialogue in two ways, and 6 turns 5's around."""
    unhinted = _HINT.sub("", pretext) if task in WITH_HINTS else pretext
    lines = list(filter(None, map(plain, _LINE_LABEL.sub("", unhinted).splitlines())))
    return [_ASSENT.sub("", lines[1]), lines[0]] if task == 6 and len(lines) == 2 else lines
