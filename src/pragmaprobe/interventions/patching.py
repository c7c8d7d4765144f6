"""Put the states of one text in the place of another's."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from jaxtyping import Float

from pragmaprobe.data.pairs import Pair
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.interventions.origin import held, require_layer
from pragmaprobe.models.capture import capture_item
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.edits import Edit, Tokens, applying
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.recording import Recording
from pragmaprobe.models.loading import ModelSource
from pragmaprobe.models.prompts import Branches, Prompter, PromptFormat
from pragmaprobe.models.texts import checked_text

Basis = Float[torch.Tensor, "width rank"]
"""Orthonormal columns. All are zero where there is no direction."""


@dataclass(frozen=True)
class Site:
    """The same part of a pair's two prompts."""

    span: str
    starts: tuple[int, int]
    """Its first token in each context, counted from that prompt's end."""
    length: int | None
    """None goes on through the reading."""
    token: int = 0
    """For one token of the utterance, its place: -1 is the last."""


def patch(
    model: ModelSource,
    donor: str,
    *,
    layer: int,
    position: Literal["last", "span"] = "last",
    prompt_format: PromptFormat = "chat",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> AbstractContextManager[None]:
    """Within the block, each prompt gets the donor's states: at its `last` token, or in a `span` marked [[like this]].

    They go to the tokens that lie as far from that prompt's end as they lay from the donor's.
    """
    loaded = held(model)
    require_layer(loaded, layer)
    if position not in ("last", "span"):
        raise PragmaprobeError(f"Cannot patch the position {position!r}; use last or span.")
    prompter = Prompter(loaded, prompt_format, system, template_options)
    item = capture_item(prompter, checked_text(donor, "donor"), position)
    end = len(item.prompt) - item.appended
    read = range(end - 1, end) if position == "last" else item.read
    tokens = [replace(item, read=range(place, place + 1)) for place in read]
    states = torch.tensor(engine.run(loaded, tokens, CaptureSpec((layer,))).states[:, 0])
    return applying(loaded, Edit(layer, read.start - end, read.stop - end, put=states))


def sites(prompter: Prompter, pair: Pair, branches: Sequence[Branches]) -> list[Site]:
    """A part that the two prompts do not have as the same number of tokens is left out."""
    contexts, utterances = [], []
    for question, branch in zip(pair.questions, branches, strict=True):
        prompt, end = prompter.prompt(question.text), len(branch.prompt)
        first = len(question.context) + len(' "')
        contexts.append([place - end for place in prompt.tokens_in(0, len(question.context))[-1:]])
        spoken = prompt.tokens_in(first, first + len(question.utterance))
        utterances.append([place - end for place in spoken])
    found = []
    if all(contexts):
        found.append(Site("context", (contexts[0][0], contexts[1][0]), 1))
    if (length := len(utterances[0])) and length == len(utterances[1]):
        found.append(Site("utterance", (utterances[0][0], utterances[1][0]), length))
        found += [Site("token", at, 1, index - length) for index, at in enumerate(zip(*utterances, strict=True))]
    found.append(Site("last", (-1, -1), 1))
    if branches[0].options == branches[1].options:
        found.append(Site("reply", (-1, -1), None))
    return found


def interchange(layer: int, start: int, difference: Tokens, basis: Basis | None = None, name: str = "") -> Edit:
    """The edit that adds another prompt's states less a prompt's own: whole, or only their part in a subspace.

    `start` is the first token, counted from the prompt's end.
    """
    change = difference if basis is None else difference @ basis @ basis.T
    return Edit(layer, start, start + len(change), add=change, name=name)


def difference(recording: Recording, layer: int, site: Site, twins: Sequence[Item], into: int) -> Tokens:
    """The other context's states less those of context `into`. `twins` are one reading in the two contexts."""
    states = [
        recording.states(layer, recording.places[item.ids][len(item.prompt) + start :][: site.length])
        for item, start in zip(twins, site.starts, strict=True)
    ]
    return states[1 - into] - states[into]
