"""The `compare` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.STIMULI, flags.RUN, flags.PROMPTS, flags.LOADING)
def command(
    model: flags.Models = None,
    prompt_format: flags.OneFormat = None,
    condition: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATTERN", help="Models that differ only in seed, like 'dpo=runs/dpo-*'. Repeatable."),
    ] = None,
    seed: flags.AnalysisSeeds = None,
    final_norm: flags.FinalNorm = None,
    **shared: object,
) -> None:
    """Compare checkpoints or adapters with a base, layer by layer. The first model is the base."""
    run_study("compare", locals())
