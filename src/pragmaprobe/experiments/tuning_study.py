"""The options of `tuning-study`."""

from typing import ClassVar, Literal

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import SearchSettings, SweepSettings
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone


class TuningStudySettings(SweepSettings, SearchSettings):
    """Set SFT against DPO: what each teaches, what it costs, and what it changes inside the model."""

    defaults: ClassVar = {"objective": ["sft", "dpo"], "seed": [0, 1, 2]}

    dev: Name | None = option(
        None,
        "The search's questions. Default: the set's dev split, or a tenth of its groups.",
        resume="content",
        names="data",
    )
    checks: int = option(4, "How often an arm is measured during training, the last time at its end.", ge=1)
    retention: Repeatable[Literal["all", "mmlu", "arc_easy", "arc_challenge", "agieval", "gsm8k", "openbookqa"]] = (
        option([], "Tests of general ability. Default: none.", resume="extend")
    )
    retention_limit: int | None = option(None, "Items of each task. Default: as --limit.", resume="content", ge=1)
    retention_shots: int | None = option(None, "The most shots. Default: the paper's.", resume="content", ge=0)
    retention_seeds: int | None = option(None, "Test only this many of the seeds. Default: all.", resume="extend", ge=1)


if __name__ == "__main__":
    run_alone(command("tuning-study"))
