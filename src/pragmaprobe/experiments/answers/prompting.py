"""Ask each question under each prompting method, and test the theories against the baselines and the controls."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.power import planned_accuracy
from pragmaprobe.analysis.tables.activations import ANALYSIS_SEED, Activations
from pragmaprobe.analysis.tables.changes import geometry_changes
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.datasets.pragmega import NON_LITERAL
from pragmaprobe.data.questions import Listing
from pragmaprobe.data.tidy import LAST, Tables, compared_with
from pragmaprobe.evaluation.answering import read_replies
from pragmaprobe.evaluation.choice_parser import first_answer
from pragmaprobe.evaluation.method_tables import baseline_pairs, method_tables
from pragmaprobe.evaluation.theories import METHODS, THEORIES, Method, load_method
from pragmaprobe.experiments.answers.test_sets import (
    EvalSet,
    Respondents,
    choice_tables,
    load_eval_set,
    pin_eval_set,
    reply_jobs,
    respondents,
    training_of,
)
from pragmaprobe.experiments.prompting import PromptingSettings
from pragmaprobe.experiments.stimuli.materials import Materials, load_materials
from pragmaprobe.experiments.stimuli.subjects import Subject
from pragmaprobe.findings.prompting import prompting_finding
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.capture import capture_items
from pragmaprobe.models.generation.replies import RAW_CUE
from pragmaprobe.models.prompts import PromptFormat
from pragmaprobe.progress import Advance, ignore, say
from pragmaprobe.runs.examples import Example, options_of, put_to
from pragmaprobe.runs.jobs import Context, Job, workload
from pragmaprobe.runs.models import Cost, LocalModel, ServedModel
from pragmaprobe.runs.provenance import DATED
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.runs.training_questions import TrainingQuestions, with_left_out
from pragmaprobe.sentences import listed

REFERENCE = "simple"
"""The method against which the others' states are set."""


@dataclass(frozen=True)
class Inputs:
    asked: Respondents
    test_sets: list[EvalSet]
    methods: list[Method]
    materials: Materials | None
    trained: TrainingQuestions
    spreads_golds: bool
    jobs: list[Job]


PromptingRun = Run[PromptingSettings, Inputs]


def prompting(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Test theories in the prompt. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def _load(run: PromptingRun) -> Inputs:
    settings = run.settings
    methods, asked = list(dict.fromkeys(map(load_method, settings.method or METHODS))), respondents(run)
    trained = training_of(asked, settings)
    test_sets = [_eval_set(source, settings, asked, trained) for source in settings.test]
    # A run that began with a file's options as they were written keeps them so.
    spreads_golds = settings.orders is None and run.record.get("golds_spread", not run.record)
    if spreads_golds:
        test_sets = list(map(_with_golds_spread, test_sets))
    reads = settings.states and settings.base_url is None
    materials = load_materials(settings, None, settings.sample_seed, settings.data_dir) if reads else None
    jobs: list[Job] = []
    for model in asked:
        jobs += _answer_jobs(model, test_sets, methods, settings)
        if materials and isinstance(model, LocalModel):
            others = [method for method in methods if method.name != REFERENCE]
            jobs += [_states_job(model, *each, materials) for each in product(model.formats, others)]
    return Inputs(asked, test_sets, methods, materials, trained, spreads_golds, jobs)


def _prepare(run: PromptingRun) -> None:
    inputs, folder = run.inputs, run.folder
    for test_set in inputs.test_sets:
        pin_eval_set(run, test_set)
    inputs.trained.note(folder)
    folder.note(golds_spread=inputs.spreads_golds)
    for method in inputs.methods:
        folder.pin_entry("methods", method.name, {"prompt": method.template})
    if materials := inputs.materials:
        # The notes' wording may change between versions, and no result rests on it.
        run.record.get("stimuli", {}).pop("notes", None)
        folder.pin(stimuli=materials.describe())
        folder.note(stimuli=folder.record["stimuli"] | {"notes": materials.notes})
        # Every method's prompt ends alike.
        read = {
            model.name: {
                each: _under(model, each, load_method(REFERENCE), materials).notes(each) for each in model.formats
            }
            for model in inputs.asked
            if isinstance(model, LocalModel)
        }
        folder.note(tokens_read=run.record.get("tokens_read", {}) | read)


def _analyse(run: PromptingRun) -> Analysis:
    tables = choice_tables(run)
    tables = with_verdicts(tables | method_tables(tables["answers"], tables["accuracy"]), run.settings.bound)
    return Analysis(compared_with(tables, REFERENCE), with_left_out(prompting_finding(tables), run.record))


def _dry_run(run: PromptingRun) -> Tables:
    groups = {test_set.whole.name: test_set.questions.groups for test_set in run.inputs.test_sets}
    return {
        "data": pd.DataFrame(test_set.counts for test_set in run.inputs.test_sets),
        "workload": workload(run.inputs.jobs),
        "detectable": planned_accuracy(groups, len(baseline_pairs([each.name for each in run.inputs.methods]))),
    }


def _eval_set(source: str, settings: PromptingSettings, asked: Respondents, trained: TrainingQuestions) -> EvalSet:
    if source.lower() != "pragmega":
        return load_eval_set(source, settings, asked, trained, settings.orders)
    say(f"As in the paper, pragmega here is {listed(NON_LITERAL)}. For all seven phenomena, use pragmega:test.")
    return load_eval_set("pragmega:non_literal", settings, asked, trained, settings.orders, name=source)


def _with_golds_spread(test_set: EvalSet) -> EvalSet:
    """With the gold always first, a method that favours option 1 would seem to help. A known set keeps its order."""
    if test_set.whole.credit:
        return test_set
    drawn = sorted(test_set.sample.questions, key=lambda question: question.key)
    places = {question.item: place for place, question in enumerate(drawn)}
    listings = [Listing.with_gold_at(each, places[each.item]) for each in test_set.questions.questions]
    return replace(test_set, listings=listings)


def _answer_jobs(
    model: LocalModel | ServedModel,
    test_sets: Sequence[EvalSet],
    methods: Sequence[Method],
    settings: PromptingSettings,
) -> Iterator[Job]:
    for prompt_format, test_set, seed, method in product(model.formats, test_sets, settings.seed, methods):
        key = {"model": model.name, "prompt_format": prompt_format, "dataset": test_set.whole.name}
        texts = [method.around(listing.text) for listing in test_set.listings]
        read = partial(read_replies, test_set.listings, own_part=first_answer if prompt_format == "raw" else str)
        yield from reply_jobs(model, key | {"method": method.name, "seed": seed}, texts, settings, read)


def _states_job(model: LocalModel, prompt_format: PromptFormat, method: Method, materials: Materials) -> Job:
    """Read the stimuli under a method's prompt, to see whether it moves the states along the intent direction."""

    def read(subject: Subject, context: Context, advance: Advance = ignore) -> Activations:
        states = subject.read(context.model, [prompt_format], final_norm=False, advance=advance)
        return subject.activations(prompt_format, states[prompt_format, LAST], materials.design, ANALYSIS_SEED)

    def do(context: Context) -> None:
        plain = partial(_under, model, prompt_format, load_method(REFERENCE), materials)
        reference = context.shared((REFERENCE, prompt_format), lambda: read(plain(), context))
        context.save(key, geometry_changes(read(prompted, context, context.advance), reference))

    prompted = _under(model, prompt_format, method, materials)
    key = {"model": model.name, "prompt_format": prompt_format, "method": method.name}
    return Job([key], do, model, Cost(len(materials.stimuli), prompted.tokens([prompt_format])))


def _under(model: LocalModel, prompt_format: PromptFormat, method: Method, materials: Materials) -> Subject:
    """Each stimulus takes the question's place. The state is that of the last token before the reply."""
    prompter, cue = model.prompters[prompt_format], RAW_CUE if prompt_format == "raw" else ""
    items = capture_items(prompter, [method.around(each.prompt()) + cue for each in materials.stimuli.stimuli])
    refuse_long_items(model.meta_model, items)
    thinks = bool(prompter.frame and prompter.frame.thinks_next)
    return Subject(model.name, model.meta_model, {prompt_format: items}, thinks)


def _example(run: PromptingRun) -> Example:
    """Under the first method, and the first theory."""
    inputs, listing = run.inputs, run.inputs.test_sets[0].listings[0]
    shown = dict.fromkeys([inputs.methods[0], *[each for each in inputs.methods if each.name in THEORIES][:1]])
    prompts = [put_to(inputs.asked[0], each.around(listing.text), f"A question under {each.name}") for each in shown]
    return [*prompts, options_of(listing.question)[0]]


STUDY = Study(
    name="prompting",
    settings=PromptingSettings,
    load=_load,
    facts=lambda run: DATED,
    prepare=_prepare,
    stages=[lambda run: run.inputs.jobs],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
)
