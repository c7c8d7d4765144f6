"""The options of `lnrs`."""

from pathlib import Path

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import AnswerSettings, ScoreSettings
from pragmaprobe.options import Repeatable, option
from pragmaprobe.runs.commands import run_alone


class LnrsSettings(AnswerSettings, ScoreSettings):
    """Let models answer freely, and have an audited judge score each answer against the gold."""

    answers: Repeatable[Path] = option(
        [], "A file or a run folder of answers made elsewhere.", resume="extend", names="data"
    )

    def stated(self) -> set[str]:
        """A command that names no model may mean those of its files, or of the run."""
        return super().stated() if "model" in self.model_fields_set else self.model_fields_set


if __name__ == "__main__":
    run_alone(command("lnrs"))
