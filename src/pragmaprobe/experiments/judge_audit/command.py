"""The `judge-audit` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    judge: flags.Judges = None,
    judge_base_url: flags.JudgeBaseUrl = None,
    rubric: flags.Rubric = None,
    out: flags.Out = None,
    config: flags.Config = None,
    dry_run: flags.DryRun = None,
    seed: Annotated[list[int] | None, Option(help="The seed that draws the questions. Repeatable. Default: 0.")] = None,
    limit: Annotated[int | None, Option(help="The number of questions, up to 120. Default: 60.")] = None,
    device: flags.Device = None,
    dtype: flags.Dtype = None,
    quantize: flags.Quantize = None,
    device_map: flags.DeviceMap = None,
    trust_remote_code: flags.TrustRemoteCode = None,
    judge_mode: flags.JudgeMode = None,
    judge_max_tokens: flags.JudgeMaxTokens = None,
    judge_api_key_env: flags.KeyVariable = None,
    judge_request_option: flags.RequestOptions = None,
    concurrency: flags.Concurrency = None,
    max_retries: flags.MaxRetries = None,
) -> None:
    """Test whether a judge can tell a paraphrase of the gold from a distractor, and what else moves its scores."""
    run_study("judge_audit", locals())
