"""Deal the answers out to blinded sheets, and later count the ranks that come back."""

from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import rows_of
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.ranking_design import ITEM, SHEET_QUESTION, assign, read_candidates
from pragmaprobe.evaluation.rankings import with_points
from pragmaprobe.experiments.human_study import folder
from pragmaprobe.experiments.human_study.importing import import_rankings
from pragmaprobe.experiments.human_study.settings import Settings
from pragmaprobe.experiments.human_study.tables import match_scores, ranking_tables, read_scores, score_tables
from pragmaprobe.experiments.publishing import open_study, publish
from pragmaprobe.experiments.result import Result, Tables
from pragmaprobe.experiments.sentences import listed
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.human_page import estimate, system_names
from pragmaprobe.reports.ranking_sheets import require_fitting
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.reports.views import ends

QUESTIONS = 64
"""With the default raters, this gives each the paper's 16."""


def human_study(*, config: Path | str | None = None, **options: Any) -> Result:
    """Export with `answers`; import with `rankings`. The options are the command's flags, with `_` for `-`."""
    settings = Settings.gather(config, options)
    out = settings.out.expanduser()
    if not settings.dry_run:
        folder.restore_record(out)
    if settings.answers is None and (settings.dry_run or not (out / "run.json").exists()):
        raise PragmaprobeError(f"Give --answers to export sheets, or in --out the folder that they came from ({out}).")
    dealt = None if settings.answers is None else _deal(settings.answers, settings)
    scores = [read_scores(run) for run in settings.scores]
    if settings.dry_run and dealt is not None:
        return Result({"data": _counts(dealt), "workload": _loads(dealt, pd.DataFrame({"code": []}))})

    with open_study(settings) as run:
        run.claim(study="human-study")
        folder.restore_parts(run)
        if dealt is not None:
            folder.save_key(run, dealt, settings.model_dump(include={"raters", "raters_per_question", "seed", "limit"}))
        key = folder.write_sheets(run)
        if settings.rankings:
            import_rankings(run, key, settings)
        if scores:
            _add_scores(run, key, pd.concat(scores, ignore_index=True))
        tables = _tables(run, key)
        return publish(run, tables, Draft("human-study", _finding(tables, folder.lost_raters(run, tables))))


def _deal(answers: Path, settings: Settings) -> pd.DataFrame:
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


def _finding(tables: Tables, lost: list[str]) -> str:
    raters, sentences = tables["raters"], []
    if lost:
        sentences.append(
            f"Ranks that were imported from {listed(lost)} have been deleted from this folder; "
            "import their files again with --rankings."
        )
    if "points" not in tables:
        return " ".join(sentences) or (
            f"No ranks yet. Send each of the {len(raters)} raters their own page or workbook from sheets/, and nothing "
            "else of this folder: tables/key.csv names the models. Import what comes back with --rankings."
        )
    sentences.append(f"Raters have ranked {raters['ranked'].sum()} of the {raters['questions'].sum()} questions dealt.")
    names = system_names(tables["points"])
    for dataset, rows in tables["points"].groupby("dataset", sort=False):
        best_first = rows.sort_values("points", ascending=False, kind="stable").iterrows()
        scores = [f"{names[row['system']]} {estimate(row[ends('points')], '.2f')}" for _, row in best_first]
        where = f" on {dataset}" if dataset else ""
        sentences.append(f"Mean points{where}, of {len(rows)}: {listed(scores)}.")
        if rows["points_low"].isna().all():
            sentences.append("There are too few raters or questions for intervals.")
        for _, row in rows_of(tables, "agreement", dataset=dataset).iterrows():
            sentences.append(f"Two raters' ranks correlate at {estimate(row[ends('spearman')], '+.2f')}.")
    return " ".join(sentences)
