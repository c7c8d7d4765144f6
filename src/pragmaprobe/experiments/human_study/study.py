"""Deal the answers out to blinded sheets, and later count the ranks that come back."""

from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.ranking_design import GOLD, ITEM, assign, read_candidates
from pragmaprobe.evaluation.rankings import read_rankings, with_points
from pragmaprobe.experiments.human_study.settings import Settings
from pragmaprobe.experiments.human_study.tables import match_scores, ranking_tables, read_scores, score_tables
from pragmaprobe.experiments.publishing import publish
from pragmaprobe.experiments.result import Result, Tables
from pragmaprobe.experiments.sentences import listed
from pragmaprobe.experiments.stimulus_study.parts import packed, stacked, unpacked
from pragmaprobe.reports.drafts import Draft
from pragmaprobe.reports.human_page import system_names
from pragmaprobe.reports.ranking_sheets import sheet_files
from pragmaprobe.reports.run_folder import RunFolder, open_run
from pragmaprobe.reports.views import ends, interval, rows_of
from pragmaprobe.storage import digest

QUESTIONS = 64
"""With the default raters, this gives each the paper's 16."""
MOST_FAULTS_SHOWN = 20
_KEY = {"kind": "key"}


def human_study(*, config: Path | str | None = None, **options: Any) -> Result:
    """Export with `answers`; import with `rankings`. The options are the command's flags, with `_` for `-`."""
    settings = Settings.gather(config, options)
    out = settings.out.expanduser()
    if settings.answers is None and (settings.dry_run or not (out / "run.json").exists()):
        raise PragmaprobeError(f"Give --answers to export sheets, or in --out the folder that they came from ({out}).")
    key = None if settings.answers is None else _deal(settings.answers, settings)
    sheets = {} if key is None else sheet_files(key)
    scores = [read_scores(folder) for folder in settings.scores]
    if settings.dry_run and key is not None:
        return Result({"data": _counts(key), "workload": _loads(key, pd.DataFrame({"code": []}))})

    with open_run(out) as run:
        run.claim(study="human-study")
        if key is not None:
            _export(run, key, sheets, settings)
        if not run.has_part(_KEY):
            raise PragmaprobeError(f"{out} has no key; export the sheets again with the same --answers.")
        key = _held(run)["key"]
        if settings.rankings:
            _import(run, key, settings)
        if scores:
            _add_scores(run, key, pd.concat(scores, ignore_index=True))

        held = _held(run)
        ranks = held.get("ranks", pd.DataFrame({"code": [], "rank": []}))
        tables = {"data": _counts(key), "raters": _loads(key, ranks)}
        if len(held.get("skipped", ())):
            tables["skipped"] = held["skipped"]
        if len(ranks):
            ranked = with_points(key.merge(ranks, on="code"))
            ranked = ranked.iloc[ranked["system"].map(run.record["systems"].index).argsort(kind="stable")]
            tables |= {"rankings": ranked.drop(columns=["question", "answer"]), **ranking_tables(ranked)}
            tables |= score_tables(tables["points"], held["scores"]) if "scores" in held else {}
        return publish(run, tables, Draft("human-study", _finding(tables)))


def _deal(answers: Path, settings: Settings) -> pd.DataFrame:
    if len(settings.seed) > 1:
        raise PragmaprobeError("A study has one set of sheets; give one --seed.")
    candidates = read_candidates(answers, settings.model, settings.limit or QUESTIONS, settings.seed[0])
    return assign(candidates, settings.raters, settings.raters_per_question, settings.seed[0])


def _export(run: RunFolder, key: pd.DataFrame, sheets: dict[str, bytes], settings: Settings) -> None:
    design = settings.model_dump(include={"raters", "raters_per_question", "seed", "limit"})
    systems = sorted(key["system"].unique(), key=lambda system: (system != GOLD, system))
    run.claim(settings=design, systems=systems, answers_hash=digest(key.to_dict("list")))
    run.save_part(_KEY, {"tables": packed({"key": key})})
    run.write_table("key", key)
    for name, content in sheets.items():
        # A sheet may have been filled in where it lies.
        if not (run.path / "sheets" / name).exists():
            run.write(f"sheets/{name}", content)


def _import(run: RunFolder, key: pd.DataFrame, settings: Settings) -> None:
    """A rater's new ranks replace their earlier ones, question by question."""
    ranks, faults = read_rankings(settings.rankings, key)
    if len(faults) and not settings.skip_incomplete:
        named = [f"{row.rater}, question {row.number}: {row.fault}." for row in faults.itertuples()]
        more = f" There are {len(named) - MOST_FAULTS_SHOWN} more." * (len(named) > MOST_FAULTS_SHOWN)
        raise PragmaprobeError(
            f"{' '.join(named[:MOST_FAULTS_SHOWN])}{more} Mend these, or leave them out with --skip-incomplete."
        )
    held = _held(run)
    ranks = pd.concat([held.get("ranks"), ranks]).drop_duplicates("code", keep="last").astype({"rank": int})
    done = set(key.loc[key["code"].isin(ranks["code"]), ["rater", "number"]].itertuples(index=False, name=None))
    earlier = held.get("skipped", faults)
    faults = pd.concat([earlier[~earlier["rater"].isin(faults["rater"])], faults], ignore_index=True)
    skipped = faults.loc[[(row.rater, row.number) not in done for row in faults.itertuples()]]
    run.save_part({"kind": "ranks"}, {"tables": packed({"ranks": ranks, "skipped": skipped})})


def _add_scores(run: RunFolder, key: pd.DataFrame, scores: pd.DataFrame) -> None:
    """They are matched before they are saved, and replace the earlier values of their own measures."""
    matched = match_scores(key, scores)
    both = pd.concat([_held(run).get("scores"), matched]).drop_duplicates(["system", "dataset", "measure"], keep="last")
    run.save_part({"kind": "scores"}, {"tables": packed({"scores": both})})


def _held(run: RunFolder) -> Tables:
    return stacked(piece for part in run.parts() for piece in unpacked(part["tables"]).items())


def _counts(key: pd.DataFrame) -> pd.DataFrame:
    return key.drop_duplicates(ITEM).groupby("dataset").size().rename("questions").reset_index()


def _loads(key: pd.DataFrame, ranks: pd.DataFrame) -> pd.DataFrame:
    questions = key.assign(ranked=key["code"].isin(ranks["code"])).drop_duplicates(["rater", "number"])
    return questions.groupby("rater", as_index=False).agg(questions=("number", "size"), ranked=("ranked", "sum"))


def _finding(tables: Tables) -> str:
    raters = tables["raters"]
    if "points" not in tables:
        return (
            f"No ranks yet. Send the {len(raters)} raters their files from sheets/, and nothing else of this folder: "
            "tables/key.csv names the models. Import what comes back with --rankings."
        )
    sentences = [f"Raters have ranked {raters['ranked'].sum()} of the {raters['questions'].sum()} questions dealt."]
    names = system_names(tables["points"])
    for dataset, rows in tables["points"].groupby("dataset", sort=False):
        best_first = rows.sort_values("points", ascending=False, kind="stable").iterrows()
        scores = [f"{names[row['system']]} {interval(row[ends('points')], '.2f')}" for _, row in best_first]
        sentences.append(f"Mean points{f' on {dataset}' * bool(dataset)}, of {len(rows)}: {listed(scores)}.")
        for _, row in rows_of(tables, "agreement", dataset=dataset).iterrows():
            sentences.append(f"Two raters' ranks correlate at {interval(row[ends('spearman')], '+.2f')}.")
    return " ".join(sentences)
