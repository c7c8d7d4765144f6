"""The options of `surprisal`."""

from typing import ClassVar

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import WordSettings
from pragmaprobe.runs.commands import run_alone


class SurprisalSettings(WordSettings):
    """Measure surprisal by word and region, test the factors by item, and correlate it with people's ratings."""

    defaults: ClassVar = {"model": ["openai-community/gpt2"]}


if __name__ == "__main__":
    run_alone(command("surprisal"))
