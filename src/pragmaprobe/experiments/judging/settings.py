"""The options of a judge, and of the scores that come from it."""

from typing import Any, Literal

from pydantic import Field

from pragmaprobe.analysis.judge_rule import FEWEST
from pragmaprobe.analysis.lnrs import TAU
from pragmaprobe.evaluation.audit import MOST
from pragmaprobe.experiments.behaviour.settings import ConnectionOptions
from pragmaprobe.experiments.settings import LoadingSettings, Name, Repeatable

KEYLESS_JUDGE = "facebook/bart-large-mnli"


class JudgeSettings(ConnectionOptions, LoadingSettings):
    judge: Repeatable[Name] = Field([])
    judge_base_url: str | None = None
    judge_api_key_env: str | None = None
    judge_request_option: dict[str, Any] = Field({})
    judge_mode: Literal["expected", "written"] | None = None
    """None means `expected` for a local judge. An endpoint can only write."""
    judge_max_tokens: int = Field(512, ge=1)
    rubric: Name = "reference"
    template_option: dict[str, Any] = Field({})
    """A local judge takes those that its template knows."""
    judge_template_option: dict[str, Any] = Field({})


class ScoreSettings(JudgeSettings):
    """These change no verdict on an answer, so a finished run can take others. It remembers the last."""

    tau: float = Field(TAU, gt=0)
    audit_questions: int | None = Field(None, ge=FEWEST, le=MOST)
    length_tokenizer: Name | None = None
