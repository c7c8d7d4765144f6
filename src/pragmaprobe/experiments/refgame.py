"""The options of `refgame`."""

from pathlib import Path
from typing import ClassVar, Literal

from pragmaprobe.experiments import command
from pragmaprobe.experiments.options import KeepOptions, ReplyOptions, SearchSettings, VerdictOptions
from pragmaprobe.options import Name, Repeatable, option
from pragmaprobe.runs.commands import run_alone


class RefgameSettings(ReplyOptions, KeepOptions, VerdictOptions, SearchSettings):
    """Play the image referential game with a speaker before and after SFT and DPO."""

    highest_default_rate: ClassVar[float] = 1e-4
    """The game's adapters have a high rank, and need lower rates than others."""
    recipes: ClassVar = {"paper": {"learning_rate": 1e-7, "batch_size": 16, "warmup": 0.03, "schedule": "cosine"}}
    defaults: ClassVar = {
        "model": ["HuggingFaceTB/SmolVLM-256M-Instruct"],
        "lora": [128],
        "max_length": 2048,
        "max_new_tokens": 32,
    }

    prompt_format: Repeatable[Literal["chat"]] = option(
        ["chat"], "Only a chat can show an image.", resume="extend", min_length=1
    )  # type: ignore[assignment]
    objective: Repeatable[Literal["sft", "dpo"]] = option(
        ["sft", "dpo"], "How the speaker is tuned.", resume="extend", min_length=1
    )  # type: ignore[assignment]
    train: Repeatable[Name] = option(
        ["scenes"],
        "scenes, coco, a captions file or its folder, or NAME:SPLIT.",
        resume="content",
        names="data",
        min_length=1,
        max_length=1,
    )
    test: Repeatable[Name] = option(
        [],
        "Default: the validation or test split of --train, or else a fifth of it.",
        resume="content",
        names="data",
        max_length=1,
    )
    images: Path | None = option(None, "The images' folder. Default: that of the captions.", resume="content")
    listener: Repeatable[Name] = option(
        [],
        "exact, speaker, clip, open_clip:ARCHITECTURE/WEIGHTS, a folder or an image-text model. The first chooses the "
        "pairs. Default: exact on scenes and otherwise clip, then speaker.",
        resume="extend",
        names="listeners",
        metavar="NAME",
    )
    pairing: Literal["matched", "paper"] = option(
        "matched",
        "The best caption meets a worse one so that length gives nothing away, or a random one as in the paper.",
        resume="inherit",
        before="paper",
    )
    pool: int | None = option(None, "A target and its distractors. Default: 12.", ge=2)
    instruction: str = option(
        "Describe this image in one short sentence.", "What the speaker is asked of each image.", pattern=r"\S"
    )
    samples: int = option(4, "Captions that the baseline reranks; 0 for none.", ge=0)
    temperature: float = option(1.0, "Of those samples.", gt=0)
    recompute_features: bool = option(False, "Run the image encoder in every pass, and store nothing.", resume="ignore")


if __name__ == "__main__":
    run_alone(command("refgame"))
