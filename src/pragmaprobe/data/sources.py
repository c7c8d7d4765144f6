"""Give data in memory a name, under which the readers find it for the length of one call.

Settings, run.json and the tables know a source only by its name. The name does not depend on the content, so that a
run sees a changed table as the same source with another hash, and refuses it.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import asdict
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from pragmaprobe.data.questions import Question, QuestionSet
from pragmaprobe.data.readers import frames
from pragmaprobe.data.readers.frames import Records
from pragmaprobe.data.stimuli import Stimulus, StimulusSet
from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.progress import say
from pragmaprobe.storage import located, write_atomically

if TYPE_CHECKING:
    import datasets
    import pandas as pd

Source: TypeAlias = "str | Path | pd.DataFrame | datasets.Dataset | datasets.DatasetDict | QuestionSet | StimulusSet"
Held = Records | QuestionSet | StimulusSet

COPY_SUFFIX = ".pragmaprobe.json"
_COPY_FORMAT = 1
_SPLITS = {"train": ("train",), "shots_from": ("train",), "dev": ("dev", "validation", "val"), "test": ("test",)}
_HELD = ContextVar[dict[Path, Held] | None]("held", default=None)


@contextmanager
def holding() -> Iterator[None]:
    """Keep what `source_name` names until the block ends."""
    token = _HELD.set(dict(_HELD.get() or {}))
    try:
        yield
    finally:
        _HELD.reset(token)


def held(name: str | Path) -> Held | None:
    """The rows or the loaded set that a name stands for, if they are in memory."""
    return (_HELD.get() or {}).get(Path(name))


def path_of(name: str | Path) -> Path:
    """Where the readers look for a source."""
    return Path(name) if held(name) is not None else Path(located(str(name))).expanduser()


def is_table(path: Path) -> bool:
    """Whether this is a file, a saved dataset, or the name of data in memory."""
    return held(path) is not None or path.is_file() or (path / "dataset_info.json").is_file()


def note_namesake(name: str) -> None:
    """A set's name comes before a file or folder of that name, which the user may have meant."""
    if is_table(Path(name)):
        say(f"{name} is read as the set of that name. For your own {name} in this folder, write './{name}'.")


def source_names(option: str, value: Any) -> Any:
    """Turn a data option's value into names. A list gives a list, and a dict's keys are labels for its tables."""
    if isinstance(value, Mapping) and not frames.is_from_datasets(value, "DatasetDict"):
        names = [source_name(option, each, label=str(label)) for label, each in value.items()]
        return names[0] if len(names) == 1 else names
    if isinstance(value, list | tuple):
        return [source_name(option, each) for each in value]
    return source_name(option, value)


def source_name(option: str, source: Source, label: str | None = None) -> str:
    """Name one source, inside `holding`. Of a dataset with several splits, the option says which is meant."""
    if isinstance(source, str | Path | int):
        if label is not None:
            raise PragmaprobeError(f"{option}: only a table in memory takes a label; give {source} in a list.")
        return _name_on_disk(option, str(source))
    if isinstance(source, QuestionSet | StimulusSet):
        return _hold(f"{source.name} (loaded as {label})" if label else f"{source.name} (loaded)", source)
    name = f"{label or option} (table)"
    if frames.is_from_datasets(source, "DatasetDict"):
        splits: Any = source
        source = splits[_split(option, list(splits), name, "pass one of them, as in data[{!r}]")]
    return _hold(name, frames.records_of(source, name))


def save_copy(name: str, path: Path) -> None:
    """Write data in memory to a file that ends in `COPY_SUFFIX`. It reads back with the same name and content."""
    content = held(name)
    body = {"records": content} if isinstance(content, list) else asdict(content)  # type: ignore[arg-type]
    # A cell that cannot be read is in a column that is not used.
    text = json.dumps({"format_version": _COPY_FORMAT, "source": name, **body}, default=lambda unreadable: None)
    write_atomically(path, text.encode())


def _name_on_disk(option: str, name: str) -> str:
    path = path_of(name)
    try:
        if name.endswith(COPY_SUFFIX) and path.is_file():
            return _hold(*_read_copy(path))
        if (listing := path / "dataset_dict.json").is_file():
            splits = json.loads(listing.read_bytes())["splits"]
            return str(Path(name, _split(option, splits, name, "name the folder of one, such as {!r}")))
    except PragmaprobeError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        raise PragmaprobeError(f"{name} is damaged ({first_line(error)}); save it again.") from error
    return name


def _read_copy(path: Path) -> tuple[str, Held]:
    body = json.loads(path.read_bytes())
    if body["format_version"] != _COPY_FORMAT:
        raise PragmaprobeError(f"{path} was written by a newer pragmaprobe; upgrade it.")
    if "records" in body:
        return body["source"], body["records"]
    if "questions" in body:
        questions = tuple(Question(**_with_tuples(each)) for each in body["questions"])
        return body["source"], QuestionSet(body["name"], questions, body["credit"])
    stimuli = tuple(Stimulus(**_with_tuples(each)) for each in body["stimuli"])
    factors, ratings = tuple(body["factors"]), tuple(body.get("ratings", ()))
    return body["source"], StimulusSet(body["name"], factors, stimuli, body["credit"], ratings)


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(each) for name, each in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value


def _split(option: str, splits: Collection[str], place: str, mend: str) -> str:
    """Stimuli and answers ask for no split, and take the only one."""
    wanted = _SPLITS.get(option, splits if len(splits) == 1 else ())
    if found := [split for split in wanted if split in splits]:
        return found[0]
    lack = f"no split {option.replace('shots_from', 'train')!r}" if option in _SPLITS else "not just one split"
    has = ", ".join(map(str, splits)) or "none"
    raise PragmaprobeError(f"{place} has {lack}: it has {has}; {mend.format(str(next(iter(splits), 'train')))}.")


def _hold(name: str, content: Held) -> str:
    """Other content under the same name is numbered."""
    if (sources := _HELD.get()) is None:
        raise RuntimeError("Data in memory can be named only inside `holding`.")
    names = (name if number == 1 else f"{name[:-1]} {number})" for number in count(1))
    return next(each for each in names if sources.setdefault(Path(each), content) == content)
