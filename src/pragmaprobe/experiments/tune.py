"""The options of `tune`."""

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import TrainingSettings
from pragmaprobe.runs.commands import run_alone


class TuneSettings(TrainingSettings):
    """Tune one model with DPO or SFT, and save a checkpoint that transformers or peft loads."""


if __name__ == "__main__":
    run_alone(command("tune"))
