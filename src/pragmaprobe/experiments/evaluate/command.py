"""The `evaluate` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.RUN, flags.PROMPTS, flags.LOADING, flags.ANSWERING, flags.CONNECTION)
def command(
    model: flags.Respondents = None,
    test: flags.Tests = None,
    method: Annotated[
        list[str] | None,
        Option(help="symbol, sum, per_token, pmi (the defaults), or generate (an endpoint's). Repeatable."),
    ] = None,
    orders: Annotated[int | None, Option(help="At most this many orders of the options. Default: all.")] = None,
    shots: Annotated[int | None, Option(help="Solved examples before each question. Default: 0.")] = None,
    shots_from: Annotated[
        str | None, Option(help="The examples' set or file. Default: the test's own train split.")
    ] = None,
    seed: flags.AnswerSeeds = None,
    **shared: object,
) -> None:
    """Score models on multiple-choice questions by several rules, beside chance and the human level."""
    run_study("evaluate", locals())
