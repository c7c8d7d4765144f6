"""Put the questions of a user's file that are not independent into one group."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path

from pragmaprobe.data import grouping
from pragmaprobe.data.questions import Question, plain
from pragmaprobe.progress import say

_CONTEXTS_OF_AN_ITEM = 8


def grouped(path: Path, questions: Sequence[Question], named: Sequence[str]) -> tuple[Question, ...]:
    """Repeats are always one group. Questions that are `named` to none also join by their utterance or context."""
    offered = [frozenset(map(plain, question.options)) for question in questions]
    repeats: list[grouping.Keys] = [
        [(question.key, options) for question, options in zip(questions, offered, strict=True)],
        [(question.key, plain(question.options[question.gold])) for question in questions],
    ]
    contexts = ["" if name else _story(question) for question, name in zip(questions, named, strict=True)]
    asked = [(plain(question.question), options) for question, options in zip(questions, offered, strict=True)]
    stories = grouping.partners(asked, contexts)

    def text(row: int) -> Hashable:
        """Without an utterance it is the question with its options, unless that is a stock question for any story."""
        if named[row]:
            return ""
        own = len(stories[asked[row]]) <= _CONTEXTS_OF_AN_ITEM and len(stories) > 1
        return plain(questions[row].utterance) or (asked[row] if own else row + 1)

    firsts = grouping.items(list(map(text, range(len(questions)))), contexts, named, *repeats)
    sizes, taken = Counter(firsts), set(named)
    names = {first: name for first, name in reversed(list(zip(firsts, named, strict=True))) if name}
    for first in sizes.keys() - names.keys():
        if sizes[first] > 1:
            name = questions[first].item
            names[first] = f"of question {name}" if name in taken else name
    if len(sizes) < len(taken - {""}) + named.count(""):
        say(
            f"{path}: the {len(questions)} questions count as {len(sizes)} independent groups, as some repeat others "
            "or share their words."
        )
    return tuple(_in_group(question, names.get(first, "")) for question, first in zip(questions, firsts, strict=True))


def _story(question: Question) -> str:
    return plain(" ".join([*(content for role, content in question.turns if role != "system"), question.context]))


def _in_group(question: Question, group: str) -> Question:
    return question if group == question.group else replace(question, group=group, written_group=question.group)
