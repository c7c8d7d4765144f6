"""Multiple-choice questions, and sets of them."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace

from pragmaprobe.data.dialogues import Dialogue, Turn
from pragmaprobe.data.sampling import in_turn
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.storage import digest


@dataclass(frozen=True)
class Question:
    item: str
    question: str
    options: tuple[str, ...]
    gold: int
    """The index of the right option."""
    context: str = ""
    utterance: str = ""
    phenomenon: str = ""
    group: str = ""
    """Questions of one group are not independent: they are sampled together, and count as one in an interval."""
    option_types: tuple[str, ...] = ()
    paraphrase: str = ""
    """The gold answer in other words."""
    written_group: str | None = None
    """The file's cell `group`, where the group was found in another way."""
    gist: str = ""
    """What the question is about, where a set asks that several times under other hints or instructions."""
    turns: tuple[Turn, ...] = ()
    """The dialogue before the user's turn that asks the question."""

    @property
    def key(self) -> str:
        """A hash that is equal for questions that ask the same, whatever their options, letter case or spacing.

        Training and test questions are matched by it, and saved models store it.
        """
        return digest(plain(self.gist or self.text))[:16]

    @property
    def as_written(self) -> tuple[object, ...]:
        group = self.group if self.written_group is None else self.written_group
        asked = (self.item, self.question, self.options, self.gold, self.context, self.utterance)
        return (*asked, self.phenomenon, group, self.option_types, self.paraphrase, *self.turns)

    @property
    def text(self) -> str:
        """The question as a model reads it, without its options."""
        scene = " ".join(filter(None, (self.context, self.utterance and f'"{self.utterance}"')))
        asked = "\n".join(filter(None, (scene, self.question)))
        return Dialogue([*self.turns, ("user", asked)]) if self.turns else asked

    @property
    def cluster(self) -> str:
        return f"group {self.group}" if self.group else f"item {self.item}"

    @property
    def gold_type(self) -> str:
        return self.option_types[self.gold] if self.option_types else ""

    @property
    def candidates(self) -> tuple[int, ...]:
        """The indices of the gold and then the distractors. An option that repeats another is the same option."""
        first = {self.options[self.gold]: self.gold}
        for index, option in enumerate(self.options):
            first.setdefault(option, index)
        return tuple(first.values())


@dataclass(frozen=True)
class Listing:
    """A question with its options numbered in one order."""

    question: Question
    order: int
    shown: tuple[int, ...]
    """The index of the option at each place."""
    published: str = ""
    """The whole prompt, where the set comes with one."""

    @classmethod
    def rotated(cls, question: Question, order: int) -> "Listing":
        written = tuple(sorted(question.candidates))
        return cls(question, order, written[order:] + written[:order])

    @classmethod
    def with_gold_at(cls, question: Question, place: int) -> "Listing":
        """That rotation, as the question's only order. After the last place comes the first again."""
        steps = (cls.rotated(question, 0).gold - place) % len(question.candidates)
        return replace(cls.rotated(question, steps), order=0)

    @property
    def options(self) -> tuple[str, ...]:
        return tuple(self.question.options[index] for index in self.shown)

    @property
    def gold(self) -> int:
        """The right option's place, from 0."""
        return self.shown.index(self.question.gold)

    @property
    def text(self) -> str:
        numbered = (f"{number}) {option}" for number, option in enumerate(self.options, 1))
        return self.question.text + "\n".join(("\nOptions:", *numbered))


@dataclass(frozen=True)
class QuestionSet:
    name: str
    questions: tuple[Question, ...]
    credit: str = ""
    """Who wrote and labelled the questions."""

    def __len__(self) -> int:
        return len(self.questions)

    @property
    def content_hash(self) -> str:
        return digest([question.as_written for question in self.questions])

    @property
    def clusters(self) -> dict[str, str]:
        """By item. They are no part of `content_hash`, so stored answers take theirs from here."""
        return {question.item: question.cluster for question in self.questions}

    @property
    def groups(self) -> float:
        """The number of equal groups that would be as precise as these (Kish)."""
        return len(self) ** 2 / sum(size**2 for size in Counter(self.clusters.values()).values())

    def sample(self, limit: int | None, seed: int = 0) -> "QuestionSet":
        """Take at most `limit` questions, in whole groups, drawing from each phenomenon in turn."""
        if limit is None or limit >= len(self):
            return self
        clusters: dict[str, list[Question]] = defaultdict(list)
        for question in self.questions:
            clusters[question.cluster].append(question)
        chosen, room = set(), limit
        for cluster in in_turn({cluster: members[0].phenomenon for cluster, members in clusters.items()}, seed):
            if len(clusters[cluster]) <= room:
                chosen.add(cluster)
                room -= len(clusters[cluster])
        if not chosen:
            smallest = min(map(len, clusters.values()))
            raise PragmaprobeError(f"--limit {limit} holds no whole group of {self.name}; use at least {smallest}.")
        return replace(self, questions=tuple(question for question in self.questions if question.cluster in chosen))

    def without(self, others: Iterable["QuestionSet"]) -> "QuestionSet":
        """Drop the questions that another set also asks, whatever their options, letter case or spacing."""
        asked = {question.key for other in others for question in other.questions}
        return replace(self, questions=tuple(q for q in self.questions if q.key not in asked))


def plain(text: str) -> str:
    """Equal for texts that differ only in letter case, spacing, or how an accent is encoded."""
    return " ".join(unicodedata.normalize("NFC", text.casefold()).split())
