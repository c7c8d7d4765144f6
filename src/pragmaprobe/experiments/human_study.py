"""The options of `human-study`."""

from pathlib import Path
from typing import ClassVar, Literal

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import VerdictOptions
from pragmaprobe.options import Name, Repeatable, RunOptions, option
from pragmaprobe.runs.commands import run_alone


class HumanStudySettings(VerdictOptions, RunOptions):
    """Export blinded ranking sheets, or import the filled ones and compare people's ranks with the scores."""

    resumes: ClassVar = {"seed": "content", "limit": "content"}

    answers: Path | None = option(
        None,
        "To export: an lnrs or layer-depth run, or a file of answers. --limit is 64 unless given.",
        resume="content",
        names="data",
    )
    model: Repeatable[Name] = option([], "Rank only this model's answers. Default: all.", resume="content")
    raters: int = option(12, "The number of sheets.", resume="content", ge=1, le=1000)
    raters_per_question: int = option(3, "How many of them have each question.", resume="content", ge=1)
    rankings: Repeatable[Path] = option([], "To import: a filled sheet, or a folder.", resume="content", names="data")
    skip_incomplete: bool = option(
        False, "Leave out and list the questions with a missing or repeated rank.", resume="content"
    )
    on_conflict: Literal["keep", "replace"] | None = option(
        None, "What to do with ranks imported earlier, where a file differs from them. Default: stop.", resume="content"
    )
    scores: Repeatable[Path] = option([], "An lnrs, evaluate or layer-depth run to correlate with.", resume="content")


if __name__ == "__main__":
    run_alone(command("human-study"))
