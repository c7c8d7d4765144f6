"""What a model's name points to: a folder, or a repository of the hub."""

from pathlib import Path

import transformers

from pragmaprobe.storage import located

ADAPTER_CONFIG = "adapter_config.json"


def is_folder(name: str) -> bool:
    return Path(name).expanduser().is_dir()


def split_base(name: str) -> tuple[str | None, str]:
    """`BASE+ADAPTER` lays an adapter, or tuned layers, over another base than the one that it names."""
    name = located(name)
    # Either folder may have a + in its own name.
    splits = [(name[:at], name[at + 1 :]) for at, letter in enumerate(name[1:-1], 1) if letter == "+"]
    if not splits or is_folder(name):
        return None, name
    return max(splits, key=lambda split: sum(map(is_folder, split)))


def split_revision(name: str) -> tuple[str, str | None]:
    name = located(name)
    folder = Path(name).expanduser()
    if folder.exists():
        return str(folder), None
    source, _, revision = name.partition("@")
    return source, revision or None


def file_of(name: str, filename: str) -> Path | None:
    """One of a model's files, fetched if it is on the hub. None if there is no such file, or no such model."""
    source, revision = split_revision(name)
    if Path(source).exists():
        return path if (path := Path(source) / filename).is_file() else None
    try:
        return Path(transformers.utils.cached_file(source, filename, revision=revision))
    except (OSError, ValueError):
        return None


def is_adapter(name: str) -> bool:
    return file_of(split_base(name)[1], ADAPTER_CONFIG) is not None


def commit_of(source: str, revision: str | None) -> str | None:
    """The hub keeps each file in a folder named after its commit."""
    if Path(source).exists():
        return None
    return Path(transformers.utils.cached_file(source, "config.json", revision=revision)).parent.name
