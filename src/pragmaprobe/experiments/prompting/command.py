"""The `prompting` command."""

from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.STIMULI, flags.RUN, flags.PROMPTS, flags.LOADING, flags.ANSWERING, flags.CONNECTION)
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
    seed: flags.AnswerSeeds = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest reply. Default: 1500.")] = None,
    temperature: Annotated[float | None, Option(help="Default: 0.8.")] = None,
    repetition_penalty: Annotated[float | None, Option(help="For local models and vLLM. Default: 1.2.")] = None,
    **shared: object,
) -> None:
    """Test whether a pragmatic theory in the prompt helps, against baselines and against irrelevant theories."""
    run_study("prompting", locals())
