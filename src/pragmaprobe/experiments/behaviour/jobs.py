"""Cut a study into jobs, each of which is saved as one part, and do those that a run does not hold yet."""

import gc
import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from pragmaprobe.experiments.behaviour.participants import Cost, Local, Participant, Present, Remote
from pragmaprobe.experiments.behaviour.refusals import may_hold_failures, without_refusals
from pragmaprobe.experiments.provenance import reply_store
from pragmaprobe.experiments.result import Tables
from pragmaprobe.experiments.stimulus_study.parts import gathered, packed, unpacked
from pragmaprobe.models.prompts import PromptFormat
from pragmaprobe.models.replies import Reply, ReplyStore, Sampling
from pragmaprobe.progress import Advance, Progress
from pragmaprobe.reports.run_folder import RunFolder
from pragmaprobe.storage import digest

_SECTIONS = {"judge": "judges", "model": "models", "dataset": "data", "method": "methods"}


@dataclass(frozen=True)
class Job:
    participant: Participant
    key: Mapping[str, Any]
    cost: Cost
    do: Callable[[Present, ReplyStore, Advance], Tables]
    outdated: Callable[[Tables], bool] | None = None
    """Given the tables of the job's stored part, whether it must be done again. The part stays until then."""

    @property
    def work(self) -> float:
        """Most replies end well before the limit."""
        return self.participant.size * (self.cost.prompt_tokens + self.cost.most_new_tokens / 4)

    @property
    def name(self) -> str:
        return ", ".join(str(self.key[column]) for column in _SECTIONS if column in self.key)


def reply_job(
    participant: Local | Remote,
    prompt_format: PromptFormat,
    key: Mapping[str, Any],
    texts: Sequence[str],
    sampling: Sampling,
    read: Callable[[list[Reply]], Tables],
) -> Job:
    def do(present: Present, store: ReplyStore, advance: Advance) -> Tables:
        replies = present.respondents[prompt_format].replies(texts, sampling, store, advance)
        return without_refusals(read(replies), replies, participant.name) | {"sampling": applied_settings(replies)}

    outdated = may_hold_failures if isinstance(participant, Remote) else None
    return Job(participant, key, participant.cost(prompt_format, texts, sampling.max_new_tokens), do, outdated)


def applied_settings(replies: Sequence[Reply]) -> pd.DataFrame:
    counts = Counter(json.dumps(reply.applied, sort_keys=True) for reply in replies)
    return pd.DataFrame({"applied": list(counts), "replies": list(counts.values())})


def workload(jobs: Sequence[Job]) -> pd.DataFrame:
    """The whole study, including what a run folder may hold already. The memory is that of the weights."""
    rows = [{**job.key, **asdict(job.cost), **job.participant.columns(job.cost)} for job in jobs]
    table = pd.DataFrame(rows).convert_dtypes()
    counts = ["requests", "prompts", "prompt_tokens", "most_new_tokens"]
    same = [column for column in ("judge", "model", "dataset", "tokens_are", "least_memory_gb") if column in table]
    return table.groupby(same, sort=False, dropna=False, as_index=False)[counts].sum()


def carry_out(run: RunFolder, jobs: Sequence[Job], section: str = "models") -> None:
    """One model is in memory at a time."""
    held = {digest(part["key"]): part for part in run.parts()} if any(job.outdated for job in jobs) else {}

    def is_left(job: Job) -> bool:
        if not run.has_part(job.key):
            return True
        return job.outdated is not None and job.outdated(unpacked(held[digest(job.key)]["tables"]))

    left = list(filter(is_left, jobs))
    with Progress(sum(job.work for job in left)) as progress:
        for participant in dict.fromkeys(job.participant for job in jobs):
            present = participant.arrive(run, section)
            for job in (job for job in left if job.participant is participant):
                tables = job.do(present, reply_store(run), progress.stage(job.name, job.work))
                if isinstance(participant, Remote):
                    participant.claim(run, section)
                run.save_part(job.key, {"tables": packed(tables)})
            del present
            gc.collect()


def finished_tables(run: RunFolder, keep: Callable[[Mapping[str, Any]], bool] = lambda key: True) -> Tables:
    """The parts' tables behind their keys, with models, sets and methods in the order in which they were given."""

    def place(part: Mapping[str, Any]) -> list[Any]:
        key = part["key"]
        given = [
            list(run.record[section]).index(key[column]) if key.get(column) in run.record.get(section, ()) else -1
            for column, section in _SECTIONS.items()
        ]
        return [*given, key.get("prompt_format", ""), key.get("seed") or 0, key.get("sample", 0), json.dumps(key)]

    parts = sorted((part for part in run.parts() if keep(part["key"])), key=place)
    return gathered((_without_kind(part["key"]), unpacked(part["tables"])) for part in parts)


def _without_kind(key: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in key.items() if name != "kind"}
