"""The options of `judge-audit`."""

from typing import ClassVar

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import JudgeSettings
from pragmaprobe.runs.commands import run_alone


class JudgeAuditSettings(JudgeSettings):
    """Test whether a judge can tell a paraphrase of the gold from a distractor, and what else moves its scores."""

    defaults: ClassVar = {"limit": 60}
    resumes: ClassVar = {"template_option": "content"}


if __name__ == "__main__":
    run_alone(command("judge-audit"))
