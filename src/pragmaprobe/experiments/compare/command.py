"""The `compare` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    model: flags.Models = None,
    stimuli: flags.Stimuli = None,
    factor: flags.Factors = None,
    prompt_format: flags.OneFormat = None,
    condition: Annotated[
        list[str] | None,
        Option(metavar="NAME=PATTERN", help="Models that differ only in seed, like 'dpo=runs/dpo-*'. Repeatable."),
    ] = None,
    out: flags.Out = None,
    config: flags.Config = None,
    dry_run: flags.DryRun = None,
    seed: flags.AnalysisSeeds = None,
    limit: flags.Limit = None,
    per_cell: flags.PerCell = None,
    sample_seed: flags.SampleSeed = None,
    data_dir: flags.DataDir = None,
    device: flags.Device = None,
    dtype: flags.Dtype = None,
    final_norm: flags.FinalNorm = None,
    system: flags.System = None,
    template_option: flags.TemplateOptions = None,
    chat_template: flags.ChatTemplate = None,
    quantize: flags.Quantize = None,
    device_map: flags.DeviceMap = None,
    trust_remote_code: flags.TrustRemoteCode = None,
) -> None:
    """Compare checkpoints or adapters with a base, layer by layer. The first model is the base."""
    run_study("compare", locals())
