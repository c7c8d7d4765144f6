"""The `lnrs` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.JUDGING, flags.SCORES, flags.RUN, flags.PROMPTS, flags.LOADING, flags.ANSWERING, flags.CONNECTION)
def command(
    model: flags.Respondents = None,
    test: flags.Tests = None,
    answers: Annotated[
        list[Path] | None, Option(help="A file or a run folder of answers made elsewhere. Repeatable.")
    ] = None,
    seed: flags.AnswerSeeds = None,
    **shared: object,
) -> None:
    """Let models answer freely, and have an audited judge score each answer against the gold."""
    run_study("lnrs", locals())
