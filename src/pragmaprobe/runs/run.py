"""What every step of a study is given."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import torch

from pragmaprobe.data.tidy import Tables
from pragmaprobe.models.devices import pick_dtype, planned_device
from pragmaprobe.models.loading import ModelSource
from pragmaprobe.models.tuned_layers import needs_float32
from pragmaprobe.options import RunOptions, Settings
from pragmaprobe.runs.folder import RunFolder
from pragmaprobe.runs.models import LocalModel, known_options, meta_model_of, prompters_for
from pragmaprobe.runs.parts import finished_tables
from pragmaprobe.storage import digest

S = TypeVar("S", bound=RunOptions)
T = TypeVar("T")
_LOADING = {"device", "dtype", "quantize", "device_map", "trust_remote_code"}


def is_own(settings: type[RunOptions]) -> bool:
    """Whether a user wrote the study that has these settings."""
    return not settings.__module__.startswith("pragmaprobe.experiments.")


@dataclass
class Run(Generic[S, T]):
    """A study's settings, its inputs once they are loaded, and its folder."""

    settings: S
    folder: RunFolder
    """During `load` and in a dry run, it is only to be read."""
    sources: Mapping[str, ModelSource]
    inputs: T = field(init=False)
    hidden: Collection[str] = field(init=False, default=())
    """The digests of the keys that `tables` leaves out."""

    @property
    def record(self) -> dict[str, Any]:
        """run.json."""
        return self.folder.record

    @cached_property
    def models(self) -> list[LocalModel]:
        """Those of --model, checked without their weights."""
        return [self.local_model(name) for name in getattr(self.settings, "model", ())]

    def tables(self) -> Tables:
        """All that the run's jobs have saved, also under earlier commands, with each output's key as columns."""
        return finished_tables(self.folder, lambda key: digest(key) not in self.hidden)

    def source(self, name: str) -> ModelSource:
        return self.sources.get(name, name)

    @cached_property
    def loading(self) -> dict[str, Any]:
        """The arguments of `load_model`.

        Beside a model that needs float32, the others get it too, or rounding would pass for an effect of tuning.
        """
        loading = self.settings.model_dump(include=_LOADING)
        # A user's own study gets plain weights where it would expect them, as its code may write to them.
        loading["compact"] = not is_own(type(self.settings))
        if loading["dtype"] == "auto" and any(map(needs_float32, self.checkpoints)):
            loading["compact"] |= pick_dtype("auto", planned_device(loading["device"])) != torch.float32
            loading["dtype"] = "float32"
        return loading

    @property
    def memory(self) -> float | None:
        """--memory, in GB."""
        return getattr(self.settings, "memory", None)

    @property
    def checkpoints(self) -> list[str]:
        """The sources of the models under study, apart from those that came loaded."""
        names = [*getattr(self.settings, "model", ()), *getattr(self.settings, "tuned", ())]
        return [str(source) for source in map(self.source, names) if isinstance(source, str | Path)]

    def local_model(self, name: str, for_judges: Collection[str] = ()) -> LocalModel:
        """`for_judges` are the template options that a judge takes, and that this model therefore need not know."""
        settings = cast(Settings, self.settings)
        loading = self.loading | {"chat_template": settings.chat_template}
        meta_model = meta_model_of(self.source(name), loading)
        known = (
            known_options(meta_model, settings.template_option)
            if "chat" in (settings.prompt_format or ["chat"])
            else {}
        )
        options = {
            key: value for key, value in settings.template_option.items() if key in known or key not in for_judges
        }
        prompters = prompters_for(meta_model, settings.prompt_format, settings.system, options)
        return LocalModel(name, self.source(name), meta_model, loading, prompters, memory=self.memory)
