"""Answer multiple-choice questions by each rule, and show how much the result owes to the rule and the order."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.catalogue import example_source, load_questions
from pragmaprobe.data.questions import Listing, QuestionSet
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.answering import RULES, Ballot, ballot, first_line, listed_prompt, read_replies
from pragmaprobe.evaluation.few_shot import draw_examples
from pragmaprobe.experiments.behaviour.exams import (
    Exam,
    answer_tables,
    claim_exam,
    load_exam,
    require_plain_for,
    tested_tables,
    training_of,
)
from pragmaprobe.experiments.behaviour.jobs import Job, carry_out, reply_job, workload
from pragmaprobe.experiments.behaviour.participants import Cost, Local, Present, Remote, participants
from pragmaprobe.experiments.evaluate.comparison import comparison_tables, finding
from pragmaprobe.experiments.evaluate.settings import Settings
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.provenance import describe_data
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result, Tables
from pragmaprobe.experiments.training_questions import TrainingQuestions, with_left_out
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.models.replies import ReplyStore
from pragmaprobe.models.scoring import as_items, score_branches
from pragmaprobe.models.templated import require_untemplated
from pragmaprobe.models.tree import count_nodes
from pragmaprobe.progress import Advance
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.run_folder import earlier_record

_FORMAT_1_ORDERS = 5


@launched
def evaluate(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study, or resume it. The options are the command's flags, with `_` for `-`."""
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    methods: Sequence[str] = settings.method or (["generate"] if settings.base_url else RULES)
    asked = participants(settings, given)
    trained = training_of(asked, settings)
    default_orders = _default_orders(settings)
    exams = [load_exam(source, settings, settings.orders, default_orders, trained) for source in settings.test]
    require_plain_for(asked, exams)
    pools = [_example_pool(exam, settings, trained) for exam in exams]
    jobs = [
        job
        for participant in asked
        for (exam, pool), seed in product(zip(exams, pools, strict=True), settings.seed)
        for job in _jobs(participant, exam, pool, methods, seed, settings)
    ]
    if settings.dry_run:
        return Result({"data": pd.DataFrame(exam.counts for exam in exams), "workload": workload(jobs)})

    with open_study(settings) as run:
        fixed = settings.fixed("orders", "shots")
        run.claim(study="evaluate", settings=fixed, template_date=TEMPLATE_DATE.date().isoformat())
        run.note(default_orders=default_orders)
        for exam, pool in zip(exams, pools, strict=True):
            claim_exam(run, exam, settings, examples=pool and describe_data(pool))
        trained.note(run)
        run.note(methods=list(dict.fromkeys([*run.record.get("methods", ()), *methods])))
        carry_out(run, jobs)

        tables = tested_tables(run)
        tables |= answer_tables(tables["answers"])
        tables |= comparison_tables(tables["answers"], tables["accuracy"])
        run.note(seeds=sorted(tables["answers"]["seed"].unique().tolist()))
        return publish(run, tables, Draft("evaluate", with_left_out(finding(tables), run.record)))


def _default_orders(settings: Settings) -> int | None:
    """None is every rotation, so that the gold takes each place. A run that began with five keeps them."""
    record = earlier_record(settings.out.expanduser())
    return record.get("default_orders", _FORMAT_1_ORDERS) if record else None


def _example_pool(exam: Exam, settings: Settings, trained: TrainingQuestions) -> QuestionSet | None:
    if not settings.shots:
        if settings.shots_from:
            raise PragmaprobeError("--shots-from names examples, and none is asked for; add --shots.")
        return None
    if not (source := settings.shots_from or example_source(exam.whole.name)):
        raise PragmaprobeError(f"{exam.whole.name} has no split of examples; name a set or a file in --shots-from.")
    pool = load_questions(source, split="train", data_dir=settings.data_dir)
    require_untemplated(pool)
    return trained.examples(pool, exam.whole, settings.shots)


def _jobs(
    participant: Local | Remote,
    exam: Exam,
    pool: QuestionSet | None,
    methods: Sequence[Any],
    seed: int,
    settings: Settings,
) -> Iterator[Job]:
    examples: list[Listing] = draw_examples(pool, [exam.whole], settings.shots, seed) if pool else []
    for prompt_format, method in product(participant.formats, methods):
        key = {"model": participant.name, "prompt_format": prompt_format, "dataset": exam.whole.name}
        key |= {"method": method, "seed": seed}
        if method == "generate":
            texts = [listed_prompt(listing, examples) for listing in exam.listings]
            read = partial(read_replies, exam.listings, own_part=first_line if prompt_format == "raw" else str)
            for sampling in settings.samplings(seed):
                yield reply_job(participant, prompt_format, key | {"sample": sampling.sample}, texts, sampling, read)
        elif isinstance(participant, Local):
            votes = ballot(method, participant.prompters[prompt_format], exam.listings, examples)
            yield _scoring_job(participant, key | {"sample": 0}, votes)
        else:
            raise PragmaprobeError(f"An endpoint gives no probabilities for {method}; use --method generate.")


def _scoring_job(participant: Local, key: Mapping[str, Any], votes: Ballot) -> Job:
    def do(present: Present, store: ReplyStore, advance: Advance) -> Tables:
        # Scored apart from pmi's cue, the questions are the same job under three rules, and the cache serves two.
        asked, cued = votes.branches[: len(votes.listings)], votes.branches[len(votes.listings) :]
        logprobs = score_branches(present.model, asked, advance=advance).logprobs
        return votes.count(logprobs + (score_branches(present.model, cued).logprobs if cued else []))

    items = as_items(votes.branches)
    refuse_long_items(participant.outline, items)
    return Job(participant, key, Cost(len(votes.listings), count_nodes([item.ids for item in items])), do)
