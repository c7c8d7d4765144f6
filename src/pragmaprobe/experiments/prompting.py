"""The options of `prompting`."""

from typing import ClassVar

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import AnswerSettings, OrderOptions, StimulusOptions
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone


class PromptingSettings(OrderOptions, StimulusOptions, AnswerSettings):
    """Test whether a pragmatic theory in the prompt helps, against baselines and against irrelevant theories."""

    # Sampling follows the paper.
    defaults: ClassVar = {"max_new_tokens": 1500, "temperature": 0.8, "repetition_penalty": 1.2}
    resumes: ClassVar = {"per_cell": "content"}

    method: Repeatable[Name] = option(
        [], "A method, like cot or grice, or a prompt file. Default: all fifteen.", resume="extend", names="file"
    )
    states: bool = option(True, "Read a local model's hidden states.", resume="extend", opposite="--no-states")


if __name__ == "__main__":
    run_alone(command("prompting"))
