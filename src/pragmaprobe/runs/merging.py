"""Join runs that were made apart into what one run would give."""

import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from pragmaprobe.data.sources import COPY_SUFFIX
from pragmaprobe.data.tidy import without
from pragmaprobe.errors import CannotWrite, PragmaprobeError
from pragmaprobe.models.identity import IdentityCheck
from pragmaprobe.models.trial import tolerance
from pragmaprobe.reports.report_spec import FROM_STATES
from pragmaprobe.reports.settings_text import FILE
from pragmaprobe.runs.facts import Conflict, agreed
from pragmaprobe.runs.folder import RunFolder, earlier_record, open_run
from pragmaprobe.runs.result import Result
from pragmaprobe.runs.run import Run
from pragmaprobe.runs.settings_file import Filed, Stated, joined, reachable, read_settings
from pragmaprobe.runs.study import Study
from pragmaprobe.storage import digest, replacing
from pragmaprobe.tuning.arm import same_training

_COPIED = ("parts/*.json", "parts/inputs/*", "replies/*", "weights/*", "logs/*")
_REMADE = ("outputs", "exported", "texts", "texts_hidden", "commands")
_GROWING = (
    "environments",
    "methods",
    "seeds",
    "prompt_formats",
    "layers",
    "given_in_memory",
    "tuned_twice",
    "closed_sets",
    "text_columns",
)
_UNUSED = ("hide_texts", "device", "device_map", "api_key_env", "judge_api_key_env")
_FIRST_WINS = ("sources", "tau", "length_tokenizer", "judged")
"""They change no stored result. Verdicts hold the hash of the answers that they were given on."""


def finished_record(path: Path) -> dict[str, Any]:
    """The run.json of a run that can be merged."""
    if not (path / "run.json").is_file():
        raise PragmaprobeError(f"{path} is not a run folder: it has no run.json.")
    record = earlier_record(path)
    if FROM_STATES in record:
        raise PragmaprobeError(f"{path} is an analysis of given states; pass all the states in one call instead.")
    if "commands" not in record:
        raise PragmaprobeError(
            f"{path} is unfinished, or from an earlier pragmaprobe. Run its command again; finished work is kept."
        )
    if (path / FILE).is_file():
        # There the user says where a model or a file has moved.
        edited = read_settings(path / FILE)[0].sources
        record["sources"] |= {name: place for name, place in edited.items() if not place.endswith(COPY_SUFFIX)}
    return record


def merge_runs(study: Study[Any, Any], paths: Sequence[Path], out: Path, trust_remote_code: bool) -> Result:
    """`out` appears whole or not at all, and the runs stay as they are. No weights are loaded."""
    if not study.can_merge:
        raise PragmaprobeError(f"Runs of {study.name} cannot be merged.")
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise PragmaprobeError(f"{out} exists already. Choose another --out.")
    records = list(map(finished_record, paths))
    with replacing(out) as partial:
        with open_run(partial) as folder:
            for path, record in zip(paths, records, strict=True):
                with _blaming(path, partial):
                    _require_same_names(folder.record, record)
                    folder.note(**_joined_record(folder.record, record))
                    _copy(path, folder)
            choices = {record.get("texts") for record in records}
            if "hidden" in choices or choices == {"shown"}:
                folder.note(texts="hidden" if "hidden" in choices else "shown")
        # Each command is checked as if it resumed the joined run, so that all a study's own rules hold.
        commands: list[Stated] = []
        for path, record in zip(paths, records, strict=True):
            for command in record["commands"]:
                with _blaming(path, partial), _resumed(study, command, record, partial, trust_remote_code):
                    commands = joined(commands, command, study.settings.rules())
        with _resumed(study, commands[-1], folder.record, partial, trust_remote_code) as run:
            run.folder.note(commands=commands)
            result = study.publish(run)
    return replace(result, report=out / "report.html")


@contextmanager
def _resumed(
    study: Study[Any, Any], command: Stated, record: Mapping[str, Any], out: Path, trust_remote_code: bool
) -> Iterator[Run[Any, Any]]:
    """The joined run has its own choice of texts, and the machine that merges may have no GPU and no keys."""
    options = {name: value for name, value in command.items() if name not in _UNUSED}
    if "trust_remote_code" in options:
        # A run may be somebody else's, and so is their consent.
        options["trust_remote_code"] = trust_remote_code
    with study.loaded({"out": out}, Filed(options, reachable(record["sources"], out))) as run, study.opened(run):
        yield run


@contextmanager
def _blaming(path: Path, partial: Path) -> Iterator[None]:
    try:
        yield
    except CannotWrite:
        raise
    except (Conflict, PragmaprobeError) as error:
        cause = re.sub(r",? (or use|Choose) another --out\.$", "", str(error).replace(str(partial), "the joined run"))
        raise PragmaprobeError(f"{path} cannot be merged with the runs before it: {cause.rstrip('.')}.") from error


def _require_same_names(held: Mapping[str, Any], new: Mapping[str, Any]) -> None:
    """Under two names, one test set would pass for two, and its models would never be compared."""
    for section in ("data", "tests", "models", "judges"):
        before, now = _contents(held, section), _contents(new, section)
        earlier = {content: name for name, content in before.items() if name not in now}
        for name, content in now.items():
            if name not in before and content in earlier:
                raise Conflict(f"{name} is called {earlier[content]} there; give every run the same name for it")


def _contents(record: Mapping[str, Any], section: str) -> dict[str, str]:
    """By name, a set's hash, or a local model's source and weights."""
    entries = {name: facts for name, facts in record.get(section, {}).items() if isinstance(facts, dict)}
    sources = record.get("sources", {})
    return {
        name: facts.get("hash") or digest([sources.get(name, name), without(facts, "identity")])
        for name, facts in entries.items()
        if facts.keys() & {"hash", "weights_hash"}
    }


def _joined_record(held: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, Any]:
    both = {}
    for name in (name for name in {**held, **new} if name not in _REMADE):
        if name not in held or name not in new:
            both[name] = held.get(name, new.get(name))
        elif name in _GROWING and isinstance(held[name], list):
            both[name] = held[name] + [each for each in new[name] if each not in held[name]]
        else:
            both[name] = _joined((name,), held[name], new[name])
    return both


def _joined(place: tuple[str, ...], held: Any, new: Any) -> Any:
    if place[-1] == "identity" and isinstance(held, dict) and isinstance(new, dict):
        return held
    if place[0] == "recipes" and place[-1] == "learning_rate":
        # Each model has its own, and those are compared under `learning_rates`.
        return held
    if isinstance(held, dict) and isinstance(new, dict):
        both = {key: _joined((*place, key), held[key], new[key]) if key in new else held[key] for key in held}
        if isinstance(held.get("identity"), dict) and isinstance(new.get("identity"), dict):
            rounding = tolerance(getattr(torch, held["dtype"]), quantized="quantized" in held)
            if clause := IdentityCheck(new["identity"], rounding).conflict(held["identity"]):
                raise Conflict(f"{place[-1]} was another model there, as {clause}")
        return both | {key: value for key, value in new.items() if key not in held}
    if place[0] == "left_out" and place[-1] == "models":
        return list(dict.fromkeys([*held, *new]))
    return held if place[0] in _FIRST_WINS else agreed(": ".join(place), held, new, "")


def _copy(path: Path, folder: RunFolder) -> None:
    """Of work that two runs both did, such as the base's, the first one's is kept."""
    with open_run(path) as source:
        losses = {digest(part["key"]): part["training"] for part in folder.parts() if "training" in part}
        for part in source.parts():
            if not same_training(losses.get(digest(part["key"])), part.get("training")):
                raise Conflict(
                    f"both tuned {part['key']['objective']} with seed {part['key']['seed']}, to other losses"
                )
        for file in (file for pattern in _COPIED for file in path.glob(pattern)):
            if not (copy := folder.path / file.relative_to(path)).exists():
                copy.parent.mkdir(parents=True, exist_ok=True)
                (shutil.copytree if file.is_dir() else shutil.copy)(file, copy)
