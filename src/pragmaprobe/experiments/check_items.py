"""The options of `check-items`."""

from typing import ClassVar

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import AskOptions, WordSettings
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone


class CheckItemsSettings(AskOptions, WordSettings):
    """Check a file of stimuli before a study, and say what to mend. It needs no model."""

    # Nothing is stored that a mended file would clash with.
    defaults: ClassVar = {}
    resumes: ClassVar = dict.fromkeys([*WordSettings.model_fields, "ask"], "ignore")

    model: Repeatable[Name] = option(
        [], "Also check this model's tokens, and whether it shows the effect.", names="models", metavar="NAME"
    )


if __name__ == "__main__":
    run_alone(command("check-items"))
