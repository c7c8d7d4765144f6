"""Read a plan's models one at a time, and keep each finished measurement in the run folder."""

import gc
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch

from pragmaprobe.analysis.words import bag_of_words
from pragmaprobe.caching import remembered
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.provenance import describe_model, note_environment
from pragmaprobe.experiments.publishing import open_study
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.parts import gathered, packed, unpacked
from pragmaprobe.experiments.stimulus_study.plan import Plan
from pragmaprobe.experiments.stimulus_study.reading import UNTRAINED, WORDS, Reading
from pragmaprobe.experiments.stimulus_study.subjects import FORMATS, Format, Subject, notes_of
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.models.fingerprint import config_hash, rounding
from pragmaprobe.models.loading import load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.random_twin import random_twin
from pragmaprobe.processes import team
from pragmaprobe.progress import Progress, say
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.reports.sources import token_notes

Measure = Callable[[Reading, Reading | None], Tables]
"""Measures a reading, given the base's in the same format and with the same seed, if there is one."""
ANALYSIS = 2
"""Raised whenever a measure is corrected. A part that holds an earlier number is measured again."""


@dataclass
class Session:
    run: RunFolder
    plan: Plan
    _precision: dict[str, tuple[torch.device, torch.dtype]] = field(default_factory=dict)

    def measure_models(self, measure: Measure, *, paired: bool, with_floor: bool = False) -> None:
        """With `paired`, the first model is the base, and its states stay in memory while the others are read."""
        subjects, seeds = self.plan.subjects, self.plan.settings.seed
        bases: dict[tuple[Format, int], Reading] = {}
        for subject in subjects:
            is_base = paired and subject is subjects[0]
            served = subjects if is_base else [subject]
            wanted = [f for f in subject.items if any(f in s.items and self._lacks(s, f) for s in served)]
            states, floors = self._read(subject, wanted, with_floor and is_base)
            for prompt_format, seed in ((each, seed) for each in states for seed in seeds):
                reading = subject.reading(prompt_format, states[prompt_format], self.plan.materials.design, seed)
                key = _key(subject, prompt_format, seed)
                if not self._holds(key):
                    say(f"Measuring {subject.name}: {prompt_format}, seed {seed}.")
                    base = bases.get((prompt_format, seed))
                    tables = self._once([reading.content_hash, base and base.content_hash], measure, reading, base)
                    self._save(key, tables | packed(floors.get(prompt_format, {})))
                if is_base:
                    bases[prompt_format, seed] = reading

    def measure_baselines(self, measure: Callable[[str, Reading], Tables], *, every_format: bool) -> None:
        """Checkpoints of one architecture that read the same tokens share their baselines."""
        alike: dict[tuple[Any, Format], list[Subject]] = {}
        for subject in self.plan.subjects:
            for prompt_format in subject.items if every_format else [subject.headline]:
                alike.setdefault(((subject.architecture, subject.inputs(prompt_format)), prompt_format), []).append(
                    subject
                )
        for (_, prompt_format), subjects in alike.items():
            for seed, baseline in ((seed, each) for seed in self.plan.settings.seed for each in (WORDS, UNTRAINED)):
                keys = [_key(subject, prompt_format, seed) | {"baseline": baseline} for subject in subjects]
                if not (keys := [key for key in keys if not self._holds(key)]):
                    continue
                say(f"Measuring the {baseline} baseline of {subjects[0].name}: {prompt_format}, seed {seed}.")
                tables = self._measure_baseline(measure, baseline, subjects[0], prompt_format, seed)
                for key in keys:
                    self._save(key, tables)

    def tables(self) -> Tables:
        """All that the folder holds, also from earlier commands."""
        models = list(self.run.record["models"])

        def order(part: Mapping[str, Any]) -> tuple[Any, ...]:
            key = part["key"]
            return models.index(key["model"]), FORMATS.index(key["prompt_format"]), key["seed"], key.get("baseline", "")

        parts = sorted(self.run.parts(), key=order)
        self.run.note(
            prompt_formats=[each for each in FORMATS if any(part["key"]["prompt_format"] == each for part in parts)],
            seeds=sorted({part["key"]["seed"] for part in parts}),
        )
        return gathered((part["key"], unpacked(part["tables"])) for part in parts)

    def notes(self) -> list[str]:
        record = self.run.record
        notes = [*self.plan.materials.notes, *token_notes(record.get("tokens_read", {}))]
        for name, model in record["models"].items():
            if lender := record.get("template_lenders", {}).get(name):
                notes.append(f"In the chat format, {name} uses the template of {lender}.")
            if not model["has_chat_template"] and name not in record.get("chat_prompts", {}):
                notes.append(f"{name} has no chat template, and was not read in one. --chat-template NAME lends one.")
        if outdated := {f"{key['model']} ({key['prompt_format']}, seed {key['seed']})" for key in self._outdated}:
            notes.append(
                f"Measured by an earlier pragmaprobe, without its corrections: {', '.join(sorted(outdated))}. Name "
                "them in the command to measure them again."
            )
        if len({model["dtype"] for model in record["models"].values()}) > 1:
            notes.append("The models ran in different dtypes, so rounding is part of the differences between them.")
        if len(record["seeds"]) > 1:
            notes.append(
                "The page shows one --seed for each model, the lowest of its headline format. A format that was "
                "measured under other seeds alone is only in the tables, and checkpoints are pooled only within a seed."
            )
        return notes

    def _measure_baseline(
        self, measure: Callable[[str, Reading], Tables], name: str, subject: Subject, prompt_format: Format, seed: int
    ) -> dict[str, Any]:
        materials = self.plan.materials

        def measured() -> Tables:
            if name == UNTRAINED:
                states = self._read_untrained(subject, prompt_format, seed)
                return measure(name, subject.reading(prompt_format, states, materials.design, seed))
            texts = [stimulus.prompt(bare=prompt_format == "bare") for stimulus in materials.stimuli.stimuli]
            return measure(name, Reading(bag_of_words(texts), (0,), materials.design, seed, scale=False))

        device, dtype = self._precision[subject.name]
        twin = [config_hash(subject.outline), rounding(device), dtype, subject.inputs(prompt_format)]
        return self._once([name, prompt_format, seed, twin], measured)

    def _once(self, key: object, measure: Callable[..., Tables], *readings: Reading | None) -> dict[str, Any]:
        """Packed tables, from the cache if another run has measured the same. Several processes must all take part."""
        if team().size > 1:
            return packed(measure(*readings))
        whole = [key, *(self.run.record[name] for name in ("study", "settings", "data"))]
        return json.loads(
            remembered(whole, lambda: {"tables": json.dumps(packed(measure(*readings))).encode()})["tables"]
        )

    def _lacks(self, subject: Subject, prompt_format: Format) -> bool:
        return not all(self._holds(_key(subject, prompt_format, seed)) for seed in self.plan.settings.seed)

    @cached_property
    def _outdated(self) -> list[dict[str, Any]]:
        return [part["key"] for part in self.run.parts() if part.get("analysis", 1) < ANALYSIS]

    def _holds(self, key: Mapping[str, Any]) -> bool:
        return self.run.has_part(key) and key not in self._outdated

    def _save(self, key: Mapping[str, Any], tables: Mapping[str, Any]) -> None:
        self.run.save_part(key, {"tables": tables, "analysis": ANALYSIS})
        if key in self._outdated:
            self._outdated.remove(key)

    def _read(
        self, subject: Subject, wanted: Sequence[Format], with_floor: bool
    ) -> tuple[dict[Format, np.ndarray], dict[Format, Tables]]:
        """A model is loaded even if nothing is wanted, to check that it is still the one that was measured."""
        settings = self.plan.settings
        model = load_model(self.plan.sources[subject.name], **settings.loading)
        self._claim(subject, model)
        # Whole jobs run, as a job's batches are what the cache holds.
        jobs = [job for job in subject.jobs(subject.items) if set(job) & set(wanted)]
        states = self._run(subject, model, jobs)
        floors = {
            each: {"noise_floor": subject.noise_floor(model, each, states[each], final_norm=settings.final_norm)}
            for each in (states if with_floor else ())
        }
        self._precision[subject.name] = model.device, model.dtype
        del model
        if not isinstance(self.plan.sources[subject.name], Model):
            _release()
        return states, floors

    def _read_untrained(self, subject: Subject, prompt_format: Format, seed: int) -> np.ndarray:
        twin = random_twin(subject.outline, *self._precision[subject.name], seed)
        states = self._run(subject, twin, [[prompt_format]])
        del twin
        _release()
        return states[prompt_format]

    def _run(self, subject: Subject, model: Model, jobs: Sequence[Sequence[Format]]) -> dict[Format, np.ndarray]:
        states: dict[Format, np.ndarray] = {}
        with Progress(sum(map(subject.tokens, jobs))) as progress:
            for job in jobs:
                advance = progress.stage(f"reading {model.name}", subject.tokens(job))
                states |= subject.read(model, job, final_norm=self.plan.settings.final_norm, advance=advance)
        return states

    def _claim(self, subject: Subject, model: Model) -> None:
        facts = describe_model(model)
        # A base model can gain the chat format when a model that lends it a template joins the run.
        facts["has_chat_template"] = bool(facts.pop("chat_template_hash"))
        self.run.claim_entry("models", subject.name, facts)
        for each in subject.items:
            self.run.claim_entry(f"{each}_prompts", subject.name, {f"{each}_tokens_hash": subject.inputs(each)})
        if "chat" in subject.items and subject.name in self.plan.lenders:
            lenders = self.run.record.get("template_lenders", {})
            self.run.note(template_lenders=lenders | {subject.name: self.plan.lenders[subject.name]})
        self.run.note(tokens_read=notes_of([subject], self.run.record.get("tokens_read")))
        note_environment(self.run, model)


@contextmanager
def open_session(study: str, plan: Plan, *, paired: bool) -> Iterator[Session]:
    with open_study(plan.settings) as run:
        run.claim(
            study=study,
            settings=plan.settings.fixed(),
            data=plan.materials.describe(),
            template_date=TEMPLATE_DATE.date().isoformat(),
        )
        base = next(iter(run.record.get("models", {})), plan.subjects[0].name)
        if paired and base != plan.subjects[0].name:
            raise PragmaprobeError(
                f"The base of {run.path} is {base}. Name it as the first --model, or use another --out."
            )
        yield Session(run, plan)


def _key(subject: Subject, prompt_format: Format, seed: int) -> dict[str, Any]:
    return {"model": subject.name, "prompt_format": prompt_format, "seed": seed}


def _release() -> None:
    gc.collect()
    torch.cuda.empty_cache()
