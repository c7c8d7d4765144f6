"""The `crossover` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    model: flags.Models = None,
    stimuli: flags.Stimuli = None,
    factor: flags.Factors = None,
    prompt_format: Annotated[
        list[str] | None, Option(help="chat, raw or bare. Repeatable. Default: all three.")
    ] = None,
    hide_texts: flags.HideTexts = None,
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
    """Find the layer at which intent overtakes form, with controls. The first model is the base."""
    run_study("crossover", locals())
