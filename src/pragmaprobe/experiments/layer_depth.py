"""The options of `layer-depth`."""

from typing import ClassVar

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import SweepSettings
from pragmaprobe.options import Repeatable, option
from pragmaprobe.runs.commands import run_alone


class LayerDepthSettings(SweepSettings):
    """Tune each range of layers, and show what it did to the model's answers and hidden states."""

    defaults: ClassVar = {"layers": []}

    window: Repeatable[int] = option(
        [], "Add ranges of this many blocks, end to end.", resume="extend", metavar="WIDTH"
    )


if __name__ == "__main__":
    run_alone(command("layer-depth"))
