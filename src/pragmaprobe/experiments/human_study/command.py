"""The `human-study` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study

Unused = Annotated[str | None, Option(help="Taken as by every study. This one runs no model.")]


@also(flags.RUN)
def command(
    answers: Annotated[Path | None, Option(help="To export: an lnrs or layer-depth run, or a file of answers.")] = None,
    model: Annotated[list[str] | None, Option(help="Rank only this model's answers. Repeatable. Default: all.")] = None,
    raters: Annotated[int | None, Option(help="The number of sheets. Default: 12.")] = None,
    raters_per_question: Annotated[int | None, Option(help="Default: 3.")] = None,
    rankings: Annotated[list[Path] | None, Option(help="To import: a filled sheet, or a folder. Repeatable.")] = None,
    skip_incomplete: Annotated[
        bool | None,
        Option("--skip-incomplete", help="Leave out and list the questions with a missing or repeated rank."),
    ] = None,
    on_conflict: Annotated[
        str | None,
        Option(help="Where a file differs from ranks imported earlier: keep those, or replace them. Default: stop."),
    ] = None,
    scores: Annotated[
        list[Path] | None, Option(help="An lnrs, evaluate or layer-depth run to correlate with. Repeatable.")
    ] = None,
    seed: Annotated[list[int] | None, Option(help="The seed of the sample and the shuffles. Default: 0.")] = None,
    limit: Annotated[int | None, Option(help="At most this many questions from each set. Default: 64.")] = None,
    device: Unused = None,
    dtype: Unused = None,
    **shared: object,
) -> None:
    """Export blinded ranking sheets, or import the filled ones and compare people's ranks with the scores."""
    run_study("human_study", locals())
