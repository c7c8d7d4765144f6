"""A sweep that first chooses each learning rate, reads the stimuli while it trains, and then tests retention."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.evaluation.multiple_choice import grade
from pragmaprobe.evaluation.retention import Benchmark, retained
from pragmaprobe.experiments.arms.bench import Bench
from pragmaprobe.experiments.arms.design import asked, tokens
from pragmaprobe.experiments.arms.recipes import rates_of
from pragmaprobe.experiments.arms.records import Arm, Key
from pragmaprobe.experiments.arms.sweep import Followup, Sweep
from pragmaprobe.experiments.stimulus_study.changes import intent_changes
from pragmaprobe.experiments.stimulus_study.parts import packed
from pragmaprobe.experiments.tuning_study.settings import Settings
from pragmaprobe.experiments.tuning_study.tables import best_rate
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches
from pragmaprobe.progress import Advance
from pragmaprobe.reports.run_folder import earlier_record
from pragmaprobe.storage import digest
from pragmaprobe.tuning.divergence import Diverged
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.trainer import Lesson
from pragmaprobe.tuning.training import Watch, train

SEARCH_SEED = 0
"""Not `--seed`, so that a run that gains seeds keeps its rates."""
_TOKENS_PER_SHOT = 120
"""A guess for the progress bar."""


@dataclass(frozen=True)
class TuningSweep(Sweep):
    settings: Settings
    benchmarks: Sequence[Benchmark] = ()

    def __post_init__(self) -> None:
        """A dev question that is too long is refused before any work."""
        _ = self._devs

    def followups(self) -> list[Followup]:
        return [*super().followups(), *map(self._retention, self.benchmarks)]

    def recipe(self, bench: Bench, arm: Arm) -> Recipe:
        if len(rates := self._rates(arm)) > 1:
            for rate in self._rates_left(arm):
                self._try(bench, replace(arm, seed=SEARCH_SEED), rate)
            keys = [self._search_key(arm, rate) for rate in rates]
            rates = [best_rate([part for part in self.run.parts() if part["key"] in keys])]
        return self.settings.model_copy(update={"learning_rate": rates[0]})

    def watch(self, bench: Bench, arm: Arm, key: Key) -> Watch:
        plain = super().watch(bench, arm, key)

        def measure(step: int, model: Model) -> None:
            if not self.run.has_part(own := {**key, "stage": "dynamics", "step": step}):
                self.run.save_part(own, {"tables": packed(intent_changes(bench.read(model), bench.base_reading))})

        return replace(plain, measure=measure, measured_steps=self._watched_steps(arm))

    def unwatched_steps(self, arm: Arm) -> set[int]:
        key = self.condition.key(arm) | {"stage": "dynamics"}
        return {step for step in self._watched_steps(arm) if not self.run.has_part(key | {"step": step})}

    def tokens_left(self) -> float:
        searches = {replace(arm, seed=SEARCH_SEED) for arm in self.arms_left if self._rates_left(arm)}
        trials = sum(len(self._rates_left(arm)) * (self._cost(arm) + tokens(self._devs[arm.train])) for arm in searches)
        return super().tokens_left() + trials

    def search_workload(self) -> pd.DataFrame:
        arms = dict.fromkeys(replace(arm, seed=SEARCH_SEED) for arm in self.condition.arms)
        return pd.DataFrame(
            self.condition.key(arm)
            | {"rates": len(self._rates(arm)), "lowest_rate": self._rates(arm)[0], "highest_rate": self._rates(arm)[-1]}
            | {"steps_each": self.settings.steps(len(self._sample(arm)))}
            | {"dev_tokens": tokens(self._devs[arm.train])}
            for arm in arms
        )

    def _try(self, bench: Bench, arm: Arm, rate: float) -> None:
        """A rate at which training diverges has lost the search, and does not end the run."""
        questions, reference = self.condition.trains[arm.train].questions, bench.references[arm.train]
        chosen, recipe = self._sample(arm), self.settings.model_copy(update={"learning_rate": rate})
        sample = [questions[i] for i in chosen], [reference.logprobs[i] for i in chosen]
        lesson = Lesson(*sample, arm.objective, recipe, arm.seed, reference.frozen)
        key, name = self._search_key(arm, rate), f"{arm.method} at a rate of {rate:g}"
        watch = Watch(bench.stage(f"trying {name}", self._cost(arm)), self.checkpoint(key))
        answers: dict[str, Any] | None = None
        try:
            tuned = train(bench.base, arm.scope, lesson, self.settings.model_copy(update={"report_to": []}), watch)
        except Diverged:
            pass
        else:
            dev = self._devs[arm.train]
            scores = bench.score(tuned.model, dev, f"testing {name} on dev data")
            answers = grade(self.data.devs[arm.train], dev, scores.logprobs).to_dict("list")
        short = bool(recipe.warmup_warning(lesson.steps))
        self.run.save_part(key, {"answers": answers, "steps": lesson.steps, "inside_warmup": short})
        self.checkpoint(key).remove()

    def _watched_steps(self, arm: Arm) -> set[int]:
        steps, checks = self.settings.steps(len(self.condition.trains[arm.train].questions)), self.settings.checks
        return {math.ceil(steps * check / checks) for check in range(1, checks)} - {steps}

    def _rates(self, arm: Arm) -> list[float]:
        return rates_of(self._record, self.settings, self.condition.model, self.condition.outline, arm)

    @cached_property
    def _record(self) -> dict[str, Any]:
        """A dry run opens no folder."""
        return self.run.record or earlier_record(self.settings.out.expanduser())

    def _rates_left(self, arm: Arm) -> list[float]:
        rates = self._rates(arm)
        return [rate for rate in rates if len(rates) > 1 and not self.run.has_part(self._search_key(arm, rate))]

    def _search_key(self, arm: Arm, rate: float) -> dict[str, Any]:
        return self.condition.key(replace(arm, seed=SEARCH_SEED)) | {"stage": "search", "learning_rate": rate}

    def _sample(self, arm: Arm) -> list[int]:
        count = len(self.condition.trains[arm.train].questions)
        shuffled = np.argsort([digest([self.settings.sample_seed, index]) for index in range(count)])
        return sorted(shuffled[: self.settings.search_limit].tolist())

    def _cost(self, arm: Arm) -> float:
        share = len(self._sample(arm)) / len(self.condition.trains[arm.train].questions)
        return share * self.condition.tuning_tokens(arm, self.settings.epochs)

    @cached_property
    def _devs(self) -> dict[str, list[Branches]]:
        condition = self.condition
        return {train: asked(condition.outline, condition.prompter, dev) for train, dev in self.data.devs.items()}

    def _retention(self, benchmark: Benchmark) -> Followup:
        seeds = [None, *sorted(self.settings.seed)[: self.settings.retention_seeds]]

        def own(key: Key) -> Key:
            return {**key, "stage": "retention", "task": benchmark.name}

        def do(key: Key, model: Model, advance: Advance) -> None:
            self.run.save_part(own(key), {"tables": packed({"retention_answers": retained(model, benchmark)})})
            advance(1)

        def is_missing(key: Key) -> bool:
            return key["seed"] in seeds and not self.run.has_part(own(key))

        cost = sum(map(len, benchmark.chosen.values())) * (benchmark.shots + 1) * _TOKENS_PER_SHOT
        return Followup(benchmark.name, cost, is_missing, do)
