"""Ask each question under each prompting method, and test the theories against the baselines and the controls."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.pragmega import NON_LITERAL
from pragmaprobe.evaluation.answering import read_replies
from pragmaprobe.evaluation.choice_parser import first_answer
from pragmaprobe.evaluation.theories import METHODS, Method, load_method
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
from pragmaprobe.experiments.behaviour.participants import Local, Remote, participants
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.prompting.finding import finding
from pragmaprobe.experiments.prompting.settings import Settings
from pragmaprobe.experiments.prompting.states import reading_notes, state_jobs
from pragmaprobe.experiments.prompting.tables import method_tables
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.sentences import listed
from pragmaprobe.experiments.stimulus_study.materials import load_materials
from pragmaprobe.experiments.training_questions import TrainingQuestions, with_left_out
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.progress import say
from pragmaprobe.reports.drafts import Draft


@launched
def prompting(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study, or resume it. The options are the command's flags, with `_` for `-`."""
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    methods = list(dict.fromkeys(map(load_method, settings.method or METHODS)))
    asked = participants(settings, given)
    trained = training_of(asked, settings)
    exams = [_exam(source, settings, trained) for source in settings.test]
    require_plain_for(asked, exams)
    reads = settings.states and settings.base_url is None
    materials = load_materials(settings, None, settings.sample_seed, settings.data_dir) if reads else None
    jobs: list[Job] = []
    for participant in asked:
        jobs += _jobs(participant, exams, methods, settings)
        if materials and isinstance(participant, Local):
            jobs += state_jobs(participant, methods, materials)
    if settings.dry_run:
        return Result({"data": pd.DataFrame(exam.counts for exam in exams), "workload": workload(jobs)})

    with open_study(settings) as run:
        run.claim(study="prompting", settings=settings.fixed("orders"), template_date=TEMPLATE_DATE.date().isoformat())
        for exam in exams:
            claim_exam(run, exam, settings)
        trained.note(run)
        for method in methods:
            run.claim_entry("methods", method.name, {"prompt": method.template})
        if materials:
            run.claim(stimuli=materials.describe() | {"notes": materials.notes})
            read = {each.name: reading_notes(each, materials) for each in asked if isinstance(each, Local)}
            run.note(tokens_read=run.record.get("tokens_read", {}) | read)
        carry_out(run, jobs)

        tables = tested_tables(run)
        tables |= answer_tables(tables["answers"])
        tables |= method_tables(tables["answers"], tables["accuracy"])
        run.note(seeds=sorted(tables["answers"]["seed"].unique().tolist()))
        return publish(run, tables, Draft("prompting", with_left_out(finding(tables), run.record)))


def _exam(source: str, settings: Settings, trained: TrainingQuestions) -> Exam:
    if source.lower() != "pragmega":
        return load_exam(source, settings, settings.orders, default_orders=1, trained=trained)
    say(f"As in the paper, pragmega here is {listed(NON_LITERAL)}. For all seven phenomena, use pragmega:test.")
    return load_exam("pragmega:non_literal", settings, settings.orders, default_orders=1, trained=trained, name=source)


def _jobs(
    participant: Local | Remote, exams: Sequence[Exam], methods: Sequence[Method], settings: Settings
) -> Iterator[Job]:
    for prompt_format, exam, seed, method in product(participant.formats, exams, settings.seed, methods):
        key = {"model": participant.name, "prompt_format": prompt_format, "dataset": exam.whole.name}
        texts = [method.around(listing.text) for listing in exam.listings]
        read = partial(read_replies, exam.listings, own_part=first_answer if prompt_format == "raw" else str)
        for sampling in settings.samplings(seed):
            own = key | {"method": method.name, "seed": seed, "sample": sampling.sample}
            yield reply_job(participant, prompt_format, own, texts, sampling, read)
