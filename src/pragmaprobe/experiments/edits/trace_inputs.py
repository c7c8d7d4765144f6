"""Work out all that `trace` will patch, and refuse bad input, before any weights are loaded."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pragmaprobe.data.crossed import ByRow, CrossedItems, crossed_items, sample_items
from pragmaprobe.data.datasets import crossed_sets
from pragmaprobe.data.licences import origin
from pragmaprobe.data.questions import plain
from pragmaprobe.data.readers.stimulus_files import ANSWER
from pragmaprobe.data.readers.tables import column_name
from pragmaprobe.data.regions import CONTEXT, MARKED, TEXT, Region, find_regions
from pragmaprobe.data.stimulus_catalogue import load_stimuli
from pragmaprobe.data.tidy import LAST
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.options import unescaped
from pragmaprobe.experiments.trace import TraceSettings
from pragmaprobe.interventions.interchange.rows import Rows, tokenized_rows, with_arbitrary_answers
from pragmaprobe.interventions.interchange.runner import Site
from pragmaprobe.models.engine.layouts import Item
from pragmaprobe.models.engine.tree import count_nodes
from pragmaprobe.models.unknown import unknown_note
from pragmaprobe.runs.models import LocalModel
from pragmaprobe.runs.run import Run
from pragmaprobe.tuning.layers import LayerRange

FEWEST_ITEMS = 6
MOST_ROWS = 20_000
DEFAULT_LAYERS = 8
_COMMON_REGIONS = (TEXT, LAST)


@dataclass(frozen=True, eq=False)
class Subject:
    """One model, and the rows in its tokens."""

    model: LocalModel
    layers: list[int]
    rows: Rows
    arbitrary: Rows
    other_question: Rows | None
    other_phenomenon: Rows | None

    @property
    def name(self) -> str:
        return self.model.name

    @property
    def sites(self) -> list[Site]:
        return [Site(region, layer) for region in self.rows.tokens for layer in self.layers]

    @property
    def items(self) -> list[Item]:
        """All that is recorded."""
        return [item for rows in (self.rows, self.arbitrary, self.other_question) if rows for item in rows.items]

    @property
    def recorded_layers(self) -> list[int]:
        return sorted({*self.layers, self.model.meta_model.depth})

    @cached_property
    def nodes(self) -> int:
        return count_nodes([item.ids for item in self.items])

    def tokens_after(self, site: Site) -> float:
        """The cost of patching every row once, in tokens that run through all the blocks."""
        tokens = -sum(self.rows.from_end(site.region, row) for row in range(len(self.rows.answers)))
        return tokens * (1 - site.layer / (self.model.meta_model.depth + 1))

    def is_like(self, other: "Subject") -> bool:
        """Whether the two could be checkpoints of one model, and read the same tokens."""
        own, others = self.model.meta_model, other.model.meta_model
        shapes = [(each.anatomy.family, each.depth, each.width) for each in (own, others)]
        return shapes[0] == shapes[1] and self.rows.items == other.rows.items


@dataclass(frozen=True)
class Inputs:
    crossed: CrossedItems
    available: int
    """The items before any sample."""
    regions: list[Region]
    folds: ByRow
    other: CrossedItems | None
    """Of another phenomenon."""
    subjects: list[Subject]


TraceRun = Run[TraceSettings, Inputs]


def load_inputs(run: TraceRun) -> Inputs:
    settings = run.settings
    whole = _crossed(settings, settings.stimuli, None, is_main=True)
    crossed = _crossed(settings, settings.stimuli, settings.limit, is_main=True) if settings.limit else whole
    if len(crossed) > MOST_ROWS:
        raise PragmaprobeError(f"{len(crossed):,} rows are past trace's limit of {MOST_ROWS:,}. Sample with --limit.")
    if crossed.count < (fewest := max(FEWEST_ITEMS, settings.folds)):
        raise PragmaprobeError(
            f"{crossed.stimuli.name} gives {crossed.count} items, and trace needs at least {fewest}: it fits on some "
            "and tests on the others. Add items, or raise --limit."
        )
    regions = find_regions(crossed.stimuli, settings.region or _default_regions(crossed))
    regions.sort(key=lambda region: (region.name == LAST, np.mean(region.spans, axis=0)[1]))
    folds = crossed.folds(settings.folds, settings.seed[0])
    other = _other_phenomenon(settings, whole, int(np.sum(folds != 0)))
    subjects = [_subject(settings, model.for_patching(), crossed, regions, other) for model in run.models]
    return Inputs(crossed, whole.count, regions, folds, other, subjects)


def _crossed(settings: TraceSettings, source: str, limit: int | None, *, is_main: bool) -> CrossedItems:
    """Beside a file, or as the other phenomenon, a bundled set keeps its own factors."""
    bundled = crossed_sets.named(origin(source))
    if bundled and not is_main:
        settings = TraceSettings(sample_seed=settings.sample_seed)
    elif bundled and _is_file(settings.other_stimuli):
        settings = settings.model_copy(update={"factor": [], "swap": None, "meaning": ANSWER})
    factors = list(settings.factor or (bundled.crossing if bundled else ()))
    if settings.swap and column_name(settings.swap) not in map(column_name, factors):
        factors.insert(0, settings.swap)
    if not factors and not (factors := list(load_stimuli(source, regions=settings.region).factors)):
        raise PragmaprobeError(
            f"Name the columns in which an item's rows differ with --factor, and the one to swap with --swap; {source} "
            "has no factors of its own."
        )
    separator = unescaped(settings.context_separator)
    stimuli = load_stimuli(
        source, factors=factors, regions=settings.region, context_separator=separator, data_dir=settings.data_dir
    )
    stimuli = sample_items(stimuli, limit, settings.sample_seed) if limit else stimuli
    other_ask = unescaped(settings.other_ask) if is_main else None
    return crossed_items(stimuli, settings.swap or factors[0], settings.meaning, unescaped(settings.ask), other_ask)


def _is_file(source: str | None) -> bool:
    return source is not None and source.lower() != "none" and not crossed_sets.named(origin(source))


def _default_regions(crossed: CrossedItems) -> list[str]:
    """Without an ask, the text's last token is the prompt's."""
    rows = crossed.stimuli.stimuli
    has = {
        MARKED: all(len(each.marks) == 1 for each in rows),
        CONTEXT: all(each.context for each in rows),
        TEXT: any(crossed.question.asks),
        LAST: True,
    }
    return [name for name, is_there in has.items() if is_there]


def _other_phenomenon(settings: TraceSettings, whole: CrossedItems, rows: int) -> CrossedItems | None:
    """As many rows as a direction of the main set is fitted on, so that neither is the noisier."""
    named, own = settings.other_stimuli, set(map(plain, whole.stimuli.texts))
    if named and named.lower() == "none":
        return None
    for source in [named] if named else ["ironic_remarks", "indirect_answers"]:
        if own.isdisjoint(map(plain, _crossed(settings, source, None, is_main=False).stimuli.texts)):
            return _crossed(settings, source, max(rows, 8), is_main=False)
    if named:
        raise PragmaprobeError(f"--other-stimuli {named} shares rows with {whole.stimuli.name}; take them out of it.")
    return None


def _subject(
    settings: TraceSettings,
    model: LocalModel,
    crossed: CrossedItems,
    regions: Sequence[Region],
    other: CrossedItems | None,
) -> Subject:
    [prompter], meta_model = model.prompters.values(), model.meta_model
    if settings.rank > meta_model.width:
        raise PragmaprobeError(
            f"--rank {settings.rank} is more than the {meta_model.width} dimensions of {model.name}."
        )
    rows = tokenized_rows(prompter, crossed, crossed.question, regions, bos=settings.bos)
    asked = None
    if crossed.other_question:
        asked = tokenized_rows(prompter, crossed, crossed.other_question, regions, bos=settings.bos)
    subject = Subject(
        model, _layers(settings, model), rows, with_arbitrary_answers(rows, prompter, crossed), asked, None
    )
    if other is None:
        return subject
    try:
        common = find_regions(other.stimuli, [each.name for each in regions if each.name in _COMMON_REGIONS])
        return replace(
            subject, other_phenomenon=tokenized_rows(prompter, other, other.question, common, bos=settings.bos)
        )
    except PragmaprobeError:
        # A model that cannot read our English can still be traced on its own language. The page says what is skipped.
        if settings.other_stimuli:
            raise
        return subject


def _layers(settings: TraceSettings, model: LocalModel) -> list[int]:
    depth = model.meta_model.depth
    if not settings.layers:
        return sorted({math.ceil(depth * step / DEFAULT_LAYERS) for step in range(1, DEFAULT_LAYERS + 1)})
    return sorted({layer for text in settings.layers for layer in _named_layers(text, depth, model.name)})


def _named_layers(text: str, depth: int, model: str) -> Iterator[int]:
    """Layer 0, the first block's input, can be patched, though it is no block."""
    text = text.strip().lower()
    if text == "all":
        text = f"0-{depth}"
    if text == "0" or text.startswith("0-"):
        yield 0
        text = text[1:] and f"1{text[1:]}"
    if text:
        blocks = LayerRange.parse(text)
        blocks.require_within(depth, model)
        yield from range(blocks.first, blocks.last + 1)


def caveats(inputs: Inputs) -> dict[str, str]:
    """By model, what its tokenizer cannot spell."""
    notes = {
        each.name: unknown_note(each.model.meta_model, [own.prompt for own, _ in each.rows.answers], "rows")
        for each in inputs.subjects
    }
    return {name: note for name, note in notes.items() if note}
