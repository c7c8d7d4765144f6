"""What a command takes over from the run that it resumes: the names of its files, and options that were not given."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pragmaprobe.storage import relocate

_MODELS = {"model": "models", "tuned": "tuned", "judge": "judges", "listener": "listeners"}
"""Each option's section in run.json."""
_SETS = ("test", "train", "dev", "stimuli", "shots_from")
_OWN_IMAGES = "The images and captions are those of"


class Label(str):
    """The name of a model that was handed over in memory or in a dict. It is no path, whatever it looks like."""


def as_first_spelled(options: Mapping[str, Any], labels: Sequence[str], record: Mapping[str, Any]) -> dict[str, Any]:
    """The options whose files the run knows under another spelling, in that spelling: `m` for `./m/` or `../m`.

    Parts and tables are filed under these names. The content is checked afterwards, as under any name.
    """
    known = {option: list(_local_models(record.get(section, {}))) for option, section in _MODELS.items()}
    files = [*_files(record.get("data")), *_files(record.get("stimuli"))]
    known |= {option: list(files) for option in _SETS}
    known["chat_template"] = list(filter(None, [record.get("settings", {}).get("chat_template")]))
    changed: dict[str, Any] = {}
    for option, recorded in known.items():
        if not (value := options.get(option)):
            continue
        names = value if isinstance(value, list) else [value]
        free = [name for name in recorded if name not in names]
        own = [name if name in recorded or name in labels else _first_spelling(name, free) for name in names]
        if own != names and len(set(own)) == len(own):
            for first, name in zip(own, names, strict=True):
                relocate(first, name)
            changed[option] = own if isinstance(value, list) else own[0]
    return changed


def _first_spelling(name: str, recorded: Sequence[str]) -> str:
    path = Path(name).expanduser()
    if not path.exists():
        return name
    earlier = {each: Path(each).expanduser() for each in recorded}
    same = [each for each, there in earlier.items() if there.exists() and there.samefile(path)]
    # A name that leads nowhere from here was given in another working folder. The longest match says the most.
    moved = [each for each, there in earlier.items() if not there.exists() and _ends_alike(path.resolve(), there)]
    return same[0] if same else max(moved, key=len, default=name)


def _ends_alike(whole: Path, relative: Path) -> bool:
    steps = tuple(step for step in relative.parts if step != "..")
    return bool(steps) and whole.parts[-len(steps) :] == steps


def _local_models(section: Mapping[str, Any]) -> Iterator[str]:
    """A hub model has a revision, and a served one an address."""
    return (
        name for name, facts in section.items() if not {"base_url", "source"} & set(facts) and not facts.get("revision")
    )


def _files(data: Any) -> Iterator[str]:
    """Bundled and published sets have a credit, and are never files."""
    if isinstance(data, dict):
        if "hash" in data and "name" in data and (not data.get("credit") or data["credit"].startswith(_OWN_IMAGES)):
            yield data["name"]
        for inner in data.values():
            yield from _files(inner)
