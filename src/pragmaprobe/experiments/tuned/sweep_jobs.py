"""A sweep's jobs: measure the base, and then tune and measure each arm."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, astuple, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pragmaprobe.analysis.shift import relative_shift
from pragmaprobe.analysis.tables.activations import ANALYSIS_SEED, Activations
from pragmaprobe.analysis.tables.changes import all_changes, predictions
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.data.tidy import LAST, Tables, without
from pragmaprobe.evaluation.arm_tables import has_control
from pragmaprobe.evaluation.free_answers import FREE_ANSWERS, answer_table
from pragmaprobe.experiments.options import SweepSettings
from pragmaprobe.experiments.stimuli.subjects import noise_floor
from pragmaprobe.experiments.tuned.bases import tokens, without_autocast
from pragmaprobe.experiments.tuned.recipes import recipe_of
from pragmaprobe.experiments.tuned.sweep_inputs import Condition, Data
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import Sampling
from pragmaprobe.models.loading import load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.scoring import Scores
from pragmaprobe.processes import on_first
from pragmaprobe.progress import Advance, ignore, say
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost
from pragmaprobe.runs.parts import Key, Part
from pragmaprobe.runs.provenance import reply_store
from pragmaprobe.runs.run import Run
from pragmaprobe.storage import digest
from pragmaprobe.tuning.arm import Arm, Destination, arm_facts, tune_arm
from pragmaprobe.tuning.card import model_card
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.reference import Reference, reference
from pragmaprobe.tuning.training import Callbacks, Tuned

T = TypeVar("T")
Tested = dict[str, tuple[pd.DataFrame, Scores]]
"""By test set: the graded answers, and the scores that hold the questions' states."""


@dataclass(frozen=True)
class Followup:
    """Something more that the base or an arm does, and that a finished run can gain."""

    key: Key
    name: str
    tokens: float
    do: Callable[[Model, Advance], Tables]


@dataclass(frozen=True)
class Sweep:
    """Of one model in one format. Only the base's batches are cached: nothing would ask for an arm's again."""

    run: Run[Any, Any]
    data: Data
    condition: Condition

    @property
    def settings(self) -> SweepSettings:
        return self.run.settings

    def jobs(self) -> list[Job]:
        condition, key = self.condition, self.condition.key()
        tuning = [*self.searches(), *map(self._arm_job, condition.arms)]
        followups = self.followups(key)
        cost = Cost(0, condition.test_tokens + sum(each.tokens for each in followups))
        outputs = [key, *(each.key for each in followups)]
        base = Job(outputs, self._measure_base, condition.base, cost, outdated=_lacks_control)
        cost = Cost(0, sum(condition.train_tokens.values()))
        return [base, Job([], self._score_references, condition.base, cost, serves=tuning), *tuning]

    def searches(self) -> list[Job]:
        return []

    def recipe(self, arm: Arm) -> Recipe:
        return recipe_of(self.run.record, self.settings, self.condition.model, self.condition.meta_model, arm)

    def watched(self, arm: Arm) -> dict[int, Key]:
        """The steps at which an arm is measured during training, each with its output."""
        return {}

    def measure(self, own: Activations, base: Activations | None) -> Tables:
        """The tables on the stimuli: an arm's against the base, or the base's own."""
        return all_changes(own, base) if base else predictions(own)

    def followups(self, key: Key) -> list[Followup]:
        def answer(test: QuestionSet, model: Model, advance: Advance) -> Tables:
            texts, sampling = [each.text for each in test.questions], Sampling(self.settings.max_new_tokens)
            replies = LocalRespondent(model, self.condition.prompter).replies(
                texts, sampling, reply_store(self.run.folder), advance
            )
            return answer_table(test.questions, replies, first_line=self.condition.prompt_format == "raw")

        # Most answers end well before the limit.
        each = self.settings.max_new_tokens / 2
        return [
            Followup(answers_key(key, test.name), "answering freely", len(test) * each, partial(answer, test))
            for test in (self.data.tests if self.settings.answers_freely else ())
        ]

    def checkpoint(self, key: Key) -> Checkpoint:
        return Checkpoint(self.run.folder.path / "checkpoints" / f"{_folder_name(key)}.safetensors")

    def reference(self, context: Context, train: str) -> Reference:
        def score() -> Reference:
            questions, scopes = self.condition.trains[train].questions, [arm.scope for arm in self.condition.arms]
            return reference(context.model, questions, scopes, context.step("scoring the reference", tokens(questions)))

        return self._once(context, ("reference", train), score)

    def _arm_job(self, arm: Arm) -> Job:
        condition, key = self.condition, self.condition.key(arm)
        followups = self.followups(key)
        work = condition.tuning_tokens(arm, self.settings.epochs) + (1 + len(self.watched(arm))) * condition.test_tokens

        def do(context: Context) -> None:
            self._follow_up(context, key, self._tuned(context, arm, key), str(arm))
            say(f"Finished {arm}.")

        return Job(
            [key, *self.watched(arm).values(), *(each.key for each in followups)],
            do,
            condition.base,
            Cost(0, work + sum(each.tokens for each in followups)),
            folders=[self._weights(key)] if self.settings.keep_weights else [],
            scratch=[self.checkpoint(key).path],
            check=partial(condition.base.require_room_for, arm, condition.trains[arm.train]),
        )

    def _measure_base(self, context: Context) -> None:
        condition, key = self.condition, self.condition.key()
        if key in context.missing:
            answers, states = _answers(self._base_scores(context)), self._base_states(context)
            items = condition.subject.items[condition.prompt_format]
            tables = {"noise_floor": noise_floor(without_autocast(context.model), items, states.values)}
            # A base that only gains the control keeps the answers that its arms were compared with.
            for part in (part for part in context.folder.parts() if part["key"] == key):
                answers = {name: own | part["answers"][name] for name, own in answers.items()}
            context.save(key, tables | self.measure(states, None), answers=answers)
        self._follow_up(context, key, context.model, "the base")

    def _score_references(self, context: Context) -> None:
        """An arm that lacks only a followup may have kept its weights, and then needs none."""
        lacking = [key for key in context.needed if "kind" not in key and "task" not in key]
        for train in dict.fromkeys(key["train"] for key in lacking):
            self.reference(context, train)

    def _tuned(self, context: Context, arm: Arm, key: Key) -> Model:
        condition, checkpoint, is_new = self.condition, self.checkpoint(key), key in context.missing
        unwatched = {step: own for step, own in self.watched(arm).items() if own in context.missing}
        if unwatched and min(unwatched) <= len(checkpoint.curve()):
            checkpoint.remove()
        elif not unwatched and not is_new:
            if on_first(self._weights(key).exists)():
                # It brings a base of its own.
                context.unload()
                return replace(load_model(self._weights(key), **condition.base.loading), budget=condition.base.budget)
            if not checkpoint.curve():
                say(f"Tuning {arm} again, as its weights were not kept; see --keep-weights.")

        def measure(step: int, model: Model) -> None:
            if step in unwatched:
                tables = self.measure(self._read(context, model), self._base_states(context))
                context.save(unwatched[step], tables, answers=_answers(self._test(context, model)))

        questions, recipe, scored = condition.trains[arm.train], self.recipe(arm), self.reference(context, arm.train)
        facts, logs = (
            arm_facts(condition.meta_model, arm, questions, recipe),
            self.run.folder.path / "logs" / _folder_name(key),
        )
        work = condition.tuning_tokens(arm, self.settings.epochs) + len(self.watched(arm)) * condition.test_tokens
        advance = context.step(f"tuning {arm}", work)
        callbacks = Callbacks(advance, checkpoint, logs, measure, self.watched(arm).keys())
        keep = (
            Destination(self._weights(key), model_card(key, facts, recipe, self.run.record))
            if self.settings.keep_weights
            else None
        )
        earlier = None if is_new else next(part["training"] for part in context.folder.parts() if part["key"] == key)
        tuned = tune_arm(
            context.model, arm, questions, scored, recipe, self.settings, callbacks, keep=keep, earlier=earlier
        )
        if is_new:
            self._measure_arm(context, arm, tuned, facts)
        return tuned.model

    def _measure_arm(self, context: Context, arm: Arm, tuned: Tuned, facts: Mapping[str, Any]) -> None:
        scores, shifts = self._test(context, tuned.model, str(arm)), {}
        for name, (answers, before) in self._base_scores(context).items():
            shift = relative_shift(before.states, scores[name][1].states, np.array(answers["cluster"].tolist()))
            shifts[name] = list(map(astuple, shift))
        changes = self.measure(self._read(context, tuned.model, str(arm)), self._base_states(context))
        curve = [asdict(step) for step in tuned.curve]
        context.save(
            self.condition.key(arm), changes, answers=_answers(scores), shift=shifts, training=curve, arm=facts
        )

    def _follow_up(self, context: Context, key: Key, model: Model, name: str) -> None:
        for each in (each for each in self.followups(key) if each.key in context.missing):
            context.save(each.key, each.do(without_autocast(model), context.step(f"{name}: {each.name}", each.tokens)))

    def _base_scores(self, context: Context) -> Tested:
        return self._once(context, "scores", lambda: self._test(context, context.model, "the base"))

    def _base_states(self, context: Context) -> Activations:
        return self._once(context, "states", lambda: self._read(context, context.model, "the base"))

    def _once(self, context: Context, name: object, build: Callable[[], T]) -> T:
        """What the arms of one format share makes way for that of the next."""
        formats: dict[str, dict[object, Any]] = context.shared("formats", dict)
        if self.condition.prompt_format not in formats:
            formats.clear()
        held = formats.setdefault(self.condition.prompt_format, {})
        if name not in held:
            held[name] = build()
        return held[name]

    def _test(self, context: Context, model: Model, name: str = "") -> Tested:
        """With no `name`, it is a part of the training's step, and reads no states."""
        layers, found = range(model.depth + 1 if name else 0), {}
        for dataset, test in self.condition.tests.items():
            advance = context.step(f"testing {name} on {dataset}", test.tokens) if name else ignore
            found[dataset] = test.answer(without_autocast(model), advance, cache=model is context.model, layers=layers)
        return found

    def _read(self, context: Context, model: Model, name: str = "") -> Activations:
        subject, own = self.condition.subject, self.condition.prompt_format
        advance = context.step(f"reading the stimuli with {name}", self.condition.stimulus_tokens) if name else ignore
        states = subject.read(
            without_autocast(model), [own], final_norm=False, cache=model is context.model, advance=advance
        )
        return subject.activations(own, states[own, LAST], self.data.materials.design, ANALYSIS_SEED)

    def _weights(self, key: Key) -> Path:
        return self.run.folder.path / "weights" / _folder_name(key)


def _answers(tested: Tested) -> dict[str, Any]:
    return {name: answers.to_dict("list") for name, (answers, _) in tested.items()}


def _lacks_control(part: Part) -> bool:
    return "answers" in part and not has_control(part)


def answers_key(arm: Key, dataset: str) -> dict[str, Any]:
    return {**arm, "dataset": dataset, "sample": 0, "kind": FREE_ANSWERS}


def _folder_name(key: Key) -> str:
    """`compare` pools folders whose names differ only in the seed."""
    adapter = f"lora{key['lora']}" if key["lora"] else ""
    parts = [key["objective"], adapter, key["layers"], digest(without(key, "seed"))[:8], f"seed{key['seed']}"]
    return "-".join(filter(None, parts))
