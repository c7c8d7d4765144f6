"""Measure the base, then tune and measure each arm that the run folder does not hold yet."""

from collections.abc import Callable
from dataclasses import asdict, astuple, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from pragmaprobe.analysis.shift import relative_shift
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.multiple_choice import grade
from pragmaprobe.experiments.arms.answering import answer_freely, unanswered
from pragmaprobe.experiments.arms.bases import load_exact
from pragmaprobe.experiments.arms.bench import Bench, exact
from pragmaprobe.experiments.arms.design import Condition, Data
from pragmaprobe.experiments.arms.recipes import recipe_of
from pragmaprobe.experiments.arms.records import Arm, Key, arm_facts, model_card
from pragmaprobe.experiments.arms.settings import SweepSettings
from pragmaprobe.experiments.stimulus_study.changes import all_changes
from pragmaprobe.experiments.stimulus_study.parts import packed
from pragmaprobe.models.model import Model
from pragmaprobe.models.scoring import Scores
from pragmaprobe.models.trained_on import mark_trained_on
from pragmaprobe.processes import on_first
from pragmaprobe.progress import Advance, say
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.storage import digest
from pragmaprobe.tuning.checkpoints import Checkpoint
from pragmaprobe.tuning.export import export
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.trainer import Lesson
from pragmaprobe.tuning.training import Tuned, Watch, train


@dataclass(frozen=True)
class Followup:
    """Something more that the base and the arms do, and that a finished run can gain."""

    name: str
    tokens: float
    is_missing: Callable[[Key], bool]
    do: Callable[[Key, Model, Advance], None]


@dataclass(frozen=True)
class Sweep:
    run: RunFolder
    settings: SweepSettings
    data: Data
    condition: Condition

    def followups(self) -> list[Followup]:
        run, settings, condition = self.run, self.settings, self.condition
        return [
            Followup(
                "answering freely",
                # Most answers end well before the limit.
                sum(map(len, condition.tests.values())) * settings.max_new_tokens / 2,
                lambda key: unanswered(run, settings, key, condition.tests),
                lambda key, model, advance: answer_freely(
                    run, settings, condition, key, model, self.data.tests, advance
                ),
            )
        ]

    def recipe(self, bench: Bench, arm: Arm) -> Recipe:
        return recipe_of(self.run.record, self.settings, self.condition.model, self.condition.outline, arm)

    def watch(self, bench: Bench, arm: Arm, key: Key) -> Watch:
        advance = bench.stage(f"tuning {arm}", self.condition.tuning_tokens(arm, self.settings.epochs))
        return Watch(advance, self.checkpoint(key), self.run.path / "logs" / _folder_name(key))

    def unwatched_steps(self, arm: Arm) -> set[int]:
        """The steps at which `watch` measures something that the run folder lacks."""
        return set()

    def checkpoint(self, key: Key) -> Checkpoint:
        return Checkpoint(self.run.path / "checkpoints" / f"{_folder_name(key)}.safetensors")

    @cached_property
    def arms_left(self) -> list[Arm]:
        def is_done(arm: Arm) -> bool:
            key = self.condition.key(arm)
            unkept = self.settings.keep_weights and not self._is_kept(key)
            return self.run.has_part(key) and not unkept and not self._missing(key) and not self.unwatched_steps(arm)

        return [arm for arm in self.condition.arms if not is_done(arm)]

    def tokens_left(self) -> float:
        condition, arms = self.condition, self.arms_left
        tokens = sum(each.tokens for arm in (None, *arms) for each in self._missing(condition.key(arm)))
        tokens += sum(condition.tuning_tokens(arm, self.settings.epochs) + condition.test_tokens for arm in arms)
        if arms or not self.run.has_part(condition.key()):
            tokens += condition.test_tokens
        return tokens + bool(arms) * sum(condition.train_tokens.values())

    def carry_out(self, bench: Bench) -> None:
        self._measure_base(bench)
        left = self.arms_left
        for arm in self.condition.arms:
            # A finished arm, too, may lack a part of its search, or have kept its checkpoint through a kill.
            key, recipe = self.condition.key(arm), self.recipe(bench, arm)
            if arm in left:
                self._follow_up(bench, key, self._tuned(bench, arm, key, recipe), str(arm))
                say(f"Finished {arm}.")
            self.checkpoint(key).remove()

    def _measure_base(self, bench: Bench) -> None:
        condition, key = self.condition, self.condition.key()
        if not self.run.has_part(key):
            answers, states = self._answers(bench.base_scores), bench.base_reading.values
            floor = condition.subject.noise_floor(exact(bench.base), condition.prompt_format, states, final_norm=False)
            self.run.save_part(key, {"answers": answers, "tables": packed({"noise_floor": floor})})
        self._follow_up(bench, key, bench.base, "the base")

    def _tuned(self, bench: Bench, arm: Arm, key: Key, recipe: Recipe) -> Model:
        if unwatched := self.unwatched_steps(arm):
            if min(unwatched) <= len(self.checkpoint(key).curve()):
                self.checkpoint(key).remove()
        elif self.run.has_part(key):
            if self._is_kept(key):
                return load_exact(self._weights(key), self.settings)
            if not self.checkpoint(key).curve():
                say(f"Tuning {arm} again, as its weights were not kept; see --keep-weights.")
        questions, reference = self.condition.trains[arm.train], bench.references[arm.train]
        lesson = Lesson(questions.questions, reference.logprobs, arm.objective, recipe, arm.seed, reference.frozen)
        tuned = train(bench.base, arm.scope, lesson, self.settings, self.watch(bench, arm, key))
        facts = arm_facts(self.condition.outline, arm, questions, recipe)
        if self.run.has_part(key):
            self._require_same_training(arm, key, tuned)
        if self.settings.keep_weights and not self._is_kept(key):
            mark_trained_on(tuned.model.network, questions.hashes)
            card = model_card(key, facts, recipe, self.run.record)
            export(self._weights(key), tuned.model, bench.base, arm.scope, card, only_tuned=True)
        if not self.run.has_part(key):
            self.run.save_part(key, self._measures(bench, arm, tuned) | {"arm": facts})
        return tuned.model

    def _require_same_training(self, arm: Arm, key: Key, tuned: Tuned) -> None:
        """On another device, or in bfloat16, rounding can lead a second training elsewhere."""
        first = next(part["training"] for part in self.run.parts() if part["key"] == key)
        if not np.allclose([step["loss"] for step in first], [step.loss for step in tuned.curve], rtol=1e-3, atol=1e-5):
            self.checkpoint(key).remove()
            raise PragmaprobeError(
                f"Tuning {arm} again gave other losses than in {self.run.path}, so its rows would mix two models. Run "
                "this on the device that made that folder, or choose another --out and add --keep-weights."
            )

    def _measures(self, bench: Bench, arm: Arm, tuned: Tuned) -> dict[str, Any]:
        scores, shifts = bench.test(tuned.model, str(arm)), {}
        for test, before, after in zip(self.data.tests, bench.base_scores, scores, strict=True):
            clusters = np.array([question.cluster for question in test.questions])
            shifts[test.name] = list(map(astuple, relative_shift(before.states, after.states, clusters)))
        advance = bench.stage(f"reading the stimuli with {arm}", self.condition.stimulus_tokens)
        return {
            "answers": self._answers(scores),
            "shift": shifts,
            "tables": packed(all_changes(bench.read(tuned.model, advance), bench.base_reading)),
            "training": [asdict(step) for step in tuned.curve],
        }

    def _answers(self, scores: list[Scores]) -> dict[str, Any]:
        return {
            test.name: grade(test, self.condition.tests[test.name], scored.logprobs).to_dict("list")
            for test, scored in zip(self.data.tests, scores, strict=True)
        }

    def _missing(self, key: Key) -> list[Followup]:
        return [each for each in self.followups() if each.is_missing(key)]

    def _follow_up(self, bench: Bench, key: Key, model: Model, name: str) -> None:
        for each in self._missing(key):
            each.do(key, exact(model), bench.stage(f"{name}: {each.name}", each.tokens))

    def _weights(self, key: Key) -> Path:
        return self.run.path / "weights" / _folder_name(key)

    def _is_kept(self, key: Key) -> bool:
        return on_first(self._weights(key).exists)()


def _folder_name(key: Key) -> str:
    """`compare` pools folders whose names differ only in the seed."""
    rest = digest({name: value for name, value in key.items() if name != "seed"})[:8]
    parts = [key["objective"], f"lora{key['lora']}" * bool(key["lora"]), key["layers"], rest, f"seed{key['seed']}"]
    return "-".join(filter(None, parts))
