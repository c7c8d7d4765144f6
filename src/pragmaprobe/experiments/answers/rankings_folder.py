"""A human study's run folder. People's work cannot be computed again, so a deleted part is restored from its table."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import ARM
from pragmaprobe.data.licences import HIDDEN
from pragmaprobe.data.tidy import Tables, packed, stacked, unpacked
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.ranking_design import GOLD, ITEM
from pragmaprobe.progress import say
from pragmaprobe.reports.ranking_sheets import INDEX, sheet_makers
from pragmaprobe.reports.table_files import read_csv
from pragmaprobe.runs.folder import FORMAT_VERSION, RunFolder
from pragmaprobe.storage import digest, write_atomically

_PLACE = {"rater": "str", "number": "int64"}
_RANK = {"code": "str", "rank": "int64"}
_COLUMNS = {
    "key": {"code": "str", **_PLACE, "position": "int64"}
    | dict.fromkeys(["system", *ARM, *ITEM, "cluster", "question", "answer"], "str"),
    "rankings": _RANK,
    "skipped": _PLACE | {"fault": "str"},
    "set_aside": _PLACE | _RANK | {"reason": "str"},
    "scores": {"system": "str", "dataset": "str", "measure": "str", "score": "float64"},
}


def held(run: RunFolder) -> Tables:
    return stacked(piece for part in run.parts() for piece in unpacked(part["tables"]).items())


def save(run: RunFolder, kind: str, tables: Tables) -> None:
    run.save_part({"kind": kind}, {"tables": packed(tables)})


def save_key(run: RunFolder, key: pd.DataFrame, design: Mapping[str, Any]) -> None:
    """Sheets may be out with raters, so even a folder that holds no ranks takes no other key."""
    known = _hash(held(run)["key"]) if _has(run, "key") else run.record.get("answers_hash")
    if known not in (None, _hash(key)):
        raise PragmaprobeError(
            f"{run.path} holds a different run: its sheets came from other answers, or with another --model, --limit, "
            "--seed or number of raters. Leave out --answers to import into it, or choose another --out."
        )
    run.note(settings=design, **_facts(key))
    save(run, "key", {"key": key})


def save_ranks(run: RunFolder, ranks: pd.DataFrame, skipped: pd.DataFrame, set_aside: pd.DataFrame) -> None:
    save(run, "ranks", {"ranks": ranks, "skipped": skipped, "set_aside": set_aside})


def write_sheets(run: RunFolder) -> pd.DataFrame:
    """Write the key's table and any sheet that is missing, and give the key."""
    if not _has(run, "key"):
        raise PragmaprobeError(
            f"{run.path} has lost its key. Run the command that exported the sheets again, with the same --answers and "
            "options; the raters' files and the imported ranks then still count."
        )
    key = held(run)["key"]
    run.note(**_facts(key))
    run.write_table("key", key)
    for name, make in sheet_makers(key).items():
        # A sheet may have been filled in where it lies.
        if not (run.path / "sheets" / name).exists():
            run.write(f"sheets/{name}", make())
    return key


def restore_record(out: Path) -> None:
    """Without run.json, the folder could not be opened. All but its settings follow from the parts."""
    exported = (out / "sheets" / INDEX).is_file() or (out / "tables/key.csv").is_file()
    if exported and any(out.glob("parts/*.json")) and not (out / "run.json").exists():
        record = {"format_version": FORMAT_VERSION, "study": "human-study"}
        write_atomically(out / "run.json", json.dumps(record).encode())


def restore_parts(run: RunFolder) -> None:
    """A table that was altered is not taken for the part. The key can be dealt again, and ranks imported again."""
    key = None if _has(run, "key") else _intact(run, "key", "answers_hash")
    if key is not None and HIDDEN not in set(key["answer"]):
        save(run, "key", {"key": key})
    if not _has(run, "ranks"):
        _restore_ranks(run)
    if not _has(run, "scores") and len(scores := _table(run, "scores")):
        save(run, "scores", {"scores": scores})
        say(f"The scores were missing from parts/, and are restored from {run.path / 'tables/scores.csv'}.")


def lost_raters(run: RunFolder, tables: Tables) -> list[str]:
    """Note what has been imported, and name the raters who once had more."""
    now = dict(zip(tables["raters"]["rater"], tables["raters"]["ranked"].tolist(), strict=True))
    most = {rater: max(count, run.record.get("ranked", {}).get(rater, 0)) for rater, count in now.items()}
    run.note(ranked=most, ranks_hash=_hash(tables["rankings"][list(_RANK)]) if "rankings" in tables else None)
    return [rater for rater, count in now.items() if count < most[rater]]


def _restore_ranks(run: RunFolder) -> None:
    path = run.path / "tables/rankings.csv"
    if (ranks := _intact(run, "rankings", "ranks_hash")) is not None:
        save_ranks(run, ranks, _table(run, "skipped"), _table(run, "set_aside"))
        say(f"The imported ranks were missing from parts/, and are restored from {path}.")
    elif path.exists():
        raise _altered(path)
    elif "tables/rankings.csv" in run.record.get("outputs", ()) and "ranked" not in run.record:
        say(f"The ranks that were imported into {run.path} have been deleted; import all the raters' files again.")


def _intact(run: RunFolder, name: str, fact: str) -> pd.DataFrame | None:
    """The table, if it is there and has the hash that run.json holds for it, if any."""
    try:
        table = _table(run, name)
    except PragmaprobeError:
        return None
    return table if len(table) and run.record.get(fact) in (None, _hash(table)) else None


def _table(run: RunFolder, name: str) -> pd.DataFrame:
    path, types = run.path / f"tables/{name}.csv", _COLUMNS[name]
    try:
        return read_csv(path, types) if path.is_file() else pd.DataFrame(columns=list(types)).astype(types)
    except PragmaprobeError as error:
        raise _altered(path) from error


def _altered(path: Path) -> PragmaprobeError:
    return PragmaprobeError(
        f"What was imported is missing from parts/, and its copy in {path} was altered. "
        "Move that file out of the folder, and give --rankings and any --scores again."
    )


def _has(run: RunFolder, kind: str) -> bool:
    return run.has_part({"kind": kind})


def _facts(key: pd.DataFrame) -> dict[str, Any]:
    systems = sorted(key["system"].unique(), key=lambda system: (system != GOLD, system))
    return {"systems": systems, "answers_hash": _hash(key)}


def _hash(table: pd.DataFrame) -> str:
    return digest(table.to_dict("list"))
