"""The options of `intervene`."""

from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import model_validator

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import StimulusOptions, TestOptions, VerdictOptions
from pragmaprobe.interventions.effects.options import EditOptions
from pragmaprobe.options import Name, Repeatable, Settings, option
from pragmaprobe.runs.commands import run_alone

DEFAULT_LIMIT = 96
"""Keeps the run with no options short. Data that is named is used whole."""


class InterveneSettings(EditOptions, TestOptions, StimulusOptions, VerdictOptions, Settings):
    """Steer, erase, patch and graft, to test whether a model uses the intent that a probe reads."""

    resumes: ClassVar = {"factor": "match"}

    train: Name | None = option(
        None,
        "The pairs to fit on. Default: the test's train split, or half of its file.",
        resume="content",
        names="data",
    )
    method: Repeatable[Literal["steer", "erase", "patch", "lens", "heads", "graft"]] = option(
        [], "Default: all that can run.", resume="extend"
    )
    direction: Repeatable[Literal["pairs", "stimuli"]] = option(
        ["pairs"], "Where intent is fitted.", resume="extend", min_length=1
    )
    tuned: Repeatable[Name] = option(
        [], "A checkpoint tuned from --model, to graft.", resume="extend", names="tuned", metavar="NAME"
    )
    depth_run: Path | None = option(None, "A layer-depth run folder, to show beside the grafts.", resume="ignore")

    @model_validator(mode="before")
    @classmethod
    def _sample_the_default_data(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given if given.keys() & {"test", "train", "stimuli"} else {"limit": DEFAULT_LIMIT} | given


if __name__ == "__main__":
    run_alone(command("intervene"))
