"""The options of `human-study`."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from pragmaprobe.experiments.settings import CommonSettings, Name, Repeatable


class Settings(CommonSettings):
    answers: Path | None = None
    model: Repeatable[Name] = Field([])
    raters: int = Field(12, ge=1, le=1000)
    raters_per_question: int = Field(3, ge=1)
    rankings: Repeatable[Path] = Field([])
    skip_incomplete: bool = False
    on_conflict: Literal["keep", "replace"] | None = None
    scores: Repeatable[Path] = Field([])
    out: Path = Path("runs/human-study")
