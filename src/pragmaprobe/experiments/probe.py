"""The options of `probe`."""

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import StimulusSettings
from pragmaprobe.options import option
from pragmaprobe.runs.commands import run_alone


class ProbeSettings(StimulusSettings):
    """Read each factor from each layer with probes, beside a bag of words and an untrained model."""

    direct: str | None = option(
        None, "One direct act, for cue dominance. Default: interrogative=request.", metavar="LEVEL=LEVEL"
    )


if __name__ == "__main__":
    run_alone(command("probe"))
