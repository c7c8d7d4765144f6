"""Tie each stored verdict to the texts that it was given on."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import unpacked
from pragmaprobe.evaluation.free_answers import FREE_ANSWERS
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.parts import Key
from pragmaprobe.storage import digest

JUDGED = "judged"
"""A table of each verdict part, and a section of run.json: the hash of the texts that a judge has seen."""


def held_answers(run: RunFolder) -> list[tuple[Key, pd.DataFrame]]:
    return [
        (part["key"], unpacked(part["tables"])[FREE_ANSWERS])
        for part in run.parts()
        if part["key"].get("kind") == FREE_ANSWERS
    ]


def texts_hash(answers: pd.DataFrame) -> str:
    return digest(answers[["item", "question", "answer", "gold"]].to_numpy().tolist())[:16]


def answers_id(key: Key) -> str:
    """The same for a part of answers, and for each judge's verdicts on it."""
    return digest({name: value for name, value in key.items() if name != "judge"} | {"kind": FREE_ANSWERS})[:16]


def note_judged(run: RunFolder) -> None:
    """Record what each judge has seen. Call it before any answer is made, too.

    A part from version 0.1.0 holds no hash. It belongs to the answers that lie beside it when it is first met, and to
    none if those are gone.
    """
    held = _held_hashes(run)
    judged = {judge: dict(own) for judge, own in run.record.get(JUDGED, {}).items()}
    for part in _verdict_parts(run):
        seen, name = judged.setdefault(part["key"]["judge"], {}), answers_id(part["key"])
        if JUDGED in part["tables"]:
            seen[name] = unpacked(part["tables"])[JUDGED]["hash"].item()
        else:
            seen.setdefault(name, held.get(name, ""))
    if judged:
        run.note(**{JUDGED: {judge: dict(sorted(own.items())) for judge, own in sorted(judged.items())}})


def seen_by(run: RunFolder, judge: str) -> Mapping[str, str]:
    """The hash of the texts that a judge was given, under the id of their part."""
    return run.record.get(JUDGED, {}).get(judge, {})


def current_verdicts(run: RunFolder) -> list[Key]:
    """The keys of the verdict parts whose answers the run still holds, word for word."""
    held, keys = _held_hashes(run), [part["key"] for part in _verdict_parts(run)]
    return [key for key in keys if seen_by(run, key["judge"])[answers_id(key)] == held.get(answers_id(key))]


def lost_answers(run: RunFolder) -> list[Key]:
    """The keys of the verdict parts whose answers are gone."""
    held = _held_hashes(run)
    return [part["key"] for part in _verdict_parts(run) if answers_id(part["key"]) not in held]


def _held_hashes(run: RunFolder) -> dict[str, str]:
    return {answers_id(key): texts_hash(table) for key, table in held_answers(run)}


def _verdict_parts(run: RunFolder) -> list[dict[str, Any]]:
    return [part for part in run.parts() if part["key"].get("kind") == "verdicts"]
