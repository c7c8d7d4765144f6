"""The `layer-depth` command."""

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
    layers: Annotated[
        list[str] | None,
        Option(
            metavar="FIRST-LAST", help="Blocks to tune, from 1, or all. Repeatable. Default: three ranges by depth."
        ),
    ] = None,
    window: Annotated[
        list[int] | None, Option(metavar="WIDTH", help="Add ranges of this many blocks, end to end. Repeatable.")
    ] = None,
    objective: flags.Objectives = None,
    lora: flags.Lora = None,
    keep_weights: flags.KeepWeights = None,
    free_answers: flags.FreeAnswers = None,
    seed: flags.Seeds = None,
    max_new_tokens: flags.MaxNewTokens = None,
    **shared: object,
) -> None:
    """Tune each range of layers, and show what it did to the model's answers and hidden states."""
    run_study("layer_depth", locals())
