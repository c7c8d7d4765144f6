"""Gather a command's settings from its flags or keywords, its settings file, and the run that it resumes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from pragmaprobe.data.checkpoint_names import run_name, split_step, step_name
from pragmaprobe.data.readers.columns import column_pairs
from pragmaprobe.data.sources import COPY_SUFFIX, source_names
from pragmaprobe.data.tidy import short_names
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.trainer_folders import trainer_checkpoints
from pragmaprobe.options import Rule, RunOptions, as_list
from pragmaprobe.runs.facts import Added
from pragmaprobe.runs.folder import earlier_record
from pragmaprobe.runs.settings_file import Filed
from pragmaprobe.runs.spellings import as_first_spelled
from pragmaprobe.storage import relocate

S = TypeVar("S", bound=RunOptions)
Models = ModelSource | list[ModelSource] | Mapping[str, ModelSource | list[ModelSource]] | None
_MAY_HOLD_A_KEY = ("request_option", "base_url", "api_key_env")
_LOADED = ("models", "tuned")
"""The options whose models can be handed over in memory, and be given labels."""


def gather(
    kind: type[S], study: str, given: Mapping[str, Any], filed: Filed | None = None
) -> tuple[S, dict[str, ModelSource]]:
    """The settings, and the source of each model whose name is only a label. What is given overrides the file."""
    filed, rules = filed or Filed(), kind.rules()
    given = {name: value for name, value in given.items() if value is not None}
    options = {"out": f"runs/{study}", **filed.options, **given}
    sources: dict[str, ModelSource] = {}
    for name in filter(rules.__contains__, options):
        options[name] = _named(name, options[name], rules[name], filed.sources, sources, kind.shares_labels)
    if "column" in options:
        options["column"] = column_pairs(options["column"])

    def checked(values: Mapping[str, Any]) -> S:
        try:
            return kind(**values)
        except ValidationError as error:
            raise _fault(error, given, filed.path) from None

    settings = checked(options)
    record = earlier_record(settings.out.expanduser())
    spelled = as_first_spelled({name: getattr(settings, name) for name in options}, rules, sources, record)
    inherited = kind.inherited(record)
    if (settings := checked(inherited | options | spelled)).dtype == "auto" and "dtype" in inherited:
        settings = settings.model_copy(update={"dtype": inherited["dtype"]})
    return settings, sources


def matched(settings: RunOptions, record: Mapping[str, Any]) -> dict[str, Any]:
    """The options that all of a run's parts share, for its folder to pin. `record` is run.json."""
    values = settings.model_dump(mode="json", include=settings.named("match", "inherit"))
    for name in values.keys() - record.get("settings", values).keys():
        before = settings.rules()[name].before
        values[name] = Added(values[name], type(settings).model_fields[name].default if before is ... else before)
    return values


def _named(
    option: str, value: Any, rule: Rule, places: Mapping[str, str], sources: dict[str, ModelSource], shares_labels: bool
) -> Any:
    """Turn an option's value into names, and note what each stands for. `places` are a settings file's sources."""
    if rule.names in _LOADED:
        if isinstance(value, Mapping):
            labelled = [(label, source) for label, own in value.items() for source in as_list(own)]
        else:
            # A settings file's own names may hold an equals sign, as in "DPO, run lr=1e-4".
            labelled = [(each, each) if str(each) in places else _labelled(each) for each in as_list(value)]
        if shares_labels:
            labelled[1:] = _as_runs(labelled[1:])
        for label, source in labelled:
            source = places.get(label, source) if source == label else source
            if source != label and sources.setdefault(label, source) != source:
                raise PragmaprobeError(f"Two of the models are named {label!r}; give each its own label, or a dict.")
        return [label for label, _ in labelled]
    if rule.names == "data":
        value = source_names(option, value)
    for name in as_list(value) if rule.names else ():
        if not isinstance(name, str) or name not in places:
            continue
        if places[name].endswith(COPY_SUFFIX):
            source_names(option, places[name])
        else:
            relocate(name, places[name])
    return value


def _as_runs(labelled: list[tuple[str, ModelSource]]) -> list[tuple[str, ModelSource]]:
    """Name a Trainer's folder, and each source that shares its label, as a run of that label.

    Checkpoints of one folder are steps of one run, and must not pass for seeds.
    """
    paths = [split_step(str(Path(each))) if isinstance(each, str | Path) else None for _, each in labelled]
    named = []
    for place, ((label, source), path) in enumerate(zip(labelled, paths, strict=True)):
        alike = [at for at, (other, _) in enumerate(labelled) if other == label]
        is_shared = any(labelled[at][1] is not source and (not path or paths[at] != path) for at in alike)
        if str(source) == label or not (is_shared or trainer_checkpoints(source)):
            named.append((label, source))
        elif path is None:
            named.append((run_name(label, str(alike.index(place) + 1)), source))
        else:
            run = run_name(label, short_names(own[0] for at in alike if (own := paths[at]))[path[0]])
            named.append((run if path[1] is None else step_name(run, path[1]), source))
    return named


def _labelled(source: Any) -> tuple[str, ModelSource]:
    if not isinstance(source, str | Path | int):
        return load_model(source).name, source
    label, equals, name = (whole := str(source)).partition("=")
    # A folder's own name may hold an equals sign, as in lr=1e-4.
    is_path = "/" in label or Path(whole.split("/")[0]).exists()
    return (label, name) if label and equals and name and not is_path else (whole, whole)


def _fault(error: ValidationError, given: Mapping[str, Any], config: Path | None) -> PragmaprobeError:
    fault = error.errors()[0]
    message = fault["msg"].removeprefix("Value error, ").rstrip(".")
    if not fault["loc"]:
        return PragmaprobeError(f"{message}.")
    name = str(fault["loc"][0])
    source = f"{config}: {name}" if config and name not in given else f"--{name.replace('_', '-')}"
    if fault["type"] == "extra_forbidden":
        return PragmaprobeError(f"{source} is not an option of this study; see --help.")
    if fault["type"] == "missing" and len(fault["loc"]) == 1:
        return PragmaprobeError(f"--{name.replace('_', '-')} is required.")
    if name.endswith(_MAY_HOLD_A_KEY):
        return PragmaprobeError(f"{source} has the wrong form: {message}.")
    return PragmaprobeError(f"{source} cannot be {fault['input']!r}: {message}.")
