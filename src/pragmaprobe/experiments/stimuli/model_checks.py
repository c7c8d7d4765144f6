"""What `check-items` asks of a model: of its tokenizer, and then of its behaviour."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from pragmaprobe.analysis.design import Design
from pragmaprobe.analysis.intervals import mean_interval
from pragmaprobe.analysis.item_checks import Check
from pragmaprobe.analysis.power import items_needed
from pragmaprobe.analysis.tables.surprisal import condition_tables
from pragmaprobe.analysis.verdicts import SMALLEST_EFFECT
from pragmaprobe.data.readers.stimulus_files import ANSWER, ASK
from pragmaprobe.data.regions import BUILT_IN, MARKED, Region, described, named_rows
from pragmaprobe.data.stimuli import StimulusSet
from pragmaprobe.data.tidy import PSEUDO, SURPRISAL, WORD_MEASURES
from pragmaprobe.data.tokens import Tokens
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.experiments.stimuli.word_tables import Scored, word_tables
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.models.surprisal import Passages
from pragmaprobe.models.unknown import unknown_note
from pragmaprobe.progress import Advance, portion
from pragmaprobe.reports.views import interval


def token_checks(
    stimuli: StimulusSet, regions: Sequence[Region], passages: Sequence[Passages], model: Model, name: str
) -> Iterator[Check]:
    tokens = Tokens.joined([each.tokens for each in passages])
    lost = unknown_note(model, [ids for each in passages for ids in each.ids], "rows")
    found = f"{lost} Use a model that covers this script." if lost else "Its tokenizer knows every character."
    yield Check(f"{name} can spell every row", not lost, found)
    for region in regions:
        faults = dict(sorted(tokens.faults(region.spans, name).items()))
        found = described(stimuli, region.name, faults) or "In every row."
        yield Check(f"{region.name} is whole tokens of {name}", not faults, found)
        if not faults and (region.name == MARKED or region.name not in BUILT_IN):
            counts = np.bincount(tokens.rows[tokens.inside(region.spans)], minlength=len(stimuli))
            yield _alike(stimuli, f"an item's {region.name} is equally many tokens of {name}", counts.tolist())


def answer_branches(stimuli: StimulusSet, prompter: Prompter, ask: str | None) -> dict[int, Branches]:
    """By row: its own answer, and then its item's others. Empty unless the rows have an `ask` and an `answer`."""
    asks = [each.columns.get(ASK, "") if ask is None else ask for each in stimuli.stimuli]
    answers = [each.columns.get(ANSWER, "") for each in stimuli.stimuli]
    if ask is None and not (any(asks) and any(answers)):
        return {}
    if empty := [row for row, answer in enumerate(answers) if not answer]:
        raise PragmaprobeError(f"{stimuli.name}: 'answer' is empty in {named_rows(stimuli, empty)}; fill it in.")
    offered = defaultdict(list)
    for group, answer in zip(stimuli.groups, answers, strict=True):
        offered[group].append(answer)
    options = [list(dict.fromkeys([own, *offered[group]])) for own, group in zip(answers, stimuli.groups, strict=True)]
    rows = enumerate(zip(stimuli.texts, asks, options, strict=True))
    return {row: prompter.branches(text + own, choice) for row, (text, own, choice) in rows}


def answer_lengths(stimuli: StimulusSet, branches: dict[int, Branches], name: str) -> Check:
    counts = [len(each.options[0]) for each in branches.values()]
    return _alike(stimuli, f"an item's answers are equally many tokens of {name}", counts)


def answer_effect(design: Design, branches: dict[int, Branches], model: Model, name: str, advance: Advance) -> Check:
    """A liking for one answer cancels out within an item, so the mean margin is that of the conditions."""
    check, rows = f"{name} prefers each row's own answer", [row for row, own in branches.items() if own.options[1:]]
    if not rows:
        return Check(check, False, "No item has two different answers; give each condition its own.")
    scores = score_branches(model, [branches[row] for row in rows], advance=advance).logprobs
    margins = pd.Series([own[0] - np.mean(own[1:]) for own in scores]) / np.log(2)
    cells = margins.groupby([design.groups[rows], [branches[row].options[0] for row in rows]]).mean()
    by_item = cells.groupby(level=0).mean().to_numpy()
    mean = mean_interval(by_item, np.arange(len(by_item)))
    found = f"Its own answer leads the item's others by {interval(vars(mean).values(), '+.2f')} bits."
    shown = bool(mean.low > 0 and mean.value > SMALLEST_EFFECT)
    size = max(mean.value, 0) / by_item.std(ddof=1) if len(by_item) > 1 and np.ptp(by_item) else np.nan
    return Check(check, shown, found + _needs(size, 1, shown))


def surprisal_effects(
    stimuli: StimulusSet,
    design: Design,
    regions: Sequence[Region],
    passages: Sequence[Passages],
    model: Model,
    name: str,
    advance: Advance,
) -> Iterator[Check]:
    """For each factor, in the region where its effect is clearest."""
    steps = (portion(advance, number, len(passages)) for number in range(len(passages)))
    parts = [Scored(each.tokens, each.scores(model, advance=step)) for each, step in zip(passages, steps, strict=True)]
    rows = word_tables(stimuli, regions, {(name, ""): Scored.joined(parts)})["regions"]
    effects = condition_tables(rows, design).get("effects", pd.DataFrame(columns=["measure", "effect", "p"]))
    effects = effects[effects["measure"].isin([SURPRISAL, PSEUDO])]
    for factor in design.factors:
        check = f"{name} shows an effect of {factor.name}"
        if (own := effects[effects["effect"] == factor.name].dropna(subset="p")).empty:
            yield Check(check, False, "Not tested: too few whole items have a value. A row's first word needs --bos.")
            continue
        row = own.loc[own["p"].idxmin()]
        bits = interval(row[["difference", "low", "high"]], "+z.2f")
        found = f"At {row['region']!r}, {row['contrast']} is {bits} bits of {WORD_MEASURES[row['measure']]}."
        size = abs(row["t"]) / np.sqrt(row["items"]) if abs(row["difference"]) > SMALLEST_EFFECT else np.nan
        yield Check(check, bool(row["reliable"]), found + _needs(size, len(effects), row["reliable"]))


def _needs(size: float, tests: int, is_shown: bool) -> str:
    """`size` is in standard deviations over items."""
    verdict = "" if is_shown else " That is not significant: try a larger model, or more items."
    if not size > 0:
        return verdict
    return f"{verdict} An effect of the size seen here would need about {items_needed(size, tests):,} items."


def _alike(stimuli: StimulusSet, check: str, counts: Sequence[int]) -> Check:
    rows = pd.Series(counts).groupby(stimuli.groups, sort=False)
    firsts = [int(own.index[0]) for _, own in rows if own.nunique() > 1]
    if not firsts:
        return Check(check, True, "In every item.")
    mend = "More tokens mean a lower probability, so match them where you can."
    return Check(check, False, f"Items that differ: {len(firsts)}, beginning in {named_rows(stimuli, firsts)}. {mend}")
