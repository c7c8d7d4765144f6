"""Answer multiple-choice questions by each rule, and show how much the result owes to the rule and the order."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.power import planned_accuracy
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.catalogue import example_source, load_questions
from pragmaprobe.data.questions import Listing, QuestionSet
from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.answering import (
    RULES,
    ScoringRequest,
    first_line,
    listed_prompt,
    read_replies,
    scoring_request,
)
from pragmaprobe.evaluation.few_shot import draw_examples
from pragmaprobe.evaluation.human_tables import with_people
from pragmaprobe.evaluation.model_tables import comparison_tables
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
from pragmaprobe.experiments.evaluate import EvaluateSettings
from pragmaprobe.findings.evaluate import evaluate_finding
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.scoring import as_items, score_branches
from pragmaprobe.models.templated import require_untemplated
from pragmaprobe.runs.examples import Example, options_of, put_to, seen
from pragmaprobe.runs.jobs import Context, Job, workload
from pragmaprobe.runs.models import Cost, LocalModel, ServedModel
from pragmaprobe.runs.parts import Key
from pragmaprobe.runs.provenance import DATED, describe_data
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.runs.training_questions import TrainingQuestions, with_left_out

_FORMAT_1_ORDERS = 5


@dataclass(frozen=True)
class Inputs:
    respondents: Respondents
    sets: list[tuple[EvalSet, QuestionSet | None]]
    """Each with the pool of its examples."""
    methods: Sequence[Any]
    default_orders: int | None
    trained: TrainingQuestions
    jobs: list[Job]


EvaluateRun = Run[EvaluateSettings, Inputs]


def evaluate(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Score models on multiple-choice questions. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def _load(run: EvaluateRun) -> Inputs:
    settings, models = run.settings, respondents(run)
    methods: Sequence[Any] = settings.method or (["generate"] if settings.base_url else RULES)
    trained = training_of(models, settings)
    # None is every rotation, so that the gold takes each place. A run that began with five keeps them.
    default_orders = run.record.get("default_orders", _FORMAT_1_ORDERS) if run.record else None
    test_sets = [
        load_eval_set(each, settings, models, trained, settings.orders, default_orders) for each in settings.test
    ]
    sets = [(test_set, _example_pool(test_set, settings, trained)) for test_set in test_sets]
    jobs = [
        job
        for model, (test_set, pool), seed in product(models, sets, settings.seed)
        for job in _jobs(model, test_set, pool, methods, seed, settings)
    ]
    return Inputs(models, sets, methods, default_orders, trained, jobs)


def _prepare(run: EvaluateRun) -> None:
    for test_set, pool in run.inputs.sets:
        pin_eval_set(run, test_set, with_people=True, examples=pool and describe_data(pool))
    run.inputs.trained.note(run.folder)
    methods = list(dict.fromkeys([*run.record.get("methods", ()), *run.inputs.methods]))
    run.folder.note(default_orders=run.inputs.default_orders, methods=methods)


def _analyse(run: EvaluateRun) -> Analysis:
    tables = with_people(choice_tables(run))
    tables = with_verdicts(tables | comparison_tables(tables["answers"], tables["accuracy"]), run.settings.bound)
    return Analysis(tables, with_left_out(evaluate_finding(tables), run.record))


def _dry_run(run: EvaluateRun) -> Tables:
    subjects = {(key["model"], key["prompt_format"]) for job in run.inputs.jobs for key in job.outputs}
    groups = {test_set.whole.name: test_set.questions.groups for test_set, _ in run.inputs.sets}
    return {
        "data": pd.DataFrame(test_set.counts for test_set, _ in run.inputs.sets),
        "workload": workload(run.inputs.jobs),
        "detectable": planned_accuracy(groups, math.comb(len(subjects), 2) * len(run.inputs.methods)),
    }


def _example_pool(test_set: EvalSet, settings: EvaluateSettings, trained: TrainingQuestions) -> QuestionSet | None:
    if not settings.shots:
        if settings.shots_from:
            raise PragmaprobeError("--shots-from names examples, and none is asked for; add --shots.")
        return None
    if not (source := settings.shots_from or example_source(test_set.whole.name)):
        raise PragmaprobeError(f"{test_set.whole.name} has no split of examples; name a set or a file in --shots-from.")
    pool = load_questions(source, split="train", data_dir=settings.data_dir)
    require_untemplated(pool)
    return trained.examples(pool, test_set.whole, settings.shots)


def _jobs(
    model: LocalModel | ServedModel,
    test_set: EvalSet,
    pool: QuestionSet | None,
    methods: Sequence[Any],
    seed: int,
    settings: EvaluateSettings,
) -> Iterator[Job]:
    examples: list[Listing] = draw_examples(pool, [test_set.whole], settings.shots, seed) if pool else []
    for prompt_format, method in product(model.formats, methods):
        key = {"model": model.name, "prompt_format": prompt_format, "dataset": test_set.whole.name}
        key |= {"method": method, "seed": seed}
        if method == "generate":
            texts = [listed_prompt(listing, examples) for listing in test_set.listings]
            read = partial(read_replies, test_set.listings, own_part=first_line if prompt_format == "raw" else str)
            yield from reply_jobs(model, key, texts, settings, read)
        elif isinstance(model, LocalModel):
            request = scoring_request(method, model.prompters[prompt_format], test_set.listings, examples)
            yield _scoring_job(model, key | {"sample": 0}, request)
        else:
            raise PragmaprobeError(f"An endpoint gives no probabilities for {method}; use --method generate.")


def _scoring_job(model: LocalModel, key: Key, request: ScoringRequest) -> Job:
    def do(context: Context) -> None:
        # Scored apart from pmi's cue, the questions are the same job under three rules, and the cache serves two.
        whole, cued = request.branches[: len(request.listings)], request.branches[len(request.listings) :]
        logprobs = score_branches(context.model, whole, advance=context.advance).logprobs
        context.save(key, request.count(logprobs + (score_branches(context.model, cued).logprobs if cued else [])))

    items = as_items(request.branches)
    refuse_long_items(model.meta_model, items)
    return Job([key], do, model, Cost(len(request.listings), count_nodes([item.ids for item in items])))


def _example(run: EvaluateRun) -> Example:
    """The rules that list the options share a prompt, and so do the others."""
    model, (test_set, pool), settings = run.inputs.respondents[0], run.inputs.sets[0], run.settings
    examples = draw_examples(pool, [test_set.whole], settings.shots, settings.seed[0]) if pool else []
    listing = test_set.listings[0]
    prompts: dict[str, str] = {}
    for method in run.inputs.methods:
        what = f"A question under the rule {method}"
        if method == "generate" or isinstance(model, ServedModel):
            label, text = put_to(model, listed_prompt(listing, examples), what)
        else:
            request = scoring_request(method, model.prompters[model.formats[0]], [listing], examples)
            label, text = seen(model.name, model.meta_model, request.branches[0].prompt, what)
        prompts.setdefault(text, label)
    return [*((label, text) for text, label in prompts.items()), *options_of(listing.question)]


STUDY = Study(
    name="evaluate",
    settings=EvaluateSettings,
    load=_load,
    facts=lambda run: DATED,
    prepare=_prepare,
    stages=[lambda run: run.inputs.jobs],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
)
