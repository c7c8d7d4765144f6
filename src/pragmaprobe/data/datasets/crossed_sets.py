"""The three bundled sets that cross two contexts with two utterances. Their data card is `bundled/crossed/README.md`.

A file has a line for each item, and the rows are put together here, so that the crossing holds by construction.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import as_file, files
from itertools import product

from pragmaprobe.data.readers.tables import Row, read_table

CREDIT = "The bundled {} set: model-written and model-labelled, with labels checked blind by a model."
DEV = ":dev"
Two = tuple[str, str]
"""The first holds where the context and the utterance are both `a` or both `b`, and the second elsewhere."""


@dataclass(frozen=True)
class CrossedSet:
    context: tuple[str, str, str]
    """The factor that tells the two contexts apart, and its levels."""
    utterance: tuple[str, str, str]
    meaning: str
    meanings: Two
    ask: str
    answers: Two
    other_ask: str
    other_answers: Two
    has_forms: bool = False

    @property
    def factors(self) -> tuple[str, ...]:
        """Those for a probe."""
        return ("form", self.meaning) if self.has_forms else (self.meaning,)

    @property
    def crossing(self) -> tuple[str, ...]:
        """The factors in which an item's rows differ. The first is the one to swap."""
        return (self.context[0], self.utterance[0], *(["form"] if self.has_forms else []))


SETS = {
    "indirect_answers": CrossedSet(
        context=("question", "a", "b"),
        utterance=("reply", "a", "b"),
        meaning="meaning",
        meanings=("yes", "no"),
        ask="\nIn one word, Bo's answer is \"",
        answers=("yes", "no"),
        other_ask="\nSo Ann's guess is",
        other_answers=(" right", " wrong"),
    ),
    "ironic_remarks": CrossedSet(
        context=("outcome", "good", "bad"),
        utterance=("remark", "praise", "complaint"),
        meaning="irony",
        meanings=("literal", "ironic"),
        ask="\n{speaker} is being",
        answers=(" sincere", " sarcastic"),
        other_ask="\nThis remark is",
        other_answers=(" true", " false"),
    ),
    "indirect_requests": CrossedSet(
        context=("need", "a", "b"),
        utterance=("state", "a", "b"),
        meaning="intent",
        meanings=("request", "assertive"),
        ask="\n{speaker} wants it",
        answers=(" changed", " kept"),
        other_ask="\nIs {speaker} complaining?",
        other_answers=(" Yes", " No"),
        has_forms=True,
    ),
}


def named(name: str) -> CrossedSet | None:
    return SETS.get(name.lower().removesuffix(DEV))


def rows(name: str) -> list[Row]:
    """`NAME:dev` gives the items on which the asks and the defaults were chosen, and `NAME` the others."""
    own, split = name.removesuffix(DEV), "dev" if name.endswith(DEV) else "test"
    with as_file(files("pragmaprobe.data").joinpath(f"bundled/crossed/{own}.csv")) as path:
        items = [item.cells for item in read_table(path, ("item", "split")) if item.text("split") == split]
    return [Row(f"{name}, row {row['id']}", row) for item in items for row in _crossed(SETS[own], item)]


def _crossed(design: CrossedSet, item: Mapping[str, str]) -> Iterator[dict[str, str]]:
    forms = {"declarative": "utterance"} | ({"interrogative": "question"} if design.has_forms else {})
    speaker = item.get("speaker", "Bo")
    for number, (form, context, utterance) in enumerate(product(forms, (0, 1), (0, 1)), 1):
        side, before = int(context != utterance), item[f"context_{'ab'[context]}"]
        yield {
            "id": f"{item['item']}-{number}",
            "group": item["item"],
            "context": before if "speaker" in item else f"Ann: {before}",
            "text": f"{speaker}: {item[forms[form] + '_' + 'ab'[utterance]]}",
            design.context[0]: design.context[1 + context],
            design.utterance[0]: design.utterance[1 + utterance],
            **({"form": form} if design.has_forms else {}),
            design.meaning: design.meanings[side],
            "ask": design.ask.format(speaker=speaker),
            "answer": design.answers[side],
            "other_ask": design.other_ask.format(speaker=speaker),
            "other_answer": design.other_answers[side],
        }
