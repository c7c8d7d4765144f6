"""The options of `trace`."""

from typing import Any, ClassVar, Literal, get_args

from pydantic import model_validator

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import AskOptions, ContextOptions, OneSeedSettings, VerdictOptions
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone

Method = Literal["whole", "mean", "probe", "das", "shuffled"]
DEFAULT_LIMIT = 256
"""Keeps the run with no options short. A set that is named is used whole."""


class TraceSettings(AskOptions, ContextOptions, VerdictOptions, OneSeedSettings):
    """Trace at which layers and words a model works out what is meant, by activation patching in crossed items.

    The first model is the base, and each later one is crossed with it.
    """

    # A patch moves an answer by hundredths of a nat, which bfloat16's rounding would drown.
    defaults: ClassVar = {"model": ["HuggingFaceTB/SmolLM2-360M-Instruct"], "dtype": "float32"}
    resumes: ClassVar = {"seed": "match"}

    stimuli: Name = option(
        "indirect_answers",
        "indirect_answers, ironic_remarks, indirect_requests, or a file.",
        resume="content",
        names="data",
    )
    factor: Repeatable[Name] = option(
        [],
        "Each column in which an item's rows differ. Default: a bundled set's own.",
        resume="content",
        metavar="COLUMN",
    )
    swap: Name | None = option(
        None, "The factor in which a row and its source differ. Default: the first.", resume="content", metavar="FACTOR"
    )
    meaning: Name = option(
        "answer", "The column whose two levels a direction separates.", resume="content", metavar="COLUMN"
    )
    region: Repeatable[Name] = option(
        [],
        "Whose last token is patched: a column of words, marked, context, text or last. Default: those four.",
        metavar="COLUMN",
    )
    layers: Repeatable[Name] = option([], "A layer (12), a range (9-12) or all. Default: eight, evenly spaced.")
    method: Repeatable[Method] = option(
        [], "What is patched. Default: all, with das at one site only; named here, it is trained at every site."
    )
    rank: int = option(1, "The dimensions of DAS's subspace.", ge=1)
    das_steps: int = option(100, "Steps of DAS's training, each on four pairs.", ge=1)
    folds: int = option(2, "Each fold of the items is patched in a subspace that was fitted on the others.", ge=2)
    other_ask: str | None = option(
        None, "A control: as --ask, for a question that the column `other_answer` answers.", resume="content"
    )
    other_stimuli: Name | None = option(
        None,
        "A control: another phenomenon to fit the direction on, or none. Default: a bundled set.",
        resume="content",
        names="data",
    )
    prompt_format: Repeatable[Literal["chat", "raw"]] = option(
        ["raw"], "In chat, the row and the ask are the user's turn.", min_length=1, max_length=1
    )
    bos: bool = option(False, "Put the start token before each row.")
    limit: int | None = option(None, "At most this many rows, in whole items.", ge=1)

    @property
    def methods(self) -> list[str]:
        return [method for method in get_args(Method) if method in self.method or not self.method]

    @property
    def map_methods(self) -> list[str]:
        """Those that run at every site."""
        return [method for method in self.methods if method != "das" or self.method]

    @model_validator(mode="before")
    @classmethod
    def _sample_the_default_data(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given if "stimuli" in given else {"limit": DEFAULT_LIMIT} | given


if __name__ == "__main__":
    run_alone(command("trace"))
