"""The `refgame` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.RUN, flags.PROMPTS, flags.LOADING, flags.RECIPE)
def command(
    model: Annotated[
        list[str] | None, Option(metavar="NAME", help="The speaker. Default: HuggingFaceTB/SmolVLM-256M-Instruct.")
    ] = None,
    train: Annotated[
        list[str] | None, Option(help="scenes (the default), coco, a captions file or its folder, or NAME:SPLIT.")
    ] = None,
    test: Annotated[
        list[str] | None, Option(help="Default: the validation or test split of --train, or else a fifth of it.")
    ] = None,
    images: Annotated[Path | None, Option(help="The images' folder. Default: that of the captions.")] = None,
    listener: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="exact, speaker, clip, open_clip:ARCHITECTURE/WEIGHTS, a folder or an image-text model. Repeatable; "
            "the first chooses the pairs. Default: exact on scenes and otherwise clip, then speaker.",
        ),
    ] = None,
    pool: Annotated[int | None, Option(help="A target and its distractors. Default: 12.")] = None,
    instruction: Annotated[str | None, Option(help="What the speaker is asked of each image.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest caption. Default: 32.")] = None,
    samples: Annotated[int | None, Option(help="Captions that the baseline reranks; 0 for none. Default: 4.")] = None,
    temperature: Annotated[float | None, Option(help="Of those samples. Default: 1.")] = None,
    objective: Annotated[list[str] | None, Option(help="sft or dpo. Repeatable. Default: both.")] = None,
    layers: Annotated[
        list[str] | None, Option(metavar="FIRST-LAST", help="Blocks to tune, from 1. Repeatable. Default: all.")
    ] = None,
    lora: Annotated[
        list[int] | None, Option(metavar="RANK", help="0 tunes the weights themselves. Repeatable. Default: 128.")
    ] = None,
    keep_weights: flags.KeepWeights = None,
    recompute_features: Annotated[
        bool | None, Option("--recompute-features", help="Run the image encoder in every pass, and store nothing.")
    ] = None,
    seed: flags.Seeds = None,
    prompt_format: Annotated[list[str] | None, Option(help="Only chat can show an image.")] = None,
    max_length: Annotated[
        int | None, Option(help="Drop and count longer training pairs. Default: 2048 tokens.")
    ] = None,
    **shared: object,
) -> None:
    """Play the image referential game with a speaker before and after SFT and DPO."""
    run_study("refgame", locals())
