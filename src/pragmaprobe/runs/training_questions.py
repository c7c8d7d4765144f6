"""Keep the questions that any model of a run was tuned on out of the tests of all its models."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.model import Model
from pragmaprobe.models.sources import is_folder, split_base
from pragmaprobe.models.trained_on import read_trained_on, trained_on
from pragmaprobe.progress import say
from pragmaprobe.runs.folder import RunFolder, earlier_record
from pragmaprobe.runs.model_cards import cards_without_hashes, training_questions
from pragmaprobe.sentences import listed

LEFT_OUT, UNCHECKED, EXAMPLES = "left_out", "training_sets_not_found", "trained_examples"
"""Sections of run.json: by test set, by model, and by test set."""


def training_hashes(model: Model | str, tests: Sequence[str], data_dir: Path | None) -> tuple[set[str], list[str]]:
    """The hashes of all that the model was tuned on, and the names of any training sets that cannot be found.

    A served model comes as its name, which a local server takes from the model's folder.
    """
    hashes, names, lost = set(), [model], []
    if isinstance(model, Model):
        hashes, names = trained_on(model.network), [model.name, model.network.name_or_path]
    folders = [own for name in names if name and is_folder(own := split_base(str(name))[1])]
    for folder in folders:
        hashes |= read_trained_on(Path(folder).expanduser())
    for place, card in cards_without_hashes(folders).items():
        if (questions := training_questions(place, card, tests, data_dir)) is None:
            lost.append(card["data"]["name"])
        hashes |= {question.key for question in questions or ()}
    return hashes, lost


@dataclass(frozen=True)
class Unseen:
    sample: QuestionSet
    """As the run folder knows it. It holds training questions only if a tuned model joined the run later."""
    questions: QuestionSet
    """What is tested."""
    left_out: int


@dataclass
class TrainingQuestions:
    """Take each test through `unseen`, and then `note` what was left out, so that later commands leave it out too."""

    hashes: Mapping[str, Collection[str]] = field(default_factory=dict)
    """By model."""
    out: Path = Path()
    held: Mapping[str, Any] = field(default_factory=dict)
    """run.json, as it was before this command."""
    facts: dict[str, dict[str, Any]] = field(default_factory=lambda: {LEFT_OUT: {}, UNCHECKED: {}, EXAMPLES: {}})

    @classmethod
    def of(
        cls, meta_models: Mapping[str, Model | str], tests: Sequence[str], data_dir: Path | None, out: Path
    ) -> "TrainingQuestions":
        found = {name: training_hashes(meta_model, tests, data_dir) for name, meta_model in meta_models.items()}
        trained = cls({name: hashes for name, (hashes, _) in found.items()}, out, earlier_record(out.expanduser()))
        for name, (_, lost) in found.items():
            if lost:
                trained._tell(UNCHECKED, name, lost)
        return trained

    def without(self, questions: QuestionSet) -> QuestionSet:
        return _without(questions, set().union(*self.hashes.values()))

    def unseen(
        self, whole: QuestionSet, limit: int | None, seed: int, *, by_item: bool = False, whole_groups: bool = False
    ) -> Unseen:
        """Sample from the questions that no model was tuned on. A run that has its sample keeps it.

        `by_item` says that the study's stored results can lose an item afterwards. `whole_groups` is for pairs.
        """
        earlier = self.held.get(LEFT_OUT, {}).get(whole.name, {})
        models, hashes = self._asked_in(whole)
        if whole_groups:
            touched = {question.cluster for question in whole.questions if question.key in hashes}
            hashes = {question.key for question in whole.questions if question.cluster in touched}
        before = set(earlier.get("hashes", "").split()) if self._holds(whole.name) else hashes
        models = list(dict.fromkeys([*earlier.get("models", ()), *models]))
        if not (free := _without(whole, before)).questions:
            raise PragmaprobeError(
                f"All {len(whole)} questions of {whole.name} are training questions of {listed(models)}, so none is "
                "left to test. Test on other questions."
            )
        sample, items = free.sample(limit, seed), set(earlier.get("items", ()))
        items |= {question.item for question in sample.questions if question.key in hashes}
        tested = replace(sample, questions=tuple(each for each in sample.questions if each.item not in items))
        if items and not (by_item and tested.questions):
            raise PragmaprobeError(
                f"{self.out} tests {len(sample)} questions of {whole.name}, and {len(items)} of them are training "
                f"questions of {listed(models)}. Choose another --out, where those are left out."
            )
        if count := len(whole) - len(free) + len(items):
            entry = {"models": models, "questions": count, "of": len(whole), "tested": len(tested)}
            self._tell(LEFT_OUT, whole.name, entry | {"hashes": " ".join(sorted(before)), "items": sorted(items)})
        return Unseen(sample, tested, count)

    def examples(self, pool: QuestionSet, test: QuestionSet, shots: int) -> QuestionSet:
        """The pool without training questions, if that leaves enough. An example is shown and never scored."""
        earlier = self.held.get(EXAMPLES, {}).get(test.name, {})
        models, hashes = self._asked_in(pool)
        before = set(earlier.get("hashes", "").split())
        if not self._holds(test.name):
            free = _without(pool, hashes).questions
            asked = {question.key for question in test.questions}
            touched = {question.cluster for question in pool.questions if question.key in asked}
            before = hashes if len({question.cluster for question in free} - touched) >= shots else set()
        kept = _without(pool, before)
        if models:
            entry = {"pool": pool.name, "models": list(dict.fromkeys([*earlier.get("models", ()), *models]))}
            among = bool(hashes - before) or earlier.get("among_them", False)
            counts = {"questions": len(pool) - len(kept), "among_them": among, "hashes": " ".join(sorted(before))}
            self._tell(EXAMPLES, test.name, entry | counts)
        return kept

    def note(self, run: RunFolder) -> None:
        for section, entries in self.facts.items():
            found = self.hashes if section == UNCHECKED else ()
            earlier = {name: entry for name, entry in run.record.get(section, {}).items() if name not in found}
            if entries or section in run.record:
                run.note(**{section: earlier | entries})

    def _asked_in(self, questions: QuestionSet) -> tuple[list[str], set[str]]:
        asked = {question.key for question in questions.questions} if any(self.hashes.values()) else set()
        shared = {name: asked.intersection(hashes) for name, hashes in self.hashes.items()}
        return [name for name, own in shared.items() if own], set().union(*shared.values())

    def _holds(self, test: str) -> bool:
        data = self.held.get("data", {})
        return any(test in sets for sets in (data, data.get("test", ()), self.held.get("tests", ())))

    def _tell(self, section: str, name: str, facts: Any) -> None:
        self.facts[section][name] = facts
        say(*left_out_sentences({section: {name: facts}}))


def left_out_sentences(record: Mapping[str, Any]) -> list[str]:
    """For a finding. `record` is run.json."""
    sentences = [
        f"Left out as training questions of {listed(entry['models'])}: {entry['questions']} of the {entry['of']} "
        f"questions of {name}. Every model is tested on the same {entry['tested']} others."
        for name, entry in record.get(LEFT_OUT, {}).items()
    ]
    for name, entry in record.get(EXAMPLES, {}).items():
        whose = f"training questions of {listed(entry['models'])}"
        if entry["among_them"]:
            sentences.append(f"The examples for {name} are drawn from {entry['pool']}, which holds {whose}.")
        else:
            sentences.append(f"No example for {name} is one of the {entry['questions']} {whose} in {entry['pool']}.")
    return sentences + [
        f"{name} was tuned on {listed(lost)}, which cannot be read from here, so training questions may be among those "
        "tested; run the command where that path leads to the file."
        for name, lost in record.get(UNCHECKED, {}).items()
    ]


def with_left_out(finding: str, record: Mapping[str, Any]) -> str:
    return " ".join([finding, *left_out_sentences(record)])


def without_left_out(tables: Tables, record: Mapping[str, Any]) -> Tables:
    """Drop the answers that were stored before a model that was tuned on their questions joined the run."""
    items = [(name, item) for name, entry in record.get(LEFT_OUT, {}).items() for item in entry["items"]]

    def kept(table: pd.DataFrame) -> pd.DataFrame:
        if not items or not {"dataset", "item"} <= set(table):
            return table
        return table[~pd.MultiIndex.from_frame(table[["dataset", "item"]]).isin(items)].reset_index(drop=True)

    return {name: kept(table) for name, table in tables.items()}


def _without(questions: QuestionSet, hashes: Collection[str]) -> QuestionSet:
    if not hashes:
        return questions
    return replace(questions, questions=tuple(each for each in questions.questions if each.key not in hashes))
