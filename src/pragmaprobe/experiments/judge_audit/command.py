"""The `judge-audit` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.JUDGING, flags.RUN, flags.LOADING, flags.CONNECTION)
def command(
    seed: Annotated[list[int] | None, Option(help="The seed that draws the questions. Repeatable. Default: 0.")] = None,
    limit: Annotated[int | None, Option(help="The number of questions, up to 120. Default: 60.")] = None,
    template_option: flags.TemplateOptions = None,
    **shared: object,
) -> None:
    """Test whether a judge can tell a paraphrase of the gold from a distractor, and what else moves its scores."""
    run_study("judge_audit", locals())
