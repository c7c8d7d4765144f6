"""Declare an option once. Its flag, help, keyword, TOML key and rule on resuming follow from that.

Nothing here may import torch or pandas, since `--help` is built from it.
"""

import copy
import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, TypeVar, get_args, get_origin

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo, field_validator

from pragmaprobe.errors import PragmaprobeError

T = TypeVar("T")
BOUND, LARGEST_BOUND = 0.05, 0.5
"""The smallest effect that matters, as a share of a measure's scale."""
Resume = Literal["match", "extend", "inherit", "content", "ignore"]


@dataclass(frozen=True)
class Rule:
    resume: Resume = "match"
    metavar: str | None = None
    names: str | None = None
    opposite: str | None = None
    before: Any = ...


def option(
    default: Any,
    help: str,
    *,
    resume: Resume = "match",
    metavar: str | None = None,
    names: str | None = None,
    opposite: str | None = None,
    before: Any = ...,
    **limits: Any,
) -> Any:
    """Declare a field of a study's settings. `limits` are those of pydantic's `Field`, such as `ge=1`.

    `resume` says what a later command on the same run folder may do with the option:

    - "match": it must have the same value.
    - "extend": its values are added to the run's, as seeds are.
    - "inherit": as "match", but where it is not given, the run's value holds and not the default.
    - "content": the study compares what it leads to, such as a file's rows.
    - "ignore": it changes no stored result.

    `names` marks a value that is a set of "data", another "file", or a model (by its section of run.json, such as
    "models"). `opposite` is the flag that turns a switch off. `before` is the value that the option had in runs that
    were made before it existed, if that is not its default.
    """
    if resume not in get_args(Resume):
        raise PragmaprobeError(f"resume must be one of {', '.join(get_args(Resume))}, and not {resume!r}.")
    field = Field(default, description=help, **limits)
    field.metadata.append(Rule(resume, metavar, names, opposite, before))
    return field


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


def _as_dict(pairs: Any) -> Any:
    """Read KEY=VALUE. Booleans and numbers keep their type, since to a template the text "false" is true."""
    if not isinstance(pairs, list | tuple | str):
        return pairs
    found = {}
    for pair in as_list(pairs):
        key, equals, value = str(pair).partition("=")
        if not key or not equals:
            raise ValueError("a value is not KEY=VALUE")
        try:
            found[key] = json.loads(value.lower() if value.lower() in ("true", "false") else value)
        except ValueError:
            found[key] = value
    return found


Repeatable = Annotated[list[T], BeforeValidator(as_list), AfterValidator(lambda values: list(dict.fromkeys(values)))]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path | int) else value)]
KeyValues = dict[str, Any]


class Options(BaseModel):
    """A group of options."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    defaults: ClassVar[dict[str, Any]] = {}
    """Other defaults for inherited options."""
    resumes: ClassVar[dict[str, Resume]] = {}
    """Other rules on resuming for them."""
    shares_labels: ClassVar[bool] = False
    """Whether models with one label are runs of one condition, and a Trainer's folder stands for its checkpoints."""

    @classmethod
    def __pydantic_init_subclass__(cls, **kwargs: Any) -> None:
        for name, value in cls.defaults.items():
            cls.model_fields[name] = field = copy.copy(cls.model_fields[name])
            field.default = value

    @field_validator("*", mode="before")
    @classmethod
    def _as_declared(cls, value: Any, info: ValidationInfo) -> Any:
        """A list may be given as its only value, and a dict as KEY=VALUE."""
        declared = cls.model_fields[str(info.field_name)].annotation
        if get_origin(declared) is list:
            return as_list(value)
        return _as_dict(value) if dict in (declared, get_origin(declared)) else value

    @classmethod
    def rules(cls) -> dict[str, Rule]:
        """A field that was declared without `option` must match."""
        declared = {
            name: next((each for each in field.metadata if isinstance(each, Rule)), Rule())
            for name, field in cls.model_fields.items()
        }
        return declared | {name: replace(declared[name], resume=resume) for name, resume in cls.resumes.items()}


class RunOptions(Options):
    """What every study takes."""

    out: Path = option(Path("runs"), "The run folder. The same command resumes it.", resume="ignore")
    dry_run: bool = option(False, "Check the inputs and show the work, without any weights.", resume="ignore")
    seed: Repeatable[Annotated[int, Field(ge=0, lt=2**32)]] = option(
        [0],
        "The seed of what is random in the method: training, sampling or resampling.",
        resume="extend",
        min_length=1,
    )
    limit: int | None = option(None, "At most this many items from each data set.", ge=1)
    column: Repeatable[str] = option(
        [], "Read your file's column THEIRS as OURS, as in text=Sentence.", resume="content", metavar="OURS=THEIRS"
    )
    device: Literal["auto", "cpu", "cuda", "mps"] = option("auto", "Where models run.", resume="ignore")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = option(
        "auto", "auto is bfloat16 on a GPU that has it.", resume="content"
    )
    hide_texts: bool | None = option(
        None,
        "Keep texts and images off the page and the tables, or show them. The run remembers the choice. Default: hide "
        "those of sets with no open licence.",
        resume="ignore",
        opposite="--show-texts",
    )

    @classmethod
    def inherited(cls, record: dict[str, Any]) -> dict[str, Any]:
        """The values that a resumed run keeps unless others are given. `record` is its run.json."""
        held, rules = record.get("settings", {}), cls.rules().items()
        kept = {name: held[name] for name, rule in rules if rule.resume == "inherit" and name in held}
        return kept | {
            name: rule.before for name, rule in rules if rule.before is not ... and held and name not in held
        }

    def named(self, *resume: Resume) -> set[str]:
        return {name for name, rule in self.rules().items() if rule.resume in resume}

    def stated(self) -> set[str]:
        """What settings.toml spells out: all that was given, and the defaults that a later version might change."""
        return self.model_fields_set | self.named("match", "inherit", "extend")


class LoadingOptions(RunOptions):
    trust_remote_code: bool = option(False, "Run the model repository's own code.", resume="ignore")
    quantize: Literal["8bit", "4bit"] | None = option(
        None, "Quantise the weights, through bitsandbytes. Tuning then needs --lora.", resume="content"
    )
    device_map: Literal["auto", "balanced", "sequential"] | None = option(
        None, "Spread one model over the GPUs.", resume="ignore"
    )
    memory: float | None = option(
        None, "The device's memory that the run may use. Default: all.", resume="ignore", metavar="GB", gt=0
    )
    template_option: KeyValues = option(
        {}, "A chat template variable, like enable_thinking=false. A local judge gets it too."
    )


class Settings(LoadingOptions):
    """The options of a study that runs models. Subclass it, and add your own with `option`."""

    model: Repeatable[Name] = option(
        ["HuggingFaceTB/SmolLM2-135M-Instruct"],
        "A hub name, NAME@REVISION, a checkpoint or adapter folder, or BASE+ADAPTER. LABEL=NAME renames it in tables.",
        resume="extend",
        names="models",
        metavar="NAME",
        min_length=1,
    )
    prompt_format: Repeatable[Literal["chat", "raw"]] = option(
        [], "Default: chat, or raw if the model has no template.", resume="extend"
    )
    system: str | None = option(None, "A system message in place of the template's default.")
    chat_template: Name | None = option(None, "Borrow this model's chat template.", names="lender", metavar="NAME")
    sample_seed: int = option(0, "The seed of --limit's sample. All values of --seed share that sample.")
    data_dir: Path | None = option(
        None, "A folder of published sets. Default: PRAGMAPROBE_DATA, else download.", resume="ignore"
    )
