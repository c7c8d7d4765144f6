"""The `tune` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.RUN, flags.PROMPTS, flags.LOADING, flags.RECIPE)
def command(
    model: flags.Models = None,
    train: flags.Trains = None,
    objective: flags.Objectives = None,
    layers: Annotated[
        list[str] | None, Option(metavar="FIRST-LAST", help="Blocks to tune, from 1. Default: all weights.")
    ] = None,
    lora: flags.Lora = None,
    seed: flags.Seeds = None,
    **shared: object,
) -> None:
    """Tune one model with DPO or SFT, and save a checkpoint that transformers or peft loads."""
    run_study("tune", locals())
