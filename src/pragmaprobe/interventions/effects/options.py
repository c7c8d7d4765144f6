"""The options that shape the edits."""

from typing import Annotated, Literal

from pydantic import AfterValidator

from pragmaprobe.options import Name, Options, Repeatable, option


def _moving(strengths: list[float]) -> list[float]:
    if not any(strengths):
        raise ValueError("a strength other than 0 is needed")
    return sorted(filter(None, strengths))


class EditOptions(Options):
    layers: Repeatable[Name] = option([], "A layer (12) or a range (9-12) to edit. Default: four, evenly spaced.")
    pairs: int = option(12, "At most this many held-out pairs are edited.", ge=2)
    shuffles: int = option(20, "Controls with shuffled labels.", resume="inherit", ge=2, le=100)
    strength: Annotated[Repeatable[float], AfterValidator(_moving)] = option(
        [-1.0, -0.5, 0.5, 1.0], "Of steering, in units of the layer's spread."
    )
    sample_answers: int = option(3, "Questions answered under steering.", ge=0)
    max_new_tokens: int = option(32, "The longest sample answer.", ge=1)
    erase_from: int | None = option(None, "Also erase from this layer on. Default: the middle one of --layers.")
    patch_into: Repeatable[Literal["literal", "implied"]] = option(
        ["literal"], "The context that is patched.", min_length=1
    )
    least_gap: float = option(0.5, "A pair counts as distinguished if its margins differ by this many nats.", gt=0)
    head_layer: int | None = option(
        None, "The layer whose direction the heads write to. Default: the last of --layers."
    )
    top_heads: int = option(3, "How many heads are ablated.", ge=1)
    window: int | None = option(None, "Blocks in each graft. Default: a fifth of them.")
