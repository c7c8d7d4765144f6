"""The `intervene` command."""

from pathlib import Path
from typing import Annotated

from typer import Option

from pragmaprobe.experiments import flags
from pragmaprobe.experiments.commands import also, run_study


@also(flags.STIMULI, flags.RUN, flags.PROMPTS, flags.LOADING)
def command(
    model: flags.Models = None,
    test: Annotated[
        list[str] | None, Option(help="The held-out pairs: scenarios (the default), or a file. Repeatable.")
    ] = None,
    train: Annotated[
        str | None, Option(help="The pairs to fit on. Default: the test's train split, or half of its file.")
    ] = None,
    method: Annotated[
        list[str] | None,
        Option(help="steer, erase, patch, lens, heads or graft. Repeatable. Default: all that can run."),
    ] = None,
    direction: Annotated[
        list[str] | None, Option(help="Where intent is fitted: pairs (the default) or stimuli. Repeatable.")
    ] = None,
    layers: Annotated[
        list[str] | None, Option(help="A layer (12) or a range (9-12). Repeatable. Default: four, evenly spaced.")
    ] = None,
    pairs: Annotated[int | None, Option(help="At most this many held-out pairs are edited. Default: 12.")] = None,
    shuffles: Annotated[int | None, Option(help="Controls with shuffled labels. Default: 20.")] = None,
    strength: Annotated[
        list[float] | None, Option(help="In units of the layer's spread. Repeatable. Default: -1, -0.5, 0.5, 1.")
    ] = None,
    sample_answers: Annotated[int | None, Option(help="Questions answered under steering. Default: 3.")] = None,
    max_new_tokens: Annotated[int | None, Option(help="The longest sample answer. Default: 32.")] = None,
    erase_from: Annotated[
        int | None, Option(help="Also erase from this layer on. Default: the middle one of --layers.")
    ] = None,
    patch_into: Annotated[
        list[str] | None, Option(help="The context that is patched: literal (the default) or implied. Repeatable.")
    ] = None,
    least_gap: Annotated[
        float | None, Option(help="The separation, in nats, from which a pair is told apart. Default: 0.5.")
    ] = None,
    head_layer: Annotated[
        int | None, Option(help="The layer whose direction the heads write to. Default: the last of --layers.")
    ] = None,
    top_heads: Annotated[int | None, Option(help="How many heads are ablated. Default: 3.")] = None,
    tuned: Annotated[
        list[str] | None, Option(metavar="NAME", help="A checkpoint tuned from --model, to graft. Repeatable.")
    ] = None,
    window: Annotated[int | None, Option(help="Blocks in each graft. Default: a fifth of them.")] = None,
    depth_run: Annotated[Path | None, Option(help="A layer-depth run folder, to show beside the grafts.")] = None,
    seed: Annotated[
        list[int] | None, Option(help="The seed of the shuffles and folds. Repeatable. Default: 0.")
    ] = None,
    limit: Annotated[
        int | None, Option(help="At most this many items from each set. Default: all; 96 if no set is named.")
    ] = None,
    **shared: object,
) -> None:
    """Steer, erase, patch and graft, to test whether a model uses the intent that a probe reads."""
    run_study("intervene", locals())
