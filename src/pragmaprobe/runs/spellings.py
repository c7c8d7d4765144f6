"""Know a resumed run's models and files under other spellings of their paths."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pragmaprobe.data.checkpoint_names import without_step
from pragmaprobe.options import Rule
from pragmaprobe.storage import relocate

_OWN_IMAGES = "The images and captions are those of"


def as_first_spelled(
    options: Mapping[str, Any], rules: Mapping[str, Rule], labels: Collection[str], record: Mapping[str, Any]
) -> dict[str, Any]:
    """The options whose files the run knows under another spelling, in that spelling: `m` for `./m/` or `../m`.

    Parts and tables are filed under these names. The content is checked afterwards, as under any name. `labels` are
    no paths, whatever they look like.
    """
    known = {option: _recorded(rule.names, record) for option, rule in rules.items() if rule.names}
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


def _recorded(kind: str, record: Mapping[str, Any]) -> list[str]:
    if kind == "data":
        return [name for section in ("data", "stimuli", "tests") for name in _files(record.get(section))]
    if kind == "lender":
        return list(filter(None, [record.get("settings", {}).get("chat_template")]))
    return list(dict.fromkeys(map(without_step, _local_models(record.get(kind, {})))))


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
    """A hub model has a revision, and a served one an address. An adapter's checkpoint has its base's revision."""
    for name, facts in section.items():
        if not {"base_url", "source"} & set(facts) and (not facts.get("revision") or without_step(name) != name):
            yield name


def _files(data: Any) -> Iterator[str]:
    """Bundled and published sets have a credit, and are never files."""
    if isinstance(data, dict):
        if "hash" in data and "name" in data and (not data.get("credit") or data["credit"].startswith(_OWN_IMAGES)):
            yield data["name"]
        for inner in data.values():
            yield from _files(inner)
