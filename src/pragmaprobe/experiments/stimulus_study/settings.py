"""The options of the studies that read stimuli."""

from typing import Literal

from pydantic import BaseModel, Field

from pragmaprobe.data.stimulus_catalogue import DEFAULT
from pragmaprobe.experiments.settings import Name, Repeatable, StudySettings

SMALL_PAIR = ["HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct"]


class StimulusOptions(BaseModel):
    stimuli: Name = DEFAULT
    factor: Repeatable[Name] = Field([])
    """None given means the set's own: `form` and `intent` in a file."""
    per_cell: int | None = Field(None, ge=1)


class StimulusSettings(StimulusOptions, StudySettings):
    prompt_format: Repeatable[Literal["chat", "raw", "bare"]] = Field([])
    final_norm: bool = False

    def fixed(self) -> dict[str, object]:
        """The options that all of a run's parts share. Models, formats and seeds can be added later."""
        free = {"model", "prompt_format", "seed", "out", "dry_run", "data_dir", *self.loading}
        # The data's hash stands for these, and the rest only change how finished parts are shown.
        shown = {"stimuli", "factor", "hide_texts", "condition"}
        return self.model_dump(mode="json", exclude=free | shown)
