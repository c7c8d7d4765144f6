"""The options of `refgame`."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from pragmaprobe.experiments.arms.settings import TrainingSettings
from pragmaprobe.experiments.settings import Name, Repeatable


class Settings(TrainingSettings):
    highest_default_rate: ClassVar[float] = 1e-4
    """The rate at which the default game, with its adapters of high rank, was measured."""
    named: ClassVar[dict[str, dict[str, Any]]] = {
        "paper": {"learning_rate": 1e-7, "batch_size": 16, "warmup": 0.03, "schedule": "cosine"}
    }

    model: Repeatable[Name] = Field(["HuggingFaceTB/SmolVLM-256M-Instruct"], min_length=1, max_length=1)
    prompt_format: Repeatable[Literal["chat"]] = Field(["chat"], min_length=1)  # type: ignore[assignment]
    train: Repeatable[Name] = Field(["scenes"], min_length=1, max_length=1)
    test: Repeatable[Name] = Field([], max_length=1)
    images: Path | None = None
    listener: Repeatable[Name] = Field([])
    objective: Repeatable[Literal["sft", "dpo"]] = Field(["sft", "dpo"], min_length=1)  # type: ignore[assignment]
    lora: Repeatable[Annotated[int, Field(ge=0, le=4096)]] = Field([128], min_length=1)
    max_length: int = Field(2048, ge=2)
    instruction: str = Field("Describe this image in one short sentence.", pattern=r"\S")
    max_new_tokens: int = Field(32, ge=1)
    pool: int | None = Field(None, ge=2)
    samples: int = Field(4, ge=0)
    temperature: float = Field(1.0, gt=0)
    keep_weights: bool = False
    recompute_features: bool = False
    out: Path = Path("runs/refgame")
