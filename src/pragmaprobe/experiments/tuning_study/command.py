"""The `tuning-study` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(
    flags.STIMULI, flags.JUDGING, flags.SCORES, flags.RUN, flags.PROMPTS, flags.LOADING, flags.RECIPE, flags.CONNECTION
)
def command(
    model: flags.Models = None,
    train: flags.Trains = None,
    test: flags.Tests = None,
    objective: Annotated[list[str] | None, Option(help="Repeatable. Default: sft and dpo.")] = None,
    layers: Annotated[
        list[str] | None, Option(metavar="FIRST-LAST", help="Blocks to tune, from 1. Default: all weights.")
    ] = None,
    lora: flags.Lora = None,
    search_rate: Annotated[
        list[float] | None, Option(help="A rate to try on dev data. Repeatable. Default: 1e-5, 3e-5, 1e-4 and 3e-4.")
    ] = None,
    search_limit: Annotated[int | None, Option(help="Training questions in the search. Default: all.")] = None,
    dev: Annotated[str | None, Option(help="Default: the set's dev split, or a tenth of its groups.")] = None,
    checks: Annotated[int | None, Option(help="Readings of the stimuli during training. Default: 4.")] = None,
    retention: Annotated[
        list[str] | None,
        Option(help="mmlu, arc_easy, arc_challenge, agieval, gsm8k, openbookqa, or all. Repeatable. Default: none."),
    ] = None,
    retention_limit: Annotated[int | None, Option(help="Items of each task. Default: as --limit.")] = None,
    retention_shots: Annotated[int | None, Option(help="The most shots. Default: the paper's.")] = None,
    retention_seeds: Annotated[int | None, Option(help="Test only this many of the seeds. Default: all.")] = None,
    keep_weights: flags.KeepWeights = None,
    free_answers: flags.FreeAnswers = None,
    max_new_tokens: flags.MaxNewTokens = None,
    seed: Annotated[list[int] | None, Option(help="The training seed. Repeatable. Default: 0, 1 and 2.")] = None,
    **shared: object,
) -> None:
    """Set SFT against DPO: what each teaches, what it costs, and what it changes inside the model."""
    run_study("tuning_study", locals())
