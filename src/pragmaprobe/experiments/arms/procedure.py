"""Run a sweep in its folder: claim, audit the judges, tune and measure, judge, and gather the tables."""

import gc
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.ties import tie_sentences
from pragmaprobe.experiments.arms.answering import depth_rows, judging_workload
from pragmaprobe.experiments.arms.bases import load_base
from pragmaprobe.experiments.arms.bench import Bench
from pragmaprobe.experiments.arms.cautions import rising_loss, too_long
from pragmaprobe.experiments.arms.design import Condition, Data, design, workload
from pragmaprobe.experiments.arms.habits import context_sentences, habits
from pragmaprobe.experiments.arms.recipes import claim_recipes
from pragmaprobe.experiments.arms.records import UNTUNED
from pragmaprobe.experiments.arms.settings import SweepSettings
from pragmaprobe.experiments.arms.sweep import Sweep
from pragmaprobe.experiments.arms.tables import Part, build_tables, stimulus_tables
from pragmaprobe.experiments.judging.finding import judged_finding
from pragmaprobe.experiments.judging.free_answers import held_answers, judge_answers
from pragmaprobe.experiments.judging.lengths import choose_length
from pragmaprobe.experiments.judging.panel import Judge, panel
from pragmaprobe.experiments.judging.scores import judged_tables
from pragmaprobe.experiments.provenance import describe_data
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.changes import probe_notes
from pragmaprobe.experiments.stimulus_study.subjects import notes_of
from pragmaprobe.experiments.training_questions import with_left_out
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.models.loading import ModelSource
from pragmaprobe.progress import Progress, say
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.reports.sources import token_notes


@dataclass(frozen=True)
class Procedure:
    settings: SweepSettings
    sources: Mapping[str, ModelSource]
    data: Data
    conditions: Sequence[Condition]
    judges: Sequence[Judge]

    @classmethod
    def plan(cls, settings: SweepSettings, given: Mapping[str, ModelSource], data: Data) -> "Procedure":
        sources = {name: given.get(name, name) for name in settings.model}
        conditions = design(settings, sources, data)
        sizes = {len(train.questions) for condition in conditions for train in condition.trains.values()}
        for warning in filter(None, (settings.warmup_warning(settings.steps(size)) for size in sorted(sizes))):
            say(warning)
        return cls(settings, sources, data, conditions, panel(settings, needed=False))

    def dry_run(self) -> Tables:
        tables = {"data": self.data.counts, "workload": workload(self.settings, self.conditions)}
        if self.judges:
            tables["judging"] = judging_workload(self.settings, self.conditions, self.data.tests, self.judges)
        return tables

    def claim(self, run: RunFolder, study: str, *fixed: str) -> None:
        """Each method has a recipe of its own, so SFT or LoRA arms can join a run with another learning rate."""
        data, settings = self.data, self.settings
        sets = {"train": data.trains, "dev": list(data.devs.values()), "test": data.tests}
        run.claim(
            study=study,
            settings=settings.fixed("per_cell", *fixed),
            data={role: {each.name: describe_data(each) for each in own} for role, own in sets.items()}
            | {"stimuli": data.materials.describe()},
            template_date=TEMPLATE_DATE.date().isoformat(),
        )
        release_untried_recipes(run)
        for condition in self.conditions:
            claim_recipes(run, settings, condition.model, condition.outline, condition.arms)
        data.trained.note(run)
        if settings.answers_freely:
            if not held_answers(run):
                run.release("max_new_tokens")
            run.claim(max_new_tokens=settings.max_new_tokens)
        for judge in self.judges:
            judge.claim(run)

    def carry_out(self, run: RunFolder, sweeps: Sequence[Sweep], varied: str) -> Tables:
        """`varied` is the key column along which arms are set against each other."""
        settings, outlines = self.settings, {condition.model: condition.outline for condition in self.conditions}
        if "max_new_tokens" in run.record:
            length = choose_length(run, settings.length_tokenizer, outlines, settings.trust_remote_code)
        # The audit goes first, so that a judge that cannot be reached shows before the tuning.
        judge_answers(run, self.judges, settings)
        work = sum(each.condition.subject.parameters * each.tokens_left() for each in sweeps)
        with Progress(work or 1) as progress:
            for name in self.sources:
                self._measure_model(run, name, [each for each in sweeps if each.condition.model == name], progress)
                # The last trainer holds the model in a reference cycle, and the next model needs the room.
                gc.collect()
        judge_answers(run, self.judges, settings)

        parts = [part for part in run.parts() if not {"kind", "stage"} & set(part["key"])]
        _require_bases(parts)
        tables = build_tables(parts, self.data.tests, varied) | stimulus_tables(parts) | {"data": self.data.counts}
        if held_answers(run):
            tables |= judged_tables(run, settings, length)
            tables["depth"] = depth_rows(tables["depth"], tables)
        arms = tables["arms"]
        run.note(
            prompt_formats=arms["prompt_format"].unique().tolist(),
            layers=arms["layers"].unique().tolist(),
            seeds=sorted(arms["seed"].unique().tolist()),
        )
        return tables

    def notes(self) -> list[str]:
        materials = self.data.materials
        read = token_notes(notes_of(condition.subject for condition in self.conditions))
        return [f"The stimuli are {materials.stimuli.name}.", *materials.notes, *read, *probe_notes(materials.design)]

    def _measure_model(self, run: RunFolder, name: str, sweeps: Sequence[Sweep], progress: Progress) -> None:
        base = load_base(run, name, self.sources[name], self.settings)
        for sweep in sweeps:
            sweep.carry_out(Bench(sweep.condition, self.data.materials.design, base, progress))


def _require_bases(parts: Sequence[Part]) -> None:
    """This command has measured its own bases, so a missing one is that of an earlier command's arms."""
    conditions = [((part["key"]["model"], part["key"]["prompt_format"]), "arm" in part) for part in parts]
    for (model, prompt_format), _ in conditions:
        if ((model, prompt_format), False) not in conditions:
            raise PragmaprobeError(
                f"The run has arms of {model} ({prompt_format}), and lacks their base's part. Run the command with "
                f"--model {model} --prompt-format {prompt_format} to make it again."
            )


def release_untried_recipes(run: RunFolder) -> None:
    """Until an arm has a result or a checkpoint, a command that failed can be mended, as with a smaller batch."""
    has_arm = any(part["key"].get("layers", UNTUNED["layers"]) != UNTUNED["layers"] for part in run.parts())
    if not has_arm and not run.holds_weights():
        run.release("recipes")


def in_full(finding: str, tables: Tables, run: RunFolder) -> str:
    """Add what the judges found. What undoes a result goes before it."""
    if "verdicts" in tables:
        judged = judged_finding(tables)
        finding = f"{finding} {judged}" if tables["audit"]["passes"].all() else f"{judged} {finding}"
    answers = tables["answers"]
    finding = " ".join([finding, *context_sentences(tables), *habits(answers, tables["arms"]), *tie_sentences(answers)])
    if twice := run.record.get("tuned_twice"):
        finding += f" Tuned again with other losses, so that their rows mix two models: {'; '.join(twice)}."
    arms = tables["arms"]
    finding = " ".join(filter(None, (rising_loss(tables["training"]), finding, too_long(arms))))
    finding = with_left_out(finding, run.record)
    if short := (arms["steps"] <= arms["warmup_steps"]).sum():
        finding = f"Training ended inside its warm-up in {short} of {len(arms)} arms. {finding}"
    return finding
