"""Name the models that a study is given from Python."""

from collections.abc import Mapping
from pathlib import Path

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.resuming import Label
from pragmaprobe.experiments.settings import as_list
from pragmaprobe.models.loading import ModelSource, load_model

Models = ModelSource | list[ModelSource] | Mapping[str, ModelSource] | None


def by_name(models: Models) -> dict[str, ModelSource]:
    if isinstance(models, Mapping):
        return {Label(name): source for name, source in models.items()}
    named: dict[str, ModelSource] = {}
    for source in [] if models is None else as_list(models):
        name = str(source) if isinstance(source, str | Path) else Label(load_model(source).name)
        if named.setdefault(name, source) != source:
            raise PragmaprobeError(
                f"Two of the models are named {name!r}; pass them in a dict, each under its own name."
            )
    return named
