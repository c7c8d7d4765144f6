"""Read hidden states."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, get_args

from pragmaprobe.data.dialogues import Dialogue
from pragmaprobe.data.states import States
from pragmaprobe.errors import PragmaprobeError, excerpt
from pragmaprobe.models.anatomy import Site
from pragmaprobe.models.devices import dtype_name
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.notices import notify
from pragmaprobe.models.prompts import Prompter, PromptFormat
from pragmaprobe.models.texts import checked_texts, listed
from pragmaprobe.models.unknown import require_distinct, unknown_note
from pragmaprobe.progress import Progress

Position = Literal["last", "mean", "span"]

_MARKED = re.compile(r"\[\[(.+?)\]\]", re.DOTALL)


def capture(
    model: ModelSource,
    texts: Iterable[str],
    *,
    prompt_format: PromptFormat = "chat",
    layers: Iterable[int] | None = None,
    position: Position = "last",
    site: Site = "residual",
    final_norm: bool = False,
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    cache: bool = True,
) -> States:
    """Read each text's state at each layer: 0 is the first block's input, and i the output of block i.

    `position` is the prompt's `last` token (in a chat, the template's), the `mean` over the text's own tokens, or the
    mean over the `span` marked in each text [[like this]]. The marks are not fed to the model. `final_norm` reads the
    last layer after the final norm. In an encoder-decoder, the layers are the encoder's.

    `site` is the `residual` stream, or what each block's `attention` or `mlp` adds to it. Those have no layer 0.
    """
    texts = tuple(checked_texts(texts, "texts"))
    loaded = load_model(model)
    known = every_layer(loaded, site, final_norm=final_norm).layers
    asked: list[Any] = list(known if layers is None else listed(layers, "layers", "numbers"))
    if not asked or any(layer not in known for layer in asked):
        raise PragmaprobeError(f"{loaded.name} has layers {known[0]} to {loaded.depth}; cannot read {asked}.")
    chosen = tuple(map(int, asked))
    prompter = Prompter(loaded, prompt_format, system, template_options)
    items = capture_items(prompter, texts, position)
    notify(loaded, *capture_notes(loaded, items))
    with Progress() as progress:
        spec = CaptureSpec(chosen, final_norm, site)
        values = engine.run(loaded, items, spec, cache=cache, advance=progress.stage("capturing")).states
    dtype = dtype_name(loaded.dtype)
    return States(values, chosen, loaded.name, prompt_format, position, final_norm, texts, loaded.revision, dtype, site)


def every_layer(model: Model, site: Site = "residual", *, final_norm: bool = False) -> CaptureSpec:
    if site not in get_args(Site):
        raise PragmaprobeError(f"Unknown site {site!r}; use residual, attention or mlp.")
    if final_norm and site != "residual":
        raise PragmaprobeError(f"The final norm belongs to the residual stream; leave it off for the site {site!r}.")
    return CaptureSpec(tuple(range(0 if site == "residual" else 1, model.depth + 1)), final_norm, site)


def capture_items(prompter: Prompter, texts: Sequence[str], position: Position = "last") -> list[Item]:
    items = [capture_item(prompter, text, position) for text in texts]
    fed = [_MARKED.sub(r"\1", text) for text in texts] if position == "span" else texts
    require_distinct(prompter.model, fed, (item.prompt for item in items), "texts")
    return items


def capture_notes(model: Model, items: Sequence[Item]) -> list[str]:
    """What the states would not show: that the tokenizer has lost characters, or added the token that is read."""
    notes = [unknown_note(model, [item.prompt for item in items], "texts")]
    if items and items[0].appended and items[0].read.stop == len(items[0].prompt):
        notes.append(
            f"The tokenizer of {model.name} ends raw text with {token_read(model, items)}, so the state that is read "
            "is that token's, and not the last word's."
        )
    return list(filter(None, notes))


def token_read(model: Model, items: Sequence[Item]) -> str | None:
    """The token that is read, if it is the same in every item."""
    [token, *others] = {item.prompt[item.read.stop - 1] for item in items}
    return None if others else model.tokenizer.decode([token])


def capture_item(prompter: Prompter, text: str, position: Position = "last") -> Item:
    if position == "last":
        ids = prompter.prompt(text).ids
        return Item(ids, read=range(len(ids) - 1, len(ids)), appended=prompter.appended)
    if position == "mean":
        start, stop = len(text) - len(text.lstrip()), len(text.rstrip())
    elif position == "span":
        parts = _MARKED.split(text)
        if len(parts) != 3:
            raise PragmaprobeError(f"Mark exactly one span in {excerpt(text)}, [[like this]].")
        start, stop = len(parts[0]), len(parts[0] + parts[1])
        if isinstance(text, Dialogue):
            text = Dialogue([(role, _MARKED.sub(r"\1", content)) for role, content in text.turns], text.separator)
        else:
            text = "".join(parts)
    else:
        raise PragmaprobeError(f"Unknown position {position!r}; use last, mean or span.")
    prompt = prompter.prompt(text)
    tokens = prompt.tokens_in(start, stop)
    if not tokens:
        raise PragmaprobeError(f"The tokenizer places no token in the part of {excerpt(text)} to read; use 'last'.")
    return Item(prompt.ids, read=tokens, appended=prompter.appended)
