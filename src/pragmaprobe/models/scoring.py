"""Score options as continuations of a prompt."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float

from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.loading import ModelSource, load_model
from pragmaprobe.models.model import Model
from pragmaprobe.models.notices import notify
from pragmaprobe.models.prompts import Branches, Prompter, PromptFormat
from pragmaprobe.models.texts import checked_texts, listed
from pragmaprobe.models.unknown import unknown_note
from pragmaprobe.progress import Advance, Progress, ignore


@dataclass(frozen=True)
class Scores:
    logprobs: list[list[float]]
    states: Float[np.ndarray, "prompt layer width"]
    """The state of each prompt's last token, at the layers that were asked for."""


def score(
    model: ModelSource,
    prompts: Iterable[str],
    options: Iterable[Sequence[str]],
    *,
    prompt_format: PromptFormat = "chat",
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
    cache: bool = True,
) -> list[list[float]]:
    """Give, per prompt, each option's summed log-probability. No end token counts, and no space is inserted.

    For a model that thinks, the options follow an empty thought, where its final reply begins.
    """
    loaded = load_model(model)
    branches = branches_of(Prompter(loaded, prompt_format, system, template_options), prompts, options)
    with Progress() as progress:
        return score_branches(loaded, branches, cache=cache, advance=progress.stage("scoring")).logprobs


def branches_of(prompter: Prompter, prompts: Iterable[str], options: Iterable[Sequence[str]]) -> list[Branches]:
    texts, choices = checked_texts(prompts, "prompts"), listed(options, "options", "lists of texts")
    if len(texts) != len(choices):
        raise PragmaprobeError(
            f"There are {len(texts)} prompts and {len(choices)} lists of options; give one list for each prompt."
        )
    checked = [checked_texts(choice, f"options[{index}]", blank=True) for index, choice in enumerate(choices)]
    return [prompter.branches(text, choice) for text, choice in zip(texts, checked, strict=True)]


def note_unknown(model: Model, branches: Sequence[Branches]) -> None:
    notify(model, unknown_note(model, [sum(each.options, each.prompt) for each in branches], "questions"))


def score_branches(
    model: Model,
    branches: Sequence[Branches],
    *,
    layers: Iterable[int] = (),
    cache: bool = True,
    advance: Advance = ignore,
) -> Scores:
    """Score the options and read the prompts' last tokens, in the same pass."""
    note_unknown(model, branches)
    readout = engine.run(model, as_items(branches), CaptureSpec(tuple(layers)), cache=cache, advance=advance)
    return Scores(by_prompt(branches, readout.logprobs), readout.states)


def by_prompt(branches: Sequence[Branches], logprobs: Float[np.ndarray, "item"]) -> list[list[float]]:
    cuts = np.cumsum([len(branch.options) for branch in branches])[:-1]
    return [part.tolist() for part in np.split(logprobs, cuts)]


def as_items(branches: Sequence[Branches]) -> list[Item]:
    """One item for each option. The first option of a prompt also reads the prompt's last token."""
    return [
        Item(
            branch.prompt,
            option,
            range(len(branch.prompt))[-1:] if index == 0 else range(0),
            image_input=branch.image_input,
            appended=branch.appended,
        )
        for branch in branches
        for index, option in enumerate(branch.options)
    ]
