"""The `probe` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    model: flags.Models = None,
    stimuli: flags.Stimuli = None,
    factor: flags.Factors = None,
    prompt_format: flags.OneFormat = None,
    direct: Annotated[
        str | None,
        Option(metavar="LEVEL=LEVEL", help="One direct act, for cue dominance. Default: interrogative=request."),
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
    """Read each factor from each layer with probes, beside a bag of words and an untrained model."""
    run_study("probe", locals())
