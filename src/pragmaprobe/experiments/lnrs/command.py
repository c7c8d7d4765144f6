"""The `lnrs` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    model: flags.Respondents = None,
    test: flags.Tests = None,
    judge: flags.Judges = None,
    judge_base_url: flags.JudgeBaseUrl = None,
    answers: Annotated[
        list[Path] | None, Option(help="A file or a run folder of answers made elsewhere. Repeatable.")
    ] = None,
    rubric: flags.Rubric = None,
    tau: flags.Tau = None,
    length_tokenizer: flags.LengthTokenizer = None,
    hide_texts: flags.HideTexts = None,
    out: flags.Out = None,
    config: flags.Config = None,
    dry_run: flags.DryRun = None,
    seed: flags.AnswerSeeds = None,
    limit: flags.Limit = None,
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
    samples: flags.Samples = None,
    max_new_tokens: flags.MaxNewTokens = None,
    temperature: flags.Temperature = None,
    repetition_penalty: flags.RepetitionPenalty = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.KeyVariable = None,
    request_option: flags.RequestOptions = None,
    judge_mode: flags.JudgeMode = None,
    judge_max_tokens: flags.JudgeMaxTokens = None,
    judge_api_key_env: flags.KeyVariable = None,
    judge_request_option: flags.RequestOptions = None,
    concurrency: flags.Concurrency = None,
    max_retries: flags.MaxRetries = None,
) -> None:
    """Let models answer freely, and have an audited judge score each answer against the gold."""
    run_study("lnrs", locals())
