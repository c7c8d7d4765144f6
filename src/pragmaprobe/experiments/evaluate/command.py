"""The `evaluate` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    model: flags.Respondents = None,
    test: flags.Tests = None,
    method: Annotated[
        list[str] | None,
        Option(help="symbol, sum, per_token, pmi (the defaults), or generate (an endpoint's). Repeatable."),
    ] = None,
    orders: Annotated[int | None, Option(help="At most this many orders of the options. Default: 5.")] = None,
    shots: Annotated[int | None, Option(help="Solved examples before each question. Default: 0.")] = None,
    shots_from: Annotated[
        str | None, Option(help="The examples' set or file. Default: the test's own train split.")
    ] = None,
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
    concurrency: flags.Concurrency = None,
    max_retries: flags.MaxRetries = None,
) -> None:
    """Score models on multiple-choice questions by several rules, beside chance and the human level."""
    run_study("evaluate", locals())
