"""Work out all that a sweep will do, and refuse bad input, before any weights are loaded."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import UNTUNED
from pragmaprobe.data.catalogue import load_questions
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.asked_sets import AskedSet
from pragmaprobe.experiments.options import SweepSettings
from pragmaprobe.experiments.stimuli.materials import Materials, load_materials
from pragmaprobe.experiments.stimuli.subjects import Subject, subject
from pragmaprobe.experiments.tuned.bases import TunableModel, prepared, require_keepable, scopes_of, tokens
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.runs.training_questions import TrainingQuestions
from pragmaprobe.tuning.arm import Arm
from pragmaprobe.tuning.preferences import Preferences

DEV_SHARE = 0.1
"""Of a training set that has no dev split, where a study needs one."""


@dataclass(frozen=True)
class Data:
    trains: list[QuestionSet]
    devs: dict[str, QuestionSet]
    """By training set."""
    tests: list[QuestionSet]
    counts: pd.DataFrame
    materials: Materials
    trained: TrainingQuestions
    """What the models were tuned on before this run."""


@dataclass(frozen=True)
class Condition:
    """One model in one prompt format. Tokens are nodes of the prefix tree: what really runs."""

    base: TunableModel
    prompter: Prompter
    subject: Subject
    """The stimuli, as this model reads them."""
    arms: list[Arm]
    trains: dict[str, Preferences]
    tests: dict[str, AskedSet]

    @property
    def model(self) -> str:
        return self.subject.name

    @property
    def meta_model(self) -> Model:
        return self.subject.meta_model

    @property
    def prompt_format(self) -> PromptFormat:
        return self.prompter.prompt_format

    @cached_property
    def stimulus_tokens(self) -> int:
        return self.subject.tokens([self.prompt_format])

    @cached_property
    def test_tokens(self) -> int:
        return sum(test.tokens for test in self.tests.values()) + self.stimulus_tokens

    @cached_property
    def train_tokens(self) -> dict[str, int]:
        return {name: tokens(train.questions) for name, train in self.trains.items()}

    def key(self, arm: Arm | None = None) -> dict[str, Any]:
        return {"model": self.model, "prompt_format": self.prompt_format, **(arm.key if arm else UNTUNED)}

    def tuning_tokens(self, arm: Arm, epochs: int) -> float:
        """The cost of tuning, in tokens of a forward pass. The blocks below the range have run already."""
        above = 1 - (arm.scope.blocks(self.meta_model).first - 1) / self.meta_model.depth
        return epochs * self.train_tokens[arm.train] * 3 * above


def load_data(
    settings: SweepSettings, bases: Sequence[TunableModel] = (), dev_sources: Mapping[str, str | None] | None = None
) -> Data:
    """`dev_sources` names each training set's dev set; None holds a share of the training set out."""
    meta_models = {base.name: base.meta_model for base in bases}
    trained = TrainingQuestions.of(meta_models, settings.test, settings.data_dir, settings.out)
    wholes = [load_questions(name, data_dir=settings.data_dir) for name in settings.test]
    sampled = [trained.unseen(whole, settings.limit, settings.sample_seed) for whole in wholes]
    tests = [each.questions for each in sampled]
    trains, devs, counts = [], {}, []
    for name in settings.train:
        whole = load_questions(name, split="train", data_dir=settings.data_dir)
        unseen = free = _without_tests(whole, wholes)
        if dev_sources:
            source = dev_sources[name]
            offered = load_questions(source, split="dev", data_dir=settings.data_dir) if source else unseen
            untrained = _untrained_dev(offered, trained)
            chosen = untrained if source else _held_out(untrained, settings)
            dev, known = _without_tests(chosen, wholes), len(offered) - len(untrained) if source else 0
            devs[name], free = dev.sample(settings.limit, settings.sample_seed), unseen.without([dev])
            if not free.questions:
                raise PragmaprobeError(f"Every question of {name} is also a dev question; give another --dev.")
            counts.append(("dev", dev.name, len(chosen) + known, len(chosen) - len(dev), known, len(devs[name])))
        trains.append(free.sample(settings.train_limit or settings.limit, settings.sample_seed))
        counts.append(("train", name, len(whole), len(whole) - len(unseen), 0, len(trains[-1])))
    for whole, own in zip(wholes, sampled, strict=True):
        counts.append(("test", whole.name, len(whole), 0, own.left_out, len(own.questions)))
    materials = load_materials(settings, settings.limit, settings.sample_seed, settings.data_dir)
    stimuli = materials.stimuli
    counts.append(("stimuli", stimuli.name, materials.counts["available"].sum(), 0, 0, len(stimuli)))
    table = pd.DataFrame(counts, columns=["role", "dataset", "available", "also_in_test", "trained_on", "used"])
    return Data(trains, devs, tests, table, materials, trained)


def conditions_of(base: TunableModel, settings: SweepSettings, data: Data) -> Iterator[Condition]:
    meta_model, scopes = base.meta_model, scopes_of(settings, base.meta_model.depth)
    if settings.keep_weights:
        require_keepable(meta_model, scopes)
    chosen = product(settings.seed, settings.train, settings.objective, scopes)
    arms = [Arm(train, objective, scope, seed) for seed, train, objective, scope in chosen]
    for prompt_format, prompter in base.prompters.items():
        chat = (settings.system, settings.template_option)
        reader = subject(base.name, meta_model, data.materials.stimuli, [prompt_format], *chat)
        trains = {train.name: prepared(meta_model, prompter, train, settings) for train in data.trains}
        tests = {test.name: AskedSet.of(meta_model, prompter, test) for test in data.tests}
        yield Condition(base, prompter, reader, arms, trains, tests)


def _without_tests(questions: QuestionSet, tests: Sequence[QuestionSet]) -> QuestionSet:
    if not (unseen := questions.without(tests)).questions:
        raise PragmaprobeError(f"Every question of {questions.name} is also a test question; test on other questions.")
    return unseen


def _untrained_dev(dev: QuestionSet, trained: TrainingQuestions) -> QuestionSet:
    if not (untrained := trained.without(dev)).questions:
        raise PragmaprobeError(
            f"Every question of {dev.name} is a training question of the model, and cannot choose a rate. Give other "
            "questions in --dev, or give --learning-rate."
        )
    return untrained


def _held_out(train: QuestionSet, settings: SweepSettings) -> QuestionSet:
    """Whole groups, and no more than will be used."""
    largest = max(pd.Series([question.cluster for question in train.questions]).value_counts())
    size = max(min(round(DEV_SHARE * len(train)), settings.limit or len(train)), largest)
    return QuestionSet(f"{train.name}, held out", train.sample(size, settings.sample_seed).questions, train.credit)
