"""The `prompting` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import run_study


def command(
    model: flags.Respondents = None,
    test: Annotated[
        list[str] | None, Option(help="A set or a file, as for evaluate. Repeatable. Default: scenarios.")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(help="A method, like cot or grice, or a prompt file. Repeatable. Default: all fifteen."),
    ] = None,
    orders: Annotated[int | None, Option(help="Orders of the options. Default: PRAGMEGA's five, and else one.")] = None,
    states: Annotated[
        bool | None, Option("--states/--no-states", help="Read a local model's hidden states. Default: do.")
    ] = None,
    stimuli: flags.Stimuli = None,
    factor: flags.Factors = None,
    per_cell: flags.PerCell = None,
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
    max_new_tokens: Annotated[int | None, Option(help="The longest reply. Default: 1500.")] = None,
    temperature: Annotated[float | None, Option(help="Default: 0.8.")] = None,
    repetition_penalty: Annotated[float | None, Option(help="For local models. Default: 1.2.")] = None,
    base_url: flags.BaseUrl = None,
    api_key_env: flags.KeyVariable = None,
    request_option: flags.RequestOptions = None,
    concurrency: flags.Concurrency = None,
    max_retries: flags.MaxRetries = None,
) -> None:
    """Test whether a pragmatic theory in the prompt helps, against baselines and against irrelevant theories."""
    run_study("prompting", locals())
