"""Deal the answers out to blinded sheets, and later count the ranks that come back."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import pandas as pd

from pragmaprobe.analysis.power import planned_difference
from pragmaprobe.analysis.three_verdicts import with_verdicts
from pragmaprobe.data.licences import HIDDEN
from pragmaprobe.data.tidy import Tables, where
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.ranking_design import ITEM, SHEET_QUESTION, assign, read_candidates
from pragmaprobe.evaluation.ranking_tables import match_scores, ranking_tables, read_scores, score_tables
from pragmaprobe.evaluation.rankings import with_points
from pragmaprobe.experiments.answers import rankings_folder as folder
from pragmaprobe.experiments.answers.rankings_import import import_rankings
from pragmaprobe.experiments.human_study import HumanStudySettings
from pragmaprobe.findings.human_study import human_finding
from pragmaprobe.reports.ranking_sheets import require_fitting
from pragmaprobe.reports.texts import Hiding
from pragmaprobe.runs.examples import Example
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.jobs import Context, Job
from pragmaprobe.runs.result import Analysis, Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.study import Study

QUESTIONS = 64
"""With the default raters, this gives each the paper's 16."""


@dataclass(frozen=True)
class Inputs:
    dealt: pd.DataFrame | None
    """The key of the sheets, if the command exports any."""
    scores: list[pd.DataFrame]


HumanRun = Run[HumanStudySettings, Inputs]


def human_study(*, config: Path | str | None = None, **options: Any) -> Result:
    """Export with `answers`; import with `rankings`. The options are the command's flags, with `_` for `-`."""
    return STUDY(config=config, **options)


def _load(run: HumanRun) -> Inputs:
    settings, out = run.settings, run.folder.path
    if not settings.dry_run:
        folder.restore_record(out)
    if settings.answers is None and (settings.dry_run or not (out / "run.json").exists()):
        raise PragmaprobeError(f"Give --answers to export sheets, or in --out the folder that they came from ({out}).")
    dealt = None if settings.answers is None else _deal(settings.answers, settings)
    return Inputs(dealt, list(map(read_scores, settings.scores)))


def _export_and_import(run: HumanRun) -> Iterator[Job]:
    def do(context: Context) -> None:
        settings, inputs = run.settings, run.inputs
        folder.restore_parts(run.folder)
        if inputs.dealt is not None:
            design = settings.model_dump(include={"raters", "raters_per_question", "seed", "limit"})
            folder.save_key(run.folder, inputs.dealt, design)
        key = folder.write_sheets(run.folder)
        if settings.rankings:
            import_rankings(run.folder, key, settings)
        if inputs.scores:
            _add_scores(run.folder, key, pd.concat(inputs.scores, ignore_index=True))

    yield Job([], do, always=True)


def _analyse(run: HumanRun) -> Analysis:
    tables = with_verdicts(_tables(run.folder, folder.held(run.folder)["key"]), run.settings.bound)
    return Analysis(tables, human_finding(tables, folder.lost_raters(run.folder, tables)))


def _example(run: HumanRun) -> Example:
    """The first question whose texts may be shown."""
    key = Hiding.of(run.record).table("key", folder.held(run.folder)["key"])
    if "answer" not in key or (key := key[key["answer"] != HIDDEN]).empty:
        return []
    own = where(key, **key.iloc[0][SHEET_QUESTION]).sort_values("position")
    answers = [(f"Answer {number}, by {row.system}", row.answer) for number, row in enumerate(own.itertuples(), 1)]
    return [
        ("The question. A rater sees it and the answers, but not whose they are.", own["question"].iloc[0]),
        *answers,
    ]


def _dry_run(run: HumanRun) -> Tables:
    dealt = cast(pd.DataFrame, run.inputs.dealt)
    groups = {str(dataset): own["cluster"].nunique() for dataset, own in dealt.groupby("dataset", sort=False)}
    pairs = math.comb(dealt["system"].nunique(), 2)
    return {
        "data": _counts(dealt),
        "workload": _loads(dealt, pd.DataFrame({"code": []})),
        "detectable": planned_difference(groups, pairs, "a difference in points, if raters share one taste"),
    }


def _deal(answers: Path, settings: HumanStudySettings) -> pd.DataFrame:
    if len(settings.seed) > 1:
        raise PragmaprobeError("A study has one set of sheets; give one --seed.")
    candidates = read_candidates(answers, settings.model, settings.limit or QUESTIONS, settings.seed[0])
    key = assign(candidates, settings.raters, settings.raters_per_question, settings.seed[0])
    require_fitting(key)
    return key


def _add_scores(run: RunFolder, key: pd.DataFrame, scores: pd.DataFrame) -> None:
    """They are matched before they are saved, and replace the earlier values of their own measures."""
    both = pd.concat([folder.held(run).get("scores"), match_scores(key, scores)])
    folder.save(run, "scores", {"scores": both.drop_duplicates(["system", "dataset", "measure"], keep="last")})


def _tables(run: RunFolder, key: pd.DataFrame) -> Tables:
    held = folder.held(run)
    ranks = held.get("ranks", pd.DataFrame({"code": [], "rank": []}))
    tables = {"data": _counts(key), "raters": _loads(key, ranks)}
    tables |= {name: held[name] for name in ("skipped", "set_aside") if len(held.get(name, ()))}
    if len(ranks):
        ranked = with_points(key.merge(ranks, on="code"))
        ranked = ranked.iloc[ranked["system"].map(run.record["systems"].index).argsort(kind="stable")]
        tables |= {"rankings": ranked.drop(columns=["question", "answer"]), **ranking_tables(ranked)}
        tables |= score_tables(tables["points"], held["scores"]) if "scores" in held else {}
    return tables


def _counts(key: pd.DataFrame) -> pd.DataFrame:
    return key.drop_duplicates(ITEM).groupby("dataset").size().rename("questions").reset_index()


def _loads(key: pd.DataFrame, ranks: pd.DataFrame) -> pd.DataFrame:
    questions = key.assign(ranked=key["code"].isin(ranks["code"])).drop_duplicates(SHEET_QUESTION)
    return questions.groupby("rater", as_index=False).agg(questions=("number", "size"), ranked=("ranked", "sum"))


STUDY = Study(
    name="human-study",
    settings=HumanStudySettings,
    load=_load,
    # The design is that of the export, and a later import need not name it again.
    facts=lambda run: {"settings": run.record.get("settings", {})},
    stages=[_export_and_import],
    analyse=_analyse,
    example=_example,
    dry_run=_dry_run,
    can_merge=False,
)
