"""What can go wrong in a set of stimuli before any model has read it."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import stats

from pragmaprobe.analysis.design import Design, Factor
from pragmaprobe.analysis.intervals import ALPHA
from pragmaprobe.analysis.item_effects import Pairing
from pragmaprobe.analysis.power import POWER, items_needed
from pragmaprobe.analysis.probing import accuracy, fit
from pragmaprobe.analysis.resampling import resample
from pragmaprobe.analysis.splits import holding_out, obstacle
from pragmaprobe.analysis.words import bag_of_words, words_of
from pragmaprobe.data.questions import plain
from pragmaprobe.data.regions import named_rows
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.errors import excerpt
from pragmaprobe.sentences import listed

LARGE, MEDIUM = 0.8, 0.5
"""Cohen's sizes of an effect, in standard deviations."""
_WORDS_NAMED = 6
_MENDS = {
    "length": "Match the lengths of an item's versions.",
    "single words": "Use each telling word in every level, or vary it from item to item.",
    "the context alone": "Let each kind of context occur with every level.",
    "the text alone": "Let each kind of text occur with every level.",
}


@dataclass(frozen=True)
class Check:
    check: str
    passes: bool
    summary: str
    """What was found, and what to mend."""
    words: Sequence[str] = ()
    """Of the stimuli, and so kept apart for a run that hides its texts."""

    @property
    def detail(self) -> str:
        return self.summary + (f" The most telling words: {', '.join(map(excerpt, self.words))}." if self.words else "")


def complete_items(stimuli: StimulusSet, design: Design) -> Check:
    pairing, name = Pairing(design), "every item has every condition"
    between = [factor.name for factor in pairing.between]
    if not pairing.within:
        return Check(
            name,
            False,
            f"No item has several levels of {listed(between)}, so no test can be paired. If rows are versions of one "
            "item, give them the same name in a column 'item'.",
        )
    if not len(pairing.incomplete):
        unpaired = f" The items differ in {listed(between)}, whose tests are not paired." if between else ""
        return Check(name, True, f"All {design.groups.max() + 1:,} items have all their conditions.{unpaired}")
    named = []
    for group in pairing.incomplete[:_WORDS_NAMED]:
        rows = np.flatnonzero(design.groups == group)
        wanted = np.flatnonzero(pairing.lists == pairing.lists[design.cells[rows[0]]])
        lacking = [design.cell_names[cell] for cell in np.setdiff1d(wanted, design.cells[rows])]
        fault = f"lacks {listed(lacking)}" if lacking else f"varies in {listed(between)}, as most items do not"
        named.append(f"the item {excerpt(stimuli.groups[rows[0]])} ({named_rows(stimuli, rows[:1].tolist())}) {fault}")
    count = f"Incomplete items: {len(pairing.incomplete)}"
    return Check(name, False, f"{count}; {'; '.join(named)}. Add the rows, or mend their labels.")


def no_repeats(stimuli: StimulusSet) -> Check:
    rows, name = defaultdict(list), "no row repeats in another item or condition"
    for row, each in enumerate(stimuli.stimuli):
        rows[plain(each.prompt(bare=True))].append(row)

    def differ(own: list[int]) -> bool:
        alike = [stimuli.stimuli[row] for row in own]
        by_text = {plain(each.prompt()): each.levels for each in alike}
        return len({each.group for each in alike}) > 1 or any(
            by_text[plain(each.prompt())] != each.levels for each in alike
        )

    if not (repeated := [own for own in rows.values() if len(own) > 1 and differ(own)]):
        return Check(name, True, "No wording occurs in two items, or under two conditions.")
    named = "; ".join(named_rows(stimuli, own) for own in repeated[:_WORDS_NAMED])
    mend = "Reword or remove one of each. Until then, items that share a row count as one."
    return Check(name, False, f"Wordings that repeat: {len(repeated)}, as in {named}. {mend}")


def enough_items(design: Design, tests: int) -> Check:
    items, large, medium = (
        design.count_in_cells(design.groups).min(),
        *(items_needed(d, tests) for d in (LARGE, MEDIUM)),
    )
    needs = (
        f"There are {items:,} items in each condition. For an {POWER:.0%} chance in a paired test, corrected for "
        f"{tests} {'test' if tests == 1 else 'tests'}, a large effect ({LARGE} standard deviations) needs {large}, "
        f"and a medium one ({MEDIUM}) {medium}."
    )
    return Check(
        "there are enough items", bool(items >= large), needs + ("" if items >= large else " Write more items.")
    )


def giveaways(stimuli: StimulusSet, design: Design, seed: int) -> Iterator[Check]:
    """Whether each factor can be told with no model, on unseen items. All these tests are corrected together."""
    if why := obstacle(design, "group"):
        yield Check("the factors cannot be told from the words", False, f"Not tested, as {why}. Write more items.")
        return
    rows = stimuli.stimuli
    sources = {"length": [], "single words": stimuli.texts}
    if any(each.context for each in rows):
        sources |= {
            "the context alone": [each.context for each in rows],
            "the text alone": [each.text for each in rows],
        }
    folds, resamples = holding_out(design, "group", seed), resample(design, seed)
    alpha = ALPHA / (len(sources) * len(design.factors))
    for source, texts in sources.items():
        features = bag_of_words(texts) if texts else _lengths(stimuli, design)
        for factor in design.factors:
            hits = fit("linear", features, factor.codes, design.cells, folds, scale=not texts).hits(features)
            score, chance = accuracy(hits, resamples, alpha), 1 / len(factor.levels)
            share, is_told = score.value[0], bool(score.low[0] > chance or score.value[0] == 1)
            found = f"From {source}, a probe gets {share:.0%} of unseen items right, where chance is {chance:.0%}."
            mend = f" A result for this factor may rest on that. {_MENDS[source]}" if is_told else ""
            words = _telling_words(texts, factor) if is_told else []
            yield Check(f"{factor.name} cannot be told from {source}", not is_told, found + mend, words)


def _lengths(stimuli: StimulusSet, design: Design) -> np.ndarray:
    """In words and in characters. Within an item they count from its own mean, as a paired test sees them."""
    parts = [(each.context, each.text) for each in stimuli.stimuli]
    lengths = np.array([[count for part in own for count in (len(words_of(part)), len(part))] for own in parts], float)
    sizes = np.bincount(design.groups)[:, None]
    means = np.transpose([np.bincount(design.groups, column) for column in lengths.T]) / sizes
    return np.hstack([lengths, lengths - means[design.groups]])[:, None, :]


def _telling_words(texts: Sequence[str], factor: Factor) -> list[str]:
    """Those whose presence departs most from the levels' shares, by Pearson's chi-square."""
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for text, level in zip(texts, factor.codes.tolist(), strict=False):
        for word in dict.fromkeys(words_of(text)):
            counts[word][level] += 1
    shares = np.bincount(factor.codes) / len(factor.codes)

    def departure(word: str) -> float:
        expected = shares * counts[word].total()
        return float(np.sum(([counts[word][level] for level in range(len(shares))] - expected) ** 2 / expected))

    threshold = stats.chi2.isf(ALPHA, len(shares) - 1)
    return [word for word in sorted(counts, key=departure, reverse=True)[:_WORDS_NAMED] if departure(word) > threshold]
