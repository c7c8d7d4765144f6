"""Let each model answer freely, audit the judge, and have it score each answer beside the gold."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.behaviour.exams import Exam, load_exam, require_plain_for, training_of
from pragmaprobe.experiments.behaviour.jobs import Job, carry_out, reply_job, workload
from pragmaprobe.experiments.behaviour.participants import Local, Remote, participants
from pragmaprobe.experiments.judging.finding import judged_finding
from pragmaprobe.experiments.judging.free_answers import answer_table, judge_answers, judge_jobs, stand_ins
from pragmaprobe.experiments.judging.lengths import Length, choose_length
from pragmaprobe.experiments.judging.panel import Judge, panel
from pragmaprobe.experiments.judging.scores import judged_tables
from pragmaprobe.experiments.judging.settings import KEYLESS_JUDGE
from pragmaprobe.experiments.judging.verdict_parts import KIND, held_answers, lost_answers, note_judged
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.lnrs.outside_answers import outside_answers
from pragmaprobe.experiments.lnrs.settings import Settings
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.provenance import describe_data
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.stimulus_study.parts import packed
from pragmaprobe.experiments.training_questions import LEFT_OUT, with_left_out
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.storage import digest


@launched
def lnrs_study(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Run the study, or resume it. The options are the command's flags, with `_` for `-`."""
    given = by_name(model)
    settings = Settings.gather(config, {"model": list(given) or None, **options})
    if not {"model", "test", "answers"} & settings.model_fields_set and (result := _judge_again(settings)):
        return result
    judges = panel(settings)
    for_judges = {key for judge in judges for key in judge.template_option}
    only_files = settings.answers and "model" not in settings.model_fields_set
    asked = [] if only_files else participants(settings, given, for_judges)
    trained = training_of(asked, settings)
    exams = [load_exam(source, settings, orders=1, default_orders=1, trained=trained) for source in settings.test]
    require_plain_for(asked, exams)
    outside = outside_answers(settings.answers, exams)
    jobs = [job for participant in asked for job in _jobs(participant, exams, settings)]
    counts = pd.DataFrame(exam.counts for exam in exams).drop(columns="listings")
    if settings.dry_run:
        longest = {exam.whole.name: stand_ins(exam.questions.questions, settings.max_new_tokens) for exam in exams}
        answers = [*((job.key, longest[job.key["dataset"]]) for job in jobs), *outside]
        return Result({"data": counts, "workload": workload([*jobs, *judge_jobs(judges, answers)])})

    with open_study(settings) as run:
        run.claim(study="lnrs", settings=settings.fixed(), template_date=TEMPLATE_DATE.date().isoformat())
        for exam in exams:
            run.claim_entry("data", exam.whole.name, describe_data(exam.sample) | {"available": len(exam.whole)})
        trained.note(run)
        outlines = {each.name: each.outline for each in asked if isinstance(each, Local)}
        length = choose_length(run, settings.length_tokenizer, outlines, settings.trust_remote_code)
        for judge in judges:
            judge.claim(run)
        note_judged(run)
        _take_in(run, outside)
        carry_out(run, jobs)
        return _judged(run, settings, judges, length)


# The command finds a study's function under the study's name, which `pragmaprobe.lnrs` gives to the formula.
lnrs = lnrs_study


def _judge_again(settings: Settings) -> Result | None:
    """A command that names no model and no test means the run's own, and must not add the default ones to it."""
    if not (settings.out.expanduser() / "run.json").exists():
        return None
    with open_study(settings) as run:
        run.claim(study="lnrs")
        defaults = settings.model[0] in run.record.get("models", ()) and settings.test[0] in run.record["data"]
        if defaults or not run.record.get("models"):
            return None
        if not (held := held_answers(run)) or lost_answers(run):
            raise PragmaprobeError(f"Answers are missing from {run.path}; give its --model and --test to make them.")
        # No model answers here, so a template option is the judges' alone.
        named = settings.model_fields_set - {"template_option"}
        given = {name: value for name, value in settings.fixed().items() if name in named}
        run.claim(settings=run.record["settings"] | given)
        if not settings.template_option:
            settings = settings.model_copy(update={"template_option": run.record["settings"]["template_option"]})
        unjudged, meant = not run.record.get("judges"), set(run.record.get("judging", ())) - {KEYLESS_JUDGE}
        if unjudged and meant and not settings.judge:
            raise PragmaprobeError(f"{min(meant)} has given no verdict in {run.path}; name it, or another, in --judge.")
        judges = panel(settings, needed=unjudged)
        if settings.dry_run:
            work = (
                {"workload": workload(list(judge_jobs([judge.as_in(run) for judge in judges], held)))} if judges else {}
            )
            return Result({"data": _counts(run), **work})
        for judge in judges:
            judge.claim(run)
        return _judged(
            run, settings, judges, choose_length(run, settings.length_tokenizer, {}, settings.trust_remote_code)
        )


def _judged(run: RunFolder, settings: Settings, judges: Sequence[Judge], length: Length) -> Result:
    judge_answers(run, judges, settings)
    tables = judged_tables(run, settings, length) | {"data": _counts(run)}
    run.note(seeds=sorted(tables[KIND]["seed"].unique().tolist()))
    return publish(run, tables, Draft("lnrs", with_left_out(judged_finding(tables), run.record)))


def _counts(run: RunFolder) -> pd.DataFrame:
    used = {name: own["questions"] for name, own in run.record["data"].items()}
    used |= {name: own["tested"] for name, own in run.record.get(LEFT_OUT, {}).items()}
    return pd.DataFrame(
        {"dataset": name, "available": own["available"], "used": used[name]} for name, own in run.record["data"].items()
    )


def _jobs(participant: Local | Remote, exams: Sequence[Exam], settings: Settings) -> Iterator[Job]:
    for prompt_format, exam, seed in product(participant.formats, exams, settings.seed):
        key = {"model": participant.name, "prompt_format": prompt_format, "dataset": exam.whole.name, "seed": seed}
        questions = exam.questions.questions
        read = partial(answer_table, questions, first_line=prompt_format == "raw")
        for sampling in settings.samplings(seed):
            own = key | {"sample": sampling.sample, "kind": KIND}
            yield reply_job(participant, prompt_format, own, [each.text for each in questions], sampling, read)


def _take_in(run: RunFolder, outside: Sequence[tuple[dict[str, Any], pd.DataFrame]]) -> None:
    """Answers that have changed are refused, since they would replace the old ones, which may be kept nowhere else."""
    for key, table in outside:
        run.claim_entry("models", key["model"], {"source": "a file"})
        name = (
            f"{key['model']} on {key['dataset']} ({key['prompt_format']}, seed {key['seed']}, sample {key['sample']})"
        )
        run.claim_entry("answer_files", name, {"answers_hash": digest(table.to_dict("list"))})
        run.save_part(key, {"tables": packed({KIND: table})})
