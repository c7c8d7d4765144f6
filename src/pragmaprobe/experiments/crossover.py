"""The options of `crossover`."""

from typing import ClassVar

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import SMALL_PAIR, StimulusSettings
from pragmaprobe.runs.commands import run_alone


class CrossoverSettings(StimulusSettings):
    """Find the layer at which intent overtakes form, with controls. The first model is the base."""

    defaults: ClassVar = {"model": SMALL_PAIR}


if __name__ == "__main__":
    run_alone(command("crossover"))
