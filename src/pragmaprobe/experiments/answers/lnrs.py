"""Let each model answer freely, audit the judge, and have it score each answer beside the gold."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.analysis.power import planned_difference
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.tidy import Tables, packed
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.free_answers import FREE_ANSWERS, answer_table, stand_ins
from pragmaprobe.evaluation.judged_tables import Length
from pragmaprobe.evaluation.outside_answers import outside_answers
from pragmaprobe.experiments.answers.judges import KEYLESS_JUDGE, Judge, panel
from pragmaprobe.experiments.answers.judging import choose_length, judge_jobs, judged_tables, judging_stage
from pragmaprobe.experiments.answers.test_sets import (
    EvalSet,
    Respondents,
    load_eval_set,
    reply_jobs,
    respondents,
    training_of,
)
from pragmaprobe.experiments.answers.verdict_parts import held_answers, lost_answers, note_judged
from pragmaprobe.experiments.lnrs import LnrsSettings
from pragmaprobe.findings.judged import judged_finding
from pragmaprobe.models.model import Model
from pragmaprobe.runs.examples import Example, options_of, put_to
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.jobs import Job, workload
from pragmaprobe.runs.models import LocalModel, ServedModel
from pragmaprobe.runs.provenance import DATED, describe_data
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings import Models
from pragmaprobe.runs.study import Study
from pragmaprobe.runs.training_questions import LEFT_OUT, TrainingQuestions, with_left_out
from pragmaprobe.storage import digest


@dataclass
class Inputs:
    """With no test sets, the run's own answers are judged again."""

    judges: list[Judge]
    test_sets: Sequence[EvalSet] = ()
    meta_models: Mapping[str, Model] = field(default_factory=dict)
    trained: TrainingQuestions = field(default_factory=TrainingQuestions)
    outside: Sequence[tuple[dict[str, Any], pd.DataFrame]] = ()
    jobs: Sequence[Job] = ()
    respondents: Respondents = ()
    length: Length = field(init=False)


LnrsRun = Run[LnrsSettings, Inputs]


def lnrs_study(model: Models = None, *, config: Path | str | None = None, **options: Any) -> Result:
    """Have a judge score free answers. The options are the command's flags, with `_` for `-`."""
    return STUDY(model, config=config, **options)


def _load(run: LnrsRun) -> Inputs:
    settings = run.settings
    if "model" not in settings.model_fields_set and (
        settings.base_url or settings.api_key_env or settings.request_option
    ):
        # With no model to ask, nothing would check them for a key before they are saved.
        raise PragmaprobeError(
            "--base-url, --api-key-env and --request-option need a --model. A judge takes --judge-base-url."
        )
    if _means_own_answers(run):
        return Inputs(_judges_again(run))
    judges = panel(run)
    only_files = settings.answers and "model" not in settings.model_fields_set
    asked = [] if only_files else respondents(run, {key for judge in judges for key in judge.template_option})
    trained = training_of(asked, settings)
    test_sets = [load_eval_set(source, settings, asked, trained) for source in settings.test]
    outside = outside_answers(settings.answers, [(test_set.whole, test_set.sample) for test_set in test_sets])
    meta_models = {each.name: each.meta_model for each in asked if isinstance(each, LocalModel)}
    jobs = [job for model in asked for job in _jobs(model, test_sets, settings)]
    return Inputs(judges, test_sets, meta_models, trained, outside, jobs, asked)


def _means_own_answers(run: LnrsRun) -> bool:
    """A command that names no model and no test means the run's own, and must not add the default ones to it."""
    settings, models = run.settings, run.record.get("models", ())
    if {"model", "test", "answers"} & settings.model_fields_set or not models or run.record["study"] != "lnrs":
        return False
    return not (settings.model[0] in models and settings.test[0] in run.record["data"])


def _judges_again(run: LnrsRun) -> list[Judge]:
    path = run.folder.path
    if not held_answers(run.folder) or lost_answers(run.folder):
        raise PragmaprobeError(f"Answers are missing from {path}; give its --model and --test to make them.")
    unjudged, meant = not run.record.get("judges"), set(run.record.get("judging", ())) - {KEYLESS_JUDGE}
    if unjudged and meant and not run.settings.judge:
        raise PragmaprobeError(f"{min(meant)} has given no verdict in {path}; name it, or another, in --judge.")
    options = run.settings.template_option or run.record["settings"]["template_option"]
    return panel(Run(run.settings.model_copy(update={"template_option": options}), run.folder, {}), needed=unjudged)


def _facts(run: LnrsRun) -> dict[str, Any]:
    if run.inputs.test_sets:
        return DATED
    # No model answers, so a template option is the judges' alone.
    named = (run.settings.model_fields_set - {"template_option"}) & run.settings.named("match")
    return {"settings": run.record["settings"] | run.settings.model_dump(mode="json", include=named)}


def _prepare(run: LnrsRun) -> None:
    inputs, folder, settings = run.inputs, run.folder, run.settings
    for test_set in inputs.test_sets:
        folder.pin_entry(
            "data", test_set.whole.name, describe_data(test_set.sample) | {"available": len(test_set.whole)}
        )
    inputs.trained.note(folder)
    inputs.length = choose_length(folder, settings.length_tokenizer, inputs.meta_models, settings.trust_remote_code)
    for judge in inputs.judges:
        judge.pin(folder)
    note_judged(folder)
    _take_in(folder, inputs.outside)


def _analyse(run: LnrsRun) -> Analysis:
    tables = with_verdicts(judged_tables(run, run.inputs.length), run.settings.bound) | {"data": _counts(run.folder)}
    run.folder.note(seeds=sorted(tables[FREE_ANSWERS]["seed"].unique().tolist()))
    return Analysis(tables, with_left_out(judged_finding(tables), run.record))


def _dry_run(run: LnrsRun) -> Tables:
    inputs = run.inputs
    if not inputs.test_sets:
        jobs = list(judge_jobs([judge.as_in(run.folder) for judge in inputs.judges], held_answers(run.folder)))
        return {"data": _counts(run.folder)} | ({"workload": workload(jobs)} if jobs else {})
    longest = {
        test_set.whole.name: stand_ins(test_set.questions.questions, run.settings.max_new_tokens)
        for test_set in inputs.test_sets
    }
    answers = [*((key, longest[key["dataset"]]) for job in inputs.jobs for key in job.outputs), *inputs.outside]
    counts = pd.DataFrame(test_set.counts for test_set in inputs.test_sets).drop(columns="listings")
    groups = {test_set.whole.name: test_set.questions.groups for test_set in inputs.test_sets}
    subjects = {(key["model"], key["prompt_format"]) for key, _ in answers}
    return {
        "data": counts,
        "workload": workload([*inputs.jobs, *judge_jobs(inputs.judges, answers)]),
        "detectable": planned_difference(groups, len(subjects) - 1, "two models' difference in a score"),
    }


def _jobs(model: LocalModel | ServedModel, test_sets: Sequence[EvalSet], settings: LnrsSettings) -> Iterator[Job]:
    for prompt_format, test_set, seed in product(model.formats, test_sets, settings.seed):
        key = {"model": model.name, "prompt_format": prompt_format, "dataset": test_set.whole.name, "seed": seed}
        questions = test_set.questions.questions
        read = partial(answer_table, questions, first_line=prompt_format == "raw")
        yield from reply_jobs(model, key | {"kind": FREE_ANSWERS}, [each.text for each in questions], settings, read)


def _counts(run: RunFolder) -> pd.DataFrame:
    used = {name: own["questions"] for name, own in run.record["data"].items()}
    used |= {name: own["tested"] for name, own in run.record.get(LEFT_OUT, {}).items()}
    return pd.DataFrame(
        {"dataset": name, "available": own["available"], "used": used[name]} for name, own in run.record["data"].items()
    )


def _take_in(run: RunFolder, outside: Sequence[tuple[dict[str, Any], pd.DataFrame]]) -> None:
    """Answers that have changed are refused, since they would replace the old ones, which may be kept nowhere else."""
    for key, table in outside:
        run.pin_entry("models", key["model"], {"source": "a file"})
        name = (
            f"{key['model']} on {key['dataset']} ({key['prompt_format']}, seed {key['seed']}, sample {key['sample']})"
        )
        run.pin_entry("answer_files", name, {"answers_hash": digest(table.to_dict("list"))})
        run.save_part(key, {"tables": packed({FREE_ANSWERS: table})})


def _example(run: LnrsRun) -> Example:
    """Answers that were made elsewhere had a prompt that is not known."""
    if not run.inputs.respondents:
        return []
    question = run.inputs.test_sets[0].questions.questions[0]
    return [put_to(run.inputs.respondents[0], question.text, "A question"), options_of(question)[0]]


STUDY = Study(
    name="lnrs",
    settings=LnrsSettings,
    load=_load,
    facts=_facts,
    prepare=_prepare,
    stages=[lambda run: run.inputs.jobs, lambda run: judging_stage(run, run.inputs.judges)],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
)
