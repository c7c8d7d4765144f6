"""Free answers of the base and the arms, for a judge."""

from collections.abc import Iterable, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.questions import QuestionSet
from pragmaprobe.experiments.arms.design import Condition
from pragmaprobe.experiments.arms.records import Key
from pragmaprobe.experiments.arms.settings import SweepSettings
from pragmaprobe.experiments.behaviour.jobs import workload
from pragmaprobe.experiments.judging.free_answers import KIND, answer_table, judge_jobs, stand_ins
from pragmaprobe.experiments.judging.panel import Judge
from pragmaprobe.experiments.provenance import reply_store
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.parts import packed
from pragmaprobe.models.generation import LocalRespondent
from pragmaprobe.models.model import Model
from pragmaprobe.models.replies import Sampling
from pragmaprobe.progress import Advance
from pragmaprobe.reports.run_folder import RunFolder


def unanswered(run: RunFolder, settings: SweepSettings, arm: Key, datasets: Iterable[str]) -> bool:
    return settings.answers_freely and not all(run.has_part(_key(arm, dataset)) for dataset in datasets)


def answer_freely(
    run: RunFolder,
    settings: SweepSettings,
    condition: Condition,
    arm: Key,
    model: Model,
    tests: Sequence[QuestionSet],
    advance: Advance,
) -> None:
    respondent = LocalRespondent(model, condition.prompter)
    for done, test in enumerate(tests):
        if unanswered(run, settings, arm, [test.name]):
            replies = respondent.replies(
                [question.text for question in test.questions],
                Sampling(settings.max_new_tokens),
                reply_store(run),
                lambda share, done=done: advance((done + share) / len(tests)),  # type: ignore[misc]
            )
            table = answer_table(test.questions, replies, first_line=condition.prompt_format == "raw")
            run.save_part(_key(arm, test.name), {"tables": packed(table)})


def judging_workload(
    settings: SweepSettings, conditions: Sequence[Condition], tests: Sequence[QuestionSet], judges: Sequence[Judge]
) -> pd.DataFrame:
    answers = []
    for condition in conditions:
        arms = list(map(condition.key, condition.arms))
        for test in tests:
            longest = stand_ins(test.questions, settings.max_new_tokens)
            answers += [(_key(arm, test.name), longest) for arm in (condition.key(), *arms)]
    return workload(list(judge_jobs(judges, answers)))


def depth_rows(depth: pd.DataFrame, judged: Tables) -> pd.DataFrame:
    """Add the judged metrics to the main table, with the judge as their rule. The base repeats under each seed."""
    arm = [*ARM, "dataset"]
    seeds = depth.loc[depth["layers"] == "base", [*arm, "seed"]].drop_duplicates()
    pieces = [depth]
    for table, metric, bounds in (("lnrs", "rs", "rs_"), ("lnrs", "lnrs", ""), ("entailment", "entailment", "")):
        if table in judged:
            scores = judged[table]
            rows = scores[[*arm, "seed", "judge"]].assign(metric=metric, n=scores["items"], value=scores[metric])
            rows = rows.assign(low=scores[f"{bounds}low"], high=scores[f"{bounds}high"])
            if "judged_contrasts" in judged:
                changes = judged["judged_contrasts"].rename(
                    columns={"measure": "metric", "low": "difference_low", "high": "difference_high"}
                )
                rows = rows.merge(changes, "left", [*arm, "seed", "judge", "metric"])
            base = rows[rows["layers"] == "base"].drop(columns="seed").merge(seeds, on=arm)
            pieces += [each.rename(columns={"judge": "rule"}) for each in (base, rows[rows["layers"] != "base"])]
    return pd.concat(pieces, ignore_index=True)[depth.columns].astype({"seed": int})


def _key(arm: Key, dataset: str) -> dict[str, Any]:
    return {**arm, "dataset": dataset, "sample": 0, "kind": KIND}
