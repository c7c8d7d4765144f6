"""The `tune` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    model: flags.Models = None,
    train: flags.Trains = None,
    objective: flags.Objectives = None,
    layers: Annotated[
        list[str] | None, Option(metavar="FIRST-LAST", help="Blocks to tune, from 1. Default: all weights.")
    ] = None,
    lora: flags.Lora = None,
    out: flags.Out = None,
    config: flags.Config = None,
    dry_run: flags.DryRun = None,
    seed: flags.Seeds = None,
    limit: flags.Limit = None,
    train_limit: flags.TrainLimit = None,
    sample_seed: flags.SampleSeed = None,
    data_dir: flags.DataDir = None,
    device: flags.Device = None,
    dtype: flags.Dtype = None,
    prompt_format: flags.PromptFormats = None,
    system: flags.System = None,
    template_option: flags.TemplateOptions = None,
    chat_template: flags.ChatTemplate = None,
    quantize: flags.Quantize = None,
    device_map: flags.DeviceMap = None,
    trust_remote_code: flags.TrustRemoteCode = None,
    recipe: flags.Recipe = None,
    learning_rate: flags.LearningRate = None,
    batch_size: flags.BatchSize = None,
    epochs: flags.Epochs = None,
    beta: flags.Beta = None,
    label_smoothing: flags.LabelSmoothing = None,
    lora_alpha: flags.LoraAlpha = None,
    warmup: flags.Warmup = None,
    warmup_steps: flags.WarmupSteps = None,
    schedule: flags.Schedule = None,
    optimizer: flags.Optimizer = None,
    max_grad_norm: flags.MaxGradNorm = None,
    max_length: flags.MaxLength = None,
    max_prompt_length: flags.MaxPromptLength = None,
    micro_batch_size: flags.MicroBatchSize = None,
    activation_checkpointing: flags.ActivationCheckpointing = None,
    checkpoint_steps: flags.CheckpointSteps = None,
    report_to: flags.ReportTo = None,
) -> None:
    """Tune one model with DPO or SFT, and save a checkpoint that transformers or peft loads."""
    run_study("tune", locals())
