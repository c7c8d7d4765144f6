"""Say whether a gain needs the situation, and whether answers follow it. In the tables, `series` names each model."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, FROM_CONTEXT, INCONCLUSIVE, NO_EFFECT, WITHOUT_CONTEXT, where
from pragmaprobe.findings.verdicts import detectable_clause
from pragmaprobe.reports.views import amount, interval
from pragmaprobe.sentences import listed

MOST_TO_SPELL_OUT = 4


def gain_sentences(contrasts: pd.DataFrame, place: str) -> Iterator[str]:
    """`contrasts` are those with the base, on one test set."""
    whole, blind, rest = (
        where(contrasts, metric=metric).set_index("series") for metric in ("accuracy", WITHOUT_CONTEXT, FROM_CONTEXT)
    )
    gains = whole[whole["reliable"] & (whole["difference"] > 0)]
    if untested := [
        name for name in gains.index if name not in blind.index or blind["seeds"][name] < gains["seeds"][name]
    ]:
        yield (
            f"On {place}, an earlier pragmaprobe did not test {listed(untested)} without the context; for that "
            "control, use a new --out."
        )
    gains = gains.drop(index=untested)
    if gains.empty:
        return
    largest = gains.index[gains.index.isin(gains["difference"].nlargest(MOST_TO_SPELL_OUT).index)]
    kept = [f"{name} keeps {_kept(blind.loc[name], gains.loc[name])}" for name in largest]
    which = f", in the {len(largest)} largest of {len(gains)} gains" if len(largest) < len(gains) else ""
    yield f"On {place} without the context and the question{which}, {listed(kept)}."

    rest = rest.loc[largest]
    outcomes = {
        "is significant after correction": (rest["verdict"] == EFFECT) & (rest["difference"] > 0),
        "is below zero": (rest["verdict"] == EFFECT) & (rest["difference"] < 0),
        f"is under {amount(rest['bound'].max(), True)}": rest["verdict"] == NO_EFFECT,
        "is inconclusive after correction": rest["verdict"] == INCONCLUSIVE,
    }
    clauses = [
        f"{words} for {listed([f'{name} ({points(row)})' for name, row in rest[own].iterrows()])}"
        for words, own in outcomes.items()
        if own.any()
    ]
    yield f"The rest of the gain, which needs the situation, {'; it '.join(clauses)}."


def points(contrast: pd.Series) -> str:
    """With the interval over seeds and items."""
    return interval(100 * contrast[["difference", "joint_low", "joint_high"]], "+z.1f") + " points"


def pair_sentence(tests: pd.DataFrame, place: str) -> str:
    """`tests` are the rows of `pair_tests` for one test set."""
    users = tests[(tests["verdict"] == EFFECT) & (tests["both_right"] > tests["both_wrong"])]
    counts = [f"{row.series} ({row.both_right:.3g} against {row.both_wrong:.3g})" for row in users.itertuples()]
    outcome = "significantly more pairs both right than both wrong"
    if counts:
        return f"On {place}, the answers follow the context in {listed(counts)}, with {outcome}."
    if (tests["reliable"] & (tests["difference"] > 0)).any():
        return f"On {place}, some runs get {outcome}, but the seeds are too few or too unlike to say that of a method."
    unseen = detectable_clause(tests, True)
    return f"On {place}, no model is shown to use the context, as none gets {outcome}{unseen}."


def _kept(blind: pd.Series, gain: pd.Series) -> str:
    kept = f"{100 * blind['difference']:+z.1f} of its {100 * gain['difference']:+.1f} points"
    if gain["verdict"] != EFFECT:
        kept += " in these runs"
    if pd.isna(blind["share"]):
        return kept
    return f"{kept} ({blind['share']:z.0%}, between {blind['share_low']:z.0%} and {blind['share_high']:z.0%})"
