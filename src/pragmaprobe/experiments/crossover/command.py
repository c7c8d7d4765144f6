"""The `crossover` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.STIMULI, flags.RUN, flags.PROMPTS, flags.LOADING)
def command(
    model: flags.Models = None,
    prompt_format: Annotated[
        list[str] | None, Option(help="chat, raw or bare. Repeatable. Default: all three.")
    ] = None,
    seed: flags.AnalysisSeeds = None,
    final_norm: flags.FinalNorm = None,
    **shared: object,
) -> None:
    """Find the layer at which intent overtakes form, with controls. The first model is the base."""
    run_study("crossover", locals())
