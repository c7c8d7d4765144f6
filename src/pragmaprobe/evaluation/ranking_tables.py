"""Mean points, the raters' agreement, and the correlation of points with other runs' scores."""

from collections.abc import Iterator
from dataclasses import astuple
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.csgraph import connected_components

from pragmaprobe.analysis.raters import Ratings, rated_interval
from pragmaprobe.analysis.verdicts import significant_by_interval
from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.tidy import Tables, by, ci_columns
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.ranking_design import GOLD
from pragmaprobe.evaluation.rankings import agreement_by_rater
from pragmaprobe.storage import restored

_SCORE_TABLES = {"lnrs": ("lnrs", "rs"), "entailment": ("entailment",), "accuracy": ("accuracy",), "depth": ("value",)}
_RULES = ("judge", "method", "rule")
FEWEST_MODELS = 3


def ranking_tables(ranked: pd.DataFrame) -> Tables:
    """A question counts once, however many people ranked it."""
    ranked = ranked.assign(cluster=_clusters(ranked))
    answers = ranked["system"].nunique()

    def points(rows: pd.DataFrame) -> dict[str, float]:
        return _sizes(rows) | _mean(_with_question_means(rows, "points"), "points", (1, answers))

    tables = {
        "points": by(ranked, ["system", *ARM, "dataset"], points),
        "differences": significant_by_interval(
            pd.DataFrame(_differences(ranked, answers - 1)), "dataset", "difference_"
        ),
        "agreement": by(agreement_by_rater(ranked), ["dataset"], _agreement),
    }
    return {name: table for name, table in tables.items() if len(table)}


def read_scores(folder: Path) -> pd.DataFrame:
    """Each model's scores in a finished run, at its lowest seed."""
    pieces = []
    for name, columns in _SCORE_TABLES.items():
        if (path := folder.expanduser() / "tables" / f"{name}.csv").is_file():
            table = pd.read_csv(path, converters=dict.fromkeys([*ARM, "dataset", *_RULES], restored))
            table = table[table["metric"] == "accuracy"] if name == "depth" else table
            rule = next(column for column in _RULES if column in table)
            if "judge_passes" in table:
                table[rule] = table[rule].where(table["judge_passes"], table[rule] + ", which did not pass its audit")
            table = table.sort_values("seed", kind="stable")
            table = table.reindex(columns=[*ARM, "dataset", rule, *columns], fill_value="").drop_duplicates(
                [*ARM, "dataset", rule]
            )
            for column in columns:
                measure = column.replace("value", "accuracy") + " (" + table[rule].astype(str) + ")"
                pieces.append(table[[*ARM, "dataset"]].assign(measure=measure, score=table[column]))
    if not pieces:
        raise PragmaprobeError(f"{folder} is no finished run of lnrs, evaluate, prompting or a sweep.")
    return pd.concat(pieces, ignore_index=True)


def match_scores(key: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """The gold has no score of its own, so it is no point in a correlation."""
    models = key[key["system"] != GOLD]
    known = [name for name in (*ARM, "dataset") if not models[name].isin(["", "file"]).all()]
    matched = models[["system", *known]].drop_duplicates().merge(scores.dropna(subset="score"), on=known)
    if matched.empty:
        raise PragmaprobeError(
            "The runs in --scores have no score for a ranked model on a ranked set; check the names."
        )
    matched = matched[["system", "dataset", "measure", "score"]].drop_duplicates()
    if (twice := matched.duplicated(["system", "dataset", "measure"])).any():
        system, measure = matched.loc[twice, ["system", "measure"]].iloc[0]
        raise PragmaprobeError(f"--scores give {system} several values of {measure}; name only runs that have one.")
    return matched


def score_tables(points: pd.DataFrame, scores: pd.DataFrame) -> Tables:
    same = ["system"] if (points["dataset"] == "").all() else ["system", "dataset"]
    paired = scores.merge(points[[*same, "points"]], on=same)
    return {"scores": paired, "correlations": by(paired, ["dataset", "measure"], _correlation)} if len(paired) else {}


def _clusters(ranked: pd.DataFrame) -> np.ndarray:
    """Items that show the same question are repeats, and join their groups into one cluster."""
    groups, texts = ranked.groupby(["dataset", "cluster"]).ngroup(), ranked.groupby(["dataset", "question"]).ngroup()
    shows = sparse.csr_array((np.ones(len(ranked)), (groups, texts)))
    return connected_components(shows @ shows.T, directed=False)[1][groups]


def _sizes(rows: pd.DataFrame) -> dict[str, float]:
    return {"questions": rows["item"].nunique(), "raters": rows["rater"].nunique()}


def _with_question_means(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """In place of each rater's own value: the question's mean, and under `..._without` that of its other raters."""
    question = rows.groupby("item")[column]
    others = (question.transform("sum") - rows[column]) / (question.transform("size") - 1).replace(0, np.nan)
    return rows.assign(**{column: question.transform("mean"), f"{column}_without": others})


def _mean(rows: pd.DataFrame, column: str, bounds: tuple[float, float]) -> dict[str, float]:
    columns = (rows[name].to_numpy() for name in (column, f"{column}_without", "item", "cluster", "rater"))
    return dict(zip(ci_columns(column), astuple(rated_interval(Ratings(*columns), bounds)), strict=True))


def _differences(ranked: pd.DataFrame, most: int) -> Iterator[dict[str, Any]]:
    for dataset, rows in ranked.groupby("dataset", sort=False):
        points = rows.pivot(index=["item", "cluster", "rater"], columns="system", values="points")
        for versus, system in combinations(rows["system"].unique(), 2):
            gaps = (points[system] - points[versus]).rename("difference").reset_index()
            difference = _mean(_with_question_means(gaps, "difference"), "difference", (-most, most))
            groups = int(gaps[["cluster", "rater"]].nunique().min())
            yield {"dataset": dataset, "system": system, "versus": versus, **difference, "groups": groups}


def _agreement(rows: pd.DataFrame) -> dict[str, float]:
    raters = rows.drop_duplicates("item")["raters"]
    measures = _mean(rows, "kendall_w", (0, 1)) | _mean(rows, "spearman", (-1, 1))
    return {"questions": len(raters), **measures, "chance_w": (1 / raters).mean()}


def _correlation(rows: pd.DataFrame) -> dict[str, float]:
    pearson = spearman = np.nan
    if len(rows) >= FEWEST_MODELS and (np.ptp(rows[["score", "points"]].to_numpy(), axis=0) > 1e-12).all():
        pearson, spearman = (
            test(rows["score"], rows["points"]).statistic for test in (stats.pearsonr, stats.spearmanr)
        )
    return {"models": len(rows), "pearson": pearson, "spearman": spearman}
