"""The options that every study takes, from flags, a TOML file or keyword arguments."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from pragmaprobe.data.limits import read_text
from pragmaprobe.errors import PragmaprobeError, first_line
from pragmaprobe.experiments.resuming import Label, as_first_spelled
from pragmaprobe.models.tuned_layers import needs_float32
from pragmaprobe.reports.run_folder import earlier_record

T = TypeVar("T")
_MAY_HOLD_A_KEY = ("request_option", "base_url", "api_key_env")


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple | range) else [value]


Repeatable = Annotated[list[T], BeforeValidator(as_list), AfterValidator(lambda values: list(dict.fromkeys(values)))]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if isinstance(value, Path | int) else value)]


class CommonSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)
    inherited: ClassVar[tuple[str, ...]] = ()
    """Options that a resumed run keeps from its folder unless they are given, so that their default can change."""

    seed: Repeatable[Annotated[int, Field(ge=0, lt=2**32)]] = Field([0], min_length=1)
    limit: int | None = Field(None, ge=1)
    device: Literal["auto", "cpu", "cuda", "mps"] = "auto"
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    dry_run: bool = False
    hide_texts: bool | None = None
    """None leaves it to the run's earlier choice, or else to each set's licence."""
    out: Path = Path("runs")

    @classmethod
    def gather(cls, config: Path | str | None, options: dict[str, Any]) -> Self:
        """Options that are given override the file's. A run that is resumed keeps its own names for its files."""
        given = {name: value for name, value in options.items() if value is not None}
        filed = read_toml(Path(config)) if config else {}
        settings = cls._checked(config, filed, given)
        record = earlier_record(settings.out.expanduser())
        labels = [name for value in given.values() for name in as_list(value) if isinstance(name, Label)]
        spelled = as_first_spelled({name: getattr(settings, name) for name in {**filed, **given}}, labels, record)
        held = {name: value for name, value in record.get("settings", {}).items() if name in cls.inherited}
        return cls._checked(config, held | filed, given | spelled)

    @classmethod
    def _checked(cls, config: Path | str | None, filed: dict[str, Any], given: dict[str, Any]) -> Self:
        try:
            return cls(**{**filed, **given})
        except ValidationError as error:
            fault = error.errors()[0]
            if not fault["loc"]:
                raise PragmaprobeError(f"{fault['msg'].removeprefix('Value error, ').rstrip('.')}.") from None
            name = str(fault["loc"][0])
            source = f"--{name.replace('_', '-')}" if name in given else f"{config}: {name}"
            if fault["type"] == "extra_forbidden":
                raise PragmaprobeError(f"{source} is not an option of this study; see --help.") from None
            if name.endswith(_MAY_HOLD_A_KEY):
                raise PragmaprobeError(f"{source} has the wrong form: {fault['msg']}.") from None
            raise PragmaprobeError(f"{source} cannot be {fault['input']!r}: {fault['msg']}.") from None


class LoadingSettings(CommonSettings):
    trust_remote_code: bool = False
    quantize: Literal["8bit", "4bit"] | None = None
    device_map: Literal["auto", "balanced", "sequential"] | None = None

    @property
    def loading(self) -> dict[str, Any]:
        """The arguments of `load_model`."""
        return self.model_dump(include={"device", "dtype", "quantize", "device_map", "trust_remote_code"})


class StudySettings(LoadingSettings):
    model: Repeatable[Name] = Field(["HuggingFaceTB/SmolLM2-135M-Instruct"], min_length=1)
    system: str | None = None
    template_option: dict[str, Any] = {}
    chat_template: str | None = None
    sample_seed: int = 0
    """Apart from `seed`, so that all seeds are compared on the same items."""
    data_dir: Path | None = None

    @property
    def loading(self) -> dict[str, Any]:
        """Beside a model that needs float32, the others get it too, or rounding would pass for an effect of tuning."""
        exact = self.dtype == "auto" and any(map(needs_float32, self.model))
        return super().loading | ({"dtype": "float32"} if exact else {})


def read_toml(path: Path) -> dict[str, Any]:
    try:
        content = tomllib.loads(read_text(path.expanduser(), largest_mb=0.1))
    except (OSError, ValueError, RecursionError) as error:
        raise PragmaprobeError(f"Cannot read {path} as TOML settings ({first_line(error)}).") from error
    return {name.replace("-", "_"): value for name, value in content.items()}
