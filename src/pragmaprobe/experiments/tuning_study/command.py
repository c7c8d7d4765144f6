"""The `tuning-study` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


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
    judge: flags.Judges = None,
    judge_base_url: flags.JudgeBaseUrl = None,
    free_answers: flags.FreeAnswers = None,
    stimuli: flags.Stimuli = None,
    factor: flags.Factors = None,
    per_cell: flags.PerCell = None,
    out: flags.Out = None,
    config: flags.Config = None,
    dry_run: flags.DryRun = None,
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
    max_new_tokens: flags.MaxNewTokens = None,
    rubric: flags.Rubric = None,
    tau: flags.Tau = None,
    length_tokenizer: flags.LengthTokenizer = None,
    hide_texts: flags.HideTexts = None,
    judge_mode: flags.JudgeMode = None,
    judge_max_tokens: flags.JudgeMaxTokens = None,
    judge_api_key_env: flags.KeyVariable = None,
    judge_request_option: flags.RequestOptions = None,
    concurrency: flags.Concurrency = None,
    max_retries: flags.MaxRetries = None,
    seed: Annotated[list[int] | None, Option(help="The training seed. Repeatable. Default: 0, 1 and 2.")] = None,
) -> None:
    """Set SFT against DPO: what each teaches, what it costs, and what it changes inside the model."""
    run_study("tuning_study", locals())
