"""Work out what each model will read, before any weights are loaded, and then read it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from jaxtyping import Float

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.shift import item_shifts
from pragmaprobe.analysis.tables.activations import Activations
from pragmaprobe.data.mapped import LARGEST_IN_MEMORY
from pragmaprobe.data.regions import Region
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import LAST
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.models.anatomy import Site
from pragmaprobe.models.batching import refuse_long_items
from pragmaprobe.models.capture import capture_items, every_layer, token_read
from pragmaprobe.models.devices import dtype_name
from pragmaprobe.models.engine import engine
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
View = tuple[Format, str]
"""A format and a region."""


@dataclass(frozen=True)
class Reading:
    """Where states are read."""

    regions: tuple[str, ...] = (LAST,)
    site: Site = "residual"
    pool: Literal["last", "mean"] = "last"


LAST_TOKEN = Reading()


@dataclass(frozen=True)
class Subject:
    """One model and its inputs in each format. `meta_model` has the template to use, and may have no weights."""

    name: str
    meta_model: Model
    items: Mapping[Format, list[Item]]
    thinks: bool = False
    """Whether a thought may follow its chat prompt."""
    reading: Reading = LAST_TOKEN
    reads: Mapping[View, Sequence[range]] = field(default_factory=dict)
    """The tokens of each region but the last token, in each row."""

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
        notes = [f"In the {prompt_format} format, the state is read at {read}."] if LAST in self.reading.regions else []
        if self.meta_model.anatomy.masked or self.meta_model.anatomy.encoder_decoder:
            notes.append("Every token sees the whole row, so even an early region's state knows the words after it.")
        return [*notes, *filter(None, [lost])]

    @property
    def layers(self) -> tuple[int, ...]:
        return every_layer(self.meta_model, self.reading.site).layers

    def items_of(self, prompt_format: Format, region: str) -> list[Item]:
        if region == LAST:
            return self.items[prompt_format]
        rows = zip(self.items[prompt_format], self.reads[prompt_format, region], strict=True)
        return [replace(item, read=read) for item, read in rows]

    @property
    def headline(self) -> Format:
        return min(self.items, key=FORMATS.index)

    @property
    def bytes_of_states(self) -> int:
        return sum(self._bytes_by_pass())

    @property
    def bytes_in_memory(self) -> int:
        """Of its states. Those of a large pass lie on disk."""
        return sum(size for size in self._bytes_by_pass() if size <= LARGEST_IN_MEMORY)

    def _bytes_by_pass(self) -> list[int]:
        row = 4 * len(self.reading.regions) * len(self.layers) * self.meta_model.width
        return [row * sum(len(self.items[each]) for each in job) for job in self.passes(self.items)]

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
    ) -> dict[View, Float[np.ndarray, "item layer width"]]:
        """All regions in one pass: their items share every node of the tree."""
        views = [(each, region) for each in job for region in self.reading.regions]
        items = [item for view in views for item in self.items_of(*view)]
        capture_spec = every_layer(model, self.reading.site, final_norm=final_norm)
        states = engine.run(model, items, capture_spec, cache=cache, advance=advance).states
        return dict(zip(views, np.split(states, len(views)), strict=True))

    def activations(self, prompt_format: Format, states: np.ndarray, design: Design, seed: int) -> Activations:
        """Rows past the design's are those of a test set."""
        own, whole = states[: len(design)], states if len(states) > len(design) else None
        inputs = self.inputs(prompt_format)
        return Activations(own, self.layers, design, seed, self.architecture, inputs, with_test=whole)


def noise_floor(
    model: Model, items: Sequence[Item], states: np.ndarray, *, final_norm: bool = False, site: Site = "residual"
) -> pd.DataFrame:
    """The shift that rounding alone makes: that of a few items when each runs by itself, and not in a batch.

    It is never given as less than the dtype's own rounding error.
    """
    rows = np.unique(np.linspace(0, len(states) - 1, FLOOR_SENTENCES).astype(int))
    capture_spec = every_layer(model, site, final_norm=final_norm)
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
    reading: Reading = LAST_TOKEN,
    regions: Sequence[Region] = (),
) -> Subject:
    """`regions` say where those of `reading` lie."""
    items, reads, thinks = {}, {}, False
    for each in formats:
        prompter = (
            Prompter(meta_model, "chat", system, template_options) if each == "chat" else Prompter(meta_model, "raw")
        )
        items[each] = capture_items(prompter, [stimulus.prompt(bare=each == "bare") for stimulus in stimuli.stimuli])
        refuse_long_items(meta_model, items[each])
        thinks |= bool(prompter.frame and prompter.frame.thinks_next)
        for region, ranges in _token_ranges(prompter, stimuli, regions, is_bare=each == "bare").items():
            reads[each, region] = ranges if reading.pool == "mean" else [own[-1:] for own in ranges]
    return Subject(name, meta_model, items, thinks, reading, reads)


def _token_ranges(
    prompter: Prompter, stimuli: StimulusSet, regions: Sequence[Region], *, is_bare: bool
) -> dict[str, list[range]]:
    if not (regions := [region for region in regions if region.name != LAST]):
        return {}
    regions = [region.bare(stimuli) if is_bare else region for region in regions]
    tokens = Tokens.joined([prompter.located(each.prompt(bare=is_bare))[1] for each in stimuli.stimuli])
    tokens.require_whole(stimuli, regions, prompter.model.name)
    return {region.name: tokens.ranges(region.spans) for region in regions}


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
