"""Set the base against SFT against DPO, each at its own learning rate, over seeds and training sets."""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd

from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.analysis.tables.steps import step_tables
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.catalogue import dev_source
from pragmaprobe.data.tidy import Tables
from pragmaprobe.evaluation.asked_sets import asked
from pragmaprobe.evaluation.multiple_choice import grade
from pragmaprobe.evaluation.retention import SHOTS, Benchmark, load_benchmark, retained
from pragmaprobe.evaluation.search_table import SEARCH_SEED, best_rate
from pragmaprobe.evaluation.tuning_tables import tuning_tables
from pragmaprobe.experiments.tuned.bases import tokens, without_autocast
from pragmaprobe.experiments.tuned.layer_depth import (
    STAGES,
    Inputs,
    SweepRun,
    load_sweep,
    prepare_sweep,
    sweep_analysis,
    sweep_example,
    sweep_facts,
    sweep_tables,
    sweep_workload,
)
from pragmaprobe.experiments.tuned.recipes import rates_of
from pragmaprobe.experiments.tuned.sweep_jobs import Followup, Sweep
from pragmaprobe.experiments.tuning_study import TuningStudySettings
from pragmaprobe.findings.tuning_study import tuning_finding
from pragmaprobe.models.prompts import Branches
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.models import Cost
from pragmaprobe.runs.parts import Key
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.storage import digest
from pragmaprobe.tuning.arm import Arm, tune_arm
from pragmaprobe.tuning.divergence import Diverged
from pragmaprobe.tuning.recipe import Recipe
from pragmaprobe.tuning.reference import Reference
from pragmaprobe.tuning.training import Callbacks

_TOKENS_PER_SHOT = 120
"""A guess for the progress bar."""


def tuning_study(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Set SFT against DPO. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


@dataclass(frozen=True)
class TuningSweep(Sweep):
    """It first chooses each learning rate, measures each arm while it trains, and then tests retention."""

    benchmarks: Sequence[Benchmark] = ()

    def __post_init__(self) -> None:
        """A dev question that is too long is refused before any work."""
        _ = self._devs

    @property
    def settings(self) -> TuningStudySettings:
        return self.run.settings

    def searches(self) -> list[Job]:
        return [self._trial(arm, rate) for arm in self._searched for rate in self._rates(arm)]

    def recipe(self, arm: Arm) -> Recipe:
        if len(rates := self._rates(arm)) > 1:
            keys = [self._search_key(arm, rate) for rate in rates]
            rates = [best_rate([part for part in self.run.folder.parts() if part["key"] in keys])]
        return self.settings.model_copy(update={"learning_rate": rates[0]})

    def watched(self, arm: Arm) -> dict[int, Key]:
        steps, checks = self.settings.steps(len(self.condition.trains[arm.train].questions)), self.settings.checks
        during = {math.ceil(steps * check / checks) for check in range(1, checks)} - {steps}
        return {step: self.condition.key(arm) | {"stage": "dynamics", "step": step} for step in sorted(during)}

    def measure(self, own: Activations, base: Activations | None) -> Tables:
        return step_tables(own, base)

    def followups(self, key: Key) -> list[Followup]:
        def retention(benchmark: Benchmark) -> Followup:
            cost = sum(map(len, benchmark.chosen.values())) * (benchmark.shots + 1) * _TOKENS_PER_SHOT
            own = {**key, "stage": "retention", "task": benchmark.name}
            return Followup(
                own, benchmark.name, cost, lambda model, _: {"retention_answers": retained(model, benchmark)}
            )

        tested = key["seed"] in (None, *sorted(self.settings.seed)[: self.settings.retention_seeds])
        return [*super().followups(key), *map(retention, self.benchmarks if tested else ())]

    def search_workload(self) -> list[dict[str, Any]]:
        return [
            self.condition.key(arm)
            | {"rates": len(self._rates(arm)), "lowest_rate": self._rates(arm)[0], "highest_rate": self._rates(arm)[-1]}
            | {"steps_each": self.settings.steps(len(self._sample(arm))), "dev_tokens": tokens(self._devs[arm.train])}
            for arm in self._searched
        ]

    def _trial(self, arm: Arm, rate: float) -> Job:
        """A rate at which training diverges has lost the search, and does not end the run."""
        whole, chosen, dev = self.condition.trains[arm.train], self._sample(arm), self._devs[arm.train]
        key, name = self._search_key(arm, rate), f"{arm.method} at a rate of {rate:g}"
        work = len(chosen) / len(whole.questions) * self.condition.tuning_tokens(arm, self.settings.epochs)

        def do(context: Context) -> None:
            scored, recipe = (
                self.reference(context, arm.train),
                self.settings.model_copy(update={"learning_rate": rate, "report_to": []}),
            )
            sample = replace(whole, questions=[whole.questions[index] for index in chosen])
            reference = Reference([scored.logprobs[index] for index in chosen], scored.frozen)
            callbacks, answers = Callbacks(context.step(f"trying {name}", work), self.checkpoint(key)), None
            with suppress(Diverged):
                tuned = tune_arm(context.model, arm, sample, reference, recipe, recipe, callbacks)
                advance = context.step(f"testing {name} on dev data", tokens(dev))
                scores = score_branches(without_autocast(tuned.model), dev, cache=False, advance=advance)
                answers = grade(self.data.devs[arm.train], dev, scores.logprobs).to_dict("list")
            steps = recipe.steps(len(chosen))
            context.save(key, answers=answers, steps=steps, inside_warmup=bool(recipe.warmup_warning(steps)))

        base, cost = self.condition.base, Cost(0, work + tokens(dev))
        check = partial(base.require_room_for, arm, whole)
        return Job([key], do, base, cost, scratch=[self.checkpoint(key).path], check=check)

    @property
    def _searched(self) -> list[Arm]:
        return list(
            dict.fromkeys(replace(arm, seed=SEARCH_SEED) for arm in self.condition.arms if len(self._rates(arm)) > 1)
        )

    def _rates(self, arm: Arm) -> list[float]:
        return rates_of(self.run.record, self.settings, self.condition.model, self.condition.meta_model, arm)

    def _search_key(self, arm: Arm, rate: float) -> dict[str, Any]:
        return self.condition.key(replace(arm, seed=SEARCH_SEED)) | {"stage": "search", "learning_rate": rate}

    def _sample(self, arm: Arm) -> list[int]:
        count = len(self.condition.trains[arm.train].questions)
        shuffled = np.argsort([digest([self.settings.sample_seed, index]) for index in range(count)])
        return sorted(shuffled[: self.settings.search_limit].tolist())

    @cached_property
    def _devs(self) -> dict[str, list[Branches]]:
        condition = self.condition
        return {train: asked(condition.meta_model, condition.prompter, dev) for train, dev in self.data.devs.items()}


def _load(run: SweepRun) -> Inputs:
    settings: TuningStudySettings = run.settings
    devs = {name: settings.dev or dev_source(name) for name in settings.train if len(settings.given_rates) != 1}
    sampling = (settings.retention_limit or settings.limit, settings.retention_shots, settings.sample_seed)
    tasks: Iterable[str] = SHOTS if "all" in settings.retention else settings.retention
    benchmarks = [load_benchmark(task, *sampling, settings.data_dir) for task in tasks]
    return load_sweep(run, partial(TuningSweep, benchmarks=benchmarks), devs)


def _prepare(run: SweepRun) -> None:
    prepare_sweep(run)
    for benchmark in _sweeps(run)[0].benchmarks:
        run.folder.pin_entry("retention", benchmark.name, benchmark.describe())


def _analyse(run: SweepRun) -> Analysis:
    tables = sweep_tables(run, varied="objective")
    tables |= with_verdicts(
        tuning_tables(run.folder.parts(), tables, run.inputs.data.materials.design), run.settings.bound
    )
    return sweep_analysis(
        run, tables, tuning_finding(tables, run.inputs.data.materials.stimuli.factors), varied="objective"
    )


def _dry_run(run: SweepRun) -> Tables:
    more = {
        "search": pd.DataFrame(row for sweep in _sweeps(run) for row in sweep.search_workload()),
        "retention": pd.DataFrame({"task": each.name, **each.describe()} for each in _sweeps(run)[0].benchmarks),
    }
    return sweep_workload(run) | {name: table for name, table in more.items() if len(table)}


def _sweeps(run: SweepRun) -> Sequence[TuningSweep]:
    return cast(Sequence[TuningSweep], run.inputs.sweeps)


STUDY = Study(
    name="tuning-study",
    settings=TuningStudySettings,
    load=_load,
    facts=sweep_facts,
    prepare=_prepare,
    stages=STAGES,
    analyse=_analyse,
    example=sweep_example,
    dry_run=_dry_run,
)
