"""The options of `evaluate`."""

from typing import Literal

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import AnswerSettings, OrderOptions
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone


class EvaluateSettings(OrderOptions, AnswerSettings):
    """Score models on multiple-choice questions by several rules, beside chance and the human level."""

    method: Repeatable[Literal["symbol", "sum", "per_token", "pmi", "generate"]] = option(
        [], "Default: the four scoring rules, or generate at an endpoint.", resume="extend"
    )
    shots: int = option(0, "Solved examples before each question.", ge=0)
    shots_from: Name | None = option(
        None, "The examples' set or file. Default: the test's own train split.", resume="content", names="data"
    )


if __name__ == "__main__":
    run_alone(command("evaluate"))
