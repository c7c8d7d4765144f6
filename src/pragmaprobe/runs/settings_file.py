"""Read a settings file, and note the commands that make a run again."""

import json
import tomllib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any

from pragmaprobe.data.readers.limits import read_text
from pragmaprobe.data.sources import COPY_SUFFIX, held, save_copy
from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.sources import is_adapter, split_base
from pragmaprobe.options import Rule, RunOptions, as_list
from pragmaprobe.processes import on_first
from pragmaprobe.reports.settings_text import FILE, settings_text
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.storage import digest

COPIES = "parts/inputs/"
"""Holds the data that was given in memory."""
_AMOUNTS = ("samples", "retention_seeds", "states", "keep_weights", "free_answers")
"""The options whose larger value does all the work of a smaller one."""
Stated = dict[str, Any]


@dataclass(frozen=True)
class Filed:
    """One command of a settings file."""

    options: Mapping[str, Any] = field(default_factory=dict)
    sources: Mapping[str, str] = field(default_factory=dict)
    """Where the models and files are, by their names in the tables."""
    path: Path | None = None


def read_settings(path: Path) -> list[Filed]:
    """One command, or those under [[command]], which share the file's other options."""
    try:
        content = tomllib.loads(read_text(path.expanduser(), largest_mb=0.1))
        sources, commands = dict(content.pop("sources", {})), [dict(each) for each in content.pop("command", [{}])]
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise PragmaprobeError(f"Cannot read {path} as TOML settings ({first_line(error)}).") from error
    places = reachable(sources, path.expanduser().parent)
    return [
        Filed({name.replace("-", "_"): value for name, value in (content | own).items()}, places, path)
        for own in commands
    ]


def reachable(sources: Mapping[str, Any], folder: Path) -> dict[str, str]:
    """Where a path leads nowhere, as on another machine, a file of that name serves. Copies move with `folder`.

    A label is never tried, as it may be the name of another model.
    """
    places = {
        name: str(folder / source if str(source).startswith(COPIES) else source) for name, source in sources.items()
    }
    return {name: place for name, place in places.items() if not _is_replaced(place, name)}


def note_command(folder: RunFolder, settings: RunOptions, sources: Mapping[str, ModelSource]) -> None:
    """Add a finished command to those that made the run, and write them all."""
    record, rules = folder.record, settings.rules()
    places, in_memory = dict(record.get("sources", {})), set(record.get("given_in_memory", ()))
    for option, rule in rules.items():
        given = as_list(getattr(settings, option)) if rule.names not in (None, "file") else []
        for name in map(str, filter(None, given)):
            if rule.names == "data" and held(name) is not None:
                places[name] = f"{COPIES}{digest(name)[:16]}{COPY_SUFFIX}"
                on_first(save_copy)(name, folder.path / places[name])
                continue
            source = sources.get(name, name)
            if not isinstance(source, str | Path):
                in_memory.add(name)
                source = load_model(source).name
            facts = {} if rule.names == "data" else record.get(rule.names or "", {}).get(name, {})
            place = str(source) if "base_url" in facts else _place(str(source), facts.get("revision"))
            if place != name:
                places[name] = place
    commands = joined(record.get("commands", []), _stated(settings), rules)
    folder.note(commands=commands, sources=places, given_in_memory=sorted(in_memory))
    write_settings(folder)


def write_settings(folder: RunFolder) -> None:
    folder.write(FILE, settings_text(folder.record).encode())


def joined(commands: Sequence[Stated], new: Stated, rules: Mapping[str, Rule]) -> list[Stated]:
    """The fewest commands that do the same work: two become one where that adds nothing to either."""
    for index, old in enumerate(commands):
        differing = [name for name in old | new if old.get(name) != new.get(name) and rules[name].resume != "ignore"]
        if not all(rules[name].resume == "extend" and _can_grow(name, old, new) for name in differing):
            continue
        both = {name: _grown(old[name], new[name]) for name in differing}
        if len(both) <= 1 or any(all(_holds(side[name], both[name]) for name in both) for side in (old, new)):
            earlier = joined(commands[:index], old | new | both, rules)
            return reduce(lambda found, each: joined(found, each, rules), commands[index + 1 :], earlier)
    return [*commands, new]


def _can_grow(name: str, *commands: Stated) -> bool:
    """An empty list stands for a default, which a value would replace."""
    values = [command.get(name) for command in commands]
    return all(value and isinstance(value, list) for value in values) or (name in _AMOUNTS and None not in values)


def _grown(old: Any, new: Any) -> Any:
    return list(dict.fromkeys([*old, *new])) if isinstance(old, list) else max(old, new)


def _holds(own: Any, both: Any) -> bool:
    return set(as_list(own)) == set(as_list(both))


def _stated(settings: RunOptions) -> Stated:
    rules, options = settings.rules(), {}
    stated = settings.stated() - {"out", "dry_run", "hide_texts"}
    for name, value in settings.model_dump(mode="json", include=stated).items():
        raw = as_list(getattr(settings, name))
        if isinstance(value, dict):
            value = [f"{key}={json.dumps(own, ensure_ascii=False)}" for key, own in value.items()]
        elif any(isinstance(each, Path) for each in raw) or rules[name].names == "file":
            places = [_place(each, None) for each in as_list(value)]
            value = places if isinstance(value, list) else places[0]
        if value is not None and value != []:
            options[name] = value
    return options


def _place(name: str, revision: str | None) -> str:
    """A path that holds from any working folder, or a hub's name at the revision that was used."""
    base, own = split_base(name)
    if base:
        return f"{_place(base, None)}+{_place(own, None)}"
    if (path := Path(own).expanduser()).exists():
        return _from_home(path.resolve())
    # The revision that a run records for an adapter is that of its base.
    return f"{own.partition('@')[0]}@{revision}" if revision and not is_adapter(own) else own


def _from_home(path: Path) -> str:
    """The files that hold these paths are shared, and a home folder has its owner's name."""
    # A container's user may have no home, or the root for one.
    with suppress(RuntimeError):
        if (home := Path.home().resolve()).name and path.is_relative_to(home):
            return str("~" / path.relative_to(home))
    return str(path)


def _is_replaced(place: str, name: str) -> bool:
    there, here = (Path(split_base(each)[1]).expanduser() for each in (place, name))
    return there.is_absolute() and not there.exists() and here.exists() and here.name == there.name
