"""Test whether a model uses the intent that can be read from it: edit its states, and watch its answers."""

from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.experiments.behaviour.jobs import carry_out, finished_tables, workload
from pragmaprobe.experiments.behaviour.participants import local
from pragmaprobe.experiments.intervene.claims import with_verdicts
from pragmaprobe.experiments.intervene.finding import finding
from pragmaprobe.experiments.intervene.materials import load_pairs, load_sentences, read_depth_sweep
from pragmaprobe.experiments.intervene.plan import jobs_for, methods_for
from pragmaprobe.experiments.intervene.settings import Settings
from pragmaprobe.experiments.launching import launched
from pragmaprobe.experiments.model_names import Models, by_name
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result
from pragmaprobe.experiments.training_questions import TrainingQuestions, with_left_out
from pragmaprobe.models.chat import TEMPLATE_DATE
from pragmaprobe.reports.drafts import Draft


@launched
def intervene(
    model: Models = None, *, tuned: Models = None, config: Path | str | None = None, **options: Any
) -> Result:
    """Run the study, or resume it. The options are the command's flags, with `_` for `-`."""
    given, given_tuned = by_name(model), by_name(tuned)
    settings = Settings.gather(config, {"model": list(given) or None, "tuned": list(given_tuned) or None, **options})
    chat = (settings.prompt_format, settings.system, settings.template_option, settings.chat_template)
    subjects = [local(name, given.get(name, name), settings, *chat) for name in settings.model]
    donors = [local(name, given_tuned.get(name, name), settings) for name in settings.tuned]
    outlines = {each.name: each.outline for each in (*subjects, *donors)}
    trained = TrainingQuestions.of(outlines, settings.test, settings.data_dir, settings.out)
    sentences, sets = load_sentences(settings), [load_pairs(source, settings, trained) for source in settings.test]
    jobs, skipped = [], []
    for subject in subjects:
        methods, reasons = methods_for(subject, donors, settings)
        jobs += [job for pairs in sets for job in jobs_for(subject, donors, methods, pairs, sentences, settings)]
        skipped += reasons
    conditions = {(job.key["model"], job.key["prompt_format"], job.key["dataset"]) for job in jobs}
    sweep = settings.depth_run and read_depth_sweep(settings.depth_run, conditions)
    if settings.dry_run:
        work = workload(jobs)[["model", "dataset", "prompt_tokens", "least_memory_gb"]]
        counts = pd.DataFrame(pairs.counts(settings.pairs) for pairs in sets)
        return Result({"data": counts, "workload": work.rename(columns={"prompt_tokens": "estimated_tokens"})})

    with open_study(settings) as run:
        date = TEMPLATE_DATE.date().isoformat()
        run.claim(study="intervene", settings=settings.fixed(), stimuli=sentences.facts, template_date=date)
        for pairs in sets:
            run.claim_entry("data", pairs.name, pairs.facts)
        trained.note(run)
        for donor in donors:
            donor.arrive(run, "tuned")
        run.note(methods=list(dict.fromkeys([*run.record.get("methods", ()), *(job.key["method"] for job in jobs)])))
        carry_out(run, jobs)

        tables = finished_tables(run)
        tables = {name: table if name == "claims" else table.drop(columns="method") for name, table in tables.items()}
        if "claims" in tables:
            tables["claims"] = with_verdicts(tables["claims"], settings.shuffles)
        tables |= {} if sweep is None else {"depth_sweep": sweep}
        run.note(seeds=sorted(tables["separation"]["seed"].unique().tolist()))
        sentence = with_left_out(finding(tables, sentences.facts["intent"]["levels"][-1]), run.record)
        return publish(run, tables, Draft("intervene", sentence, {"skipped": list(dict.fromkeys(skipped))}))
