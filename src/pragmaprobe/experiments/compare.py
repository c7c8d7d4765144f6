"""The options of `compare`."""

from typing import Any, ClassVar

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import SMALL_PAIR, StimulusSettings
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone


class CompareSettings(StimulusSettings):
    """Compare checkpoints or adapters with a base, layer by layer. The first model is the base.

    A Trainer's folder stands for its checkpoints, and folders with one label, as in DPO=out/dpo-0, are its seeds.
    """

    # bfloat16 would round a checkpoint that differs little from its base back to it.
    defaults: ClassVar = {"model": SMALL_PAIR, "dtype": "float32"}
    shares_labels: ClassVar[bool] = True

    test: Repeatable[Name] = option(
        [], "Also ask every model these questions, such as scenarios or a file.", resume="extend", names="data"
    )
    condition: Repeatable[str] = option(
        [], "Models that differ only in seed, like 'dpo=runs/dpo-*'.", resume="ignore", metavar="NAME=PATTERN"
    )

    @classmethod
    def inherited(cls, record: dict[str, Any]) -> dict[str, Any]:
        base = next(iter(record.get("models", {}).values()), None)
        return super().inherited(record) | ({"dtype": base["dtype"]} if base else {})


if __name__ == "__main__":
    run_alone(command("compare"))
