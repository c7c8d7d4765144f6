"""Minimal pairs: one utterance and its two readings, in a context for each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from pragmaprobe.data.questions import Question, QuestionSet, plain
from pragmaprobe.data.sampling import in_turn
from pragmaprobe.errors import PragmaprobeError, excerpt

KINDS = ("literal", "implied")


@dataclass(frozen=True)
class Pair:
    group: str
    questions: tuple[Question, Question]
    """In the literal context, and in the other."""
    readings: tuple[str, str]
    """The literal one, and the implied one."""


def pairs_of(questions: QuestionSet) -> list[Pair]:
    """Every group must be a pair, so that no question is left out unseen."""
    groups: dict[str, list[Question]] = defaultdict(list)
    for question in questions.questions:
        if not question.group or any(question.option_types.count(kind) != 1 for kind in KINDS):
            lack = "one option of type literal and one of type implied" if question.group else "a group"
            raise PragmaprobeError(
                f"{questions.name}: the question {excerpt(question.item)} needs {lack}. Interventions take pairs of "
                "questions that differ only in context, as in scenarios."
            )
        groups[question.group].append(question)
    return [_pair(questions.name, group, members) for group, members in groups.items()]


def drawn(pairs: Sequence[Pair], count: int | None, seed: int) -> list[int]:
    """The indices of at most `count` pairs, taken from each phenomenon in turn."""
    order = list(in_turn({pair.group: pair.questions[0].phenomenon for pair in pairs}, seed))
    chosen = set(order[:count])
    return [index for index, pair in enumerate(pairs) if pair.group in chosen]


def _pair(source: str, group: str, members: list[Question]) -> Pair:
    def refuse(fault: str) -> PragmaprobeError:
        return PragmaprobeError(f"{source}: the group {excerpt(group)} {fault}.")

    if sorted(question.gold_type for question in members) != sorted(KINDS):
        raise refuse("needs two questions, one answered by the literal option and one by the implied")
    literal, implied = sorted(members, key=lambda question: KINDS.index(question.gold_type))
    if literal.turns or implied.turns:
        raise refuse("has a dialogue as its 'context', and interventions need a plain text there")
    shared = {
        "question": (literal.question, implied.question),
        "utterance": (literal.utterance, implied.utterance),
        **{f"{kind} option": (_reading(literal, kind), _reading(implied, kind)) for kind in KINDS},
    }
    for name, (one, other) in shared.items():
        if one != other:
            raise refuse(f"has two wordings of its {name}; only the 'context' may differ")
    if not (literal.context and implied.context) or plain(literal.context) == plain(implied.context):
        raise refuse("needs a different 'context' for each of its questions")
    readings = _reading(literal, "literal"), _reading(literal, "implied")
    if readings[0] == readings[1]:
        raise refuse("has the same text for its literal and its implied option")
    return Pair(group, (literal, implied), readings)


def _reading(question: Question, kind: str) -> str:
    return question.options[question.option_types.index(kind)]
