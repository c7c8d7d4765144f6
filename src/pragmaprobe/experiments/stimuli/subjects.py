"""Work out what each model will read, before any weights are loaded, and then read it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.shift import item_shifts
from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.capture import capture_items, token_read
from pragmaprobe.models.devices import dtype_name
from pragmaprobe.models.engine import engine
from pragmaprobe.models.engine.forward import CaptureSpec
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.loading import with_template
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Prompter
from pragmaprobe.models.unknown import unknown_note
from pragmaprobe.progress import Advance, ignore
from pragmaprobe.storage import digest

Format = Literal["chat", "raw", "bare"]
FORMATS: tuple[Format, ...] = ("chat", "raw", "bare")
"""In the order in which they are preferred for a headline."""
FLOOR_SENTENCES = 12


@dataclass(frozen=True)
class Subject:
    """One model and its inputs in each format. `meta_model` has the template to use, and may have no weights."""

    name: str
    meta_model: Model
    items: Mapping[Format, list[Item]]
    thinks: bool = False
    """Whether a thought may follow its chat prompt."""

    def notes(self, prompt_format: Format) -> list[str]:
        """For the page: which token is read, and what the tokenizer has lost."""
        items = self.items[prompt_format]
        token = token_read(self.meta_model, items)
        if token is None:
            read = "each text's last token"
        elif items[0].appended:
            read = f"{token!r}, which the tokenizer puts after every text"
        elif self.thinks and prompt_format == "chat":
            read = f"{token!r}, the prompt's last token before any thought"
        else:
            read = f"{token!r}, the last token of every prompt"
        lost = unknown_note(self.meta_model, [item.prompt for item in items], "stimuli")
        return [f"In the {prompt_format} format, the state is read at {read}.", *filter(None, [lost])]

    @property
    def headline(self) -> Format:
        return min(self.items, key=FORMATS.index)

    @property
    def bytes_of_states(self) -> int:
        width = self.meta_model.width
        return 4 * sum(map(len, self.items.values())) * (self.meta_model.depth + 1) * width

    @property
    def architecture(self) -> str:
        """Equal for checkpoints of one model, with or without an adapter or added tokens."""
        weights = self.meta_model.blocks.named_parameters()
        return digest([self.meta_model.anatomy.family, sorted(w.shape for name, w in weights if "lora_" not in name)])

    def inputs(self, prompt_format: Format) -> str:
        return digest([item.ids for item in self.items[prompt_format]])

    def passes(self, formats: Iterable[Format]) -> list[list[Format]]:
        """A bare sentence is nearly a prefix of the raw one, so the two cost little more than one."""
        wanted = [each for each in FORMATS if each in set(formats)]
        return [job for chat in (True, False) if (job := [each for each in wanted if (each == "chat") == chat])]

    def tokens(self, formats: Sequence[Format]) -> int:
        """The nodes of the prefix trees: what really runs."""
        return sum(count_nodes([item.ids for each in job for item in self.items[each]]) for job in self.passes(formats))

    def read(
        self, model: Model, job: Sequence[Format], *, final_norm: bool, cache: bool = True, advance: Advance = ignore
    ) -> dict[Format, Float[np.ndarray, "item layer width"]]:
        items = [item for each in job for item in self.items[each]]
        capture_spec = CaptureSpec(tuple(range(model.depth + 1)), final_norm)
        states = engine.run(model, items, capture_spec, cache=cache, advance=advance).states
        return dict(zip(job, np.split(states, len(job)), strict=True))

    def activations(self, prompt_format: Format, states: np.ndarray, design: Design, seed: int) -> Activations:
        layers = tuple(range(states.shape[1]))
        return Activations(states, layers, design, seed, self.architecture, self.inputs(prompt_format))


def noise_floor(model: Model, items: Sequence[Item], states: np.ndarray, *, final_norm: bool = False) -> pd.DataFrame:
    """The shift that rounding alone makes: that of a few items when each runs by itself, and not in a batch.

    It is never given as less than the dtype's own rounding error.
    """
    rows = np.unique(np.linspace(0, len(states) - 1, FLOOR_SENTENCES).astype(int))
    capture_spec = CaptureSpec(tuple(range(model.depth + 1)), final_norm)
    alone = [engine.run(model, [items[row]], capture_spec, cache=False).states for row in rows]
    shift = np.maximum(item_shifts(states[rows], np.concatenate(alone)).mean(0), torch.finfo(model.dtype).eps / 2)
    return pd.DataFrame({"layer": capture_spec.layers, "dtype": dtype_name(model.dtype), "shift": shift})


def subject(
    name: str,
    meta_model: Model,
    stimuli: StimulusSet,
    formats: Sequence[Format],
    system: str | None = None,
    template_options: Mapping[str, Any] | None = None,
) -> Subject:
    items, thinks = {}, False
    for each in formats:
        prompter = (
            Prompter(meta_model, "chat", system, template_options) if each == "chat" else Prompter(meta_model, "raw")
        )
        items[each] = capture_items(prompter, [stimulus.prompt(bare=each == "bare") for stimulus in stimuli.stimuli])
        refuse_long_items(meta_model, items[each])
        thinks |= bool(prompter.frame and prompter.frame.thinks_next)
    return Subject(name, meta_model, items, thinks)


def notes_of(subjects: Iterable[Subject], earlier: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """By model and format. `earlier` holds those of a run's earlier commands."""
    notes = dict(earlier or {})
    for each in subjects:
        notes[each.name] = notes.get(each.name, {}) | {name: each.notes(name) for name in each.items}
    return notes


def lend_templates(meta_models: Mapping[str, Model]) -> tuple[dict[str, Model], dict[str, str]]:
    """Give the base, and any model with no template, that of the first later model with the same vocabulary.

    Some base models ship a template of their own, with another system message. It would pass for an effect of tuning.
    Returns the models, and each borrower's lender.
    """
    base, *later = meta_models
    lent, lenders = dict(meta_models), {}
    for name, borrower in meta_models.items():
        if name == base or borrower.chat_template is None:
            for other in (*later, base):
                template = meta_models[other].chat_template
                tokenizer = meta_models[other].tokenizer
                if template and (other == name or tokenizer.get_vocab() == borrower.tokenizer.get_vocab()):
                    if template != borrower.chat_template:
                        lent[name], lenders[name] = with_template(borrower, template), other
                    break
    return lent, lenders
