"""The `probe` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.STIMULI, flags.RUN, flags.PROMPTS, flags.LOADING)
def command(
    model: flags.Models = None,
    prompt_format: flags.OneFormat = None,
    direct: Annotated[
        str | None,
        Option(metavar="LEVEL=LEVEL", help="One direct act, for cue dominance. Default: interrogative=request."),
    ] = None,
    seed: flags.AnalysisSeeds = None,
    final_norm: flags.FinalNorm = None,
    **shared: object,
) -> None:
    """Read each factor from each layer with probes, beside a bag of words and an untrained model."""
    run_study("probe", locals())
