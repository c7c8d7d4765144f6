"""Say who won, by which listener, and what the result cannot show."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, where
from pragmaprobe.findings.training import ended_in_warmup, rising_loss, search_sentences, too_long
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.views import interval
from pragmaprobe.sentences import listed, paragraphs

FEW_TARGETS = 200
OFTEN_CUT = 0.1
TELLING = 0.1


def game_finding(tables: Tables, record: Mapping[str, Any]) -> str:
    seed = tables["recall"]["seed"].min()
    recall = where(tables["recall"], seed=seed, distractors="random", k=1)
    wins, arms = where(tables["wins"], seed=seed, distractors="random"), tables["arms"]
    first = recall.iloc[0]
    opening = [
        "Training ended inside its warm-up." if ended_in_warmup(arms) else "",
        rising_loss(tables["training"]),
        f"Tuned on {arms['questions'].iloc[0]} pairs, and tested on {first['n']} images, each in a random pool of "
        f"{first['pool']}, where chance is {100 * first['chance']:.1f}%.",
    ]
    by_listener = []
    for listener, own in recall.groupby("listener", sort=False):
        # The reranker consulted the first listener on these very pools, so that one cannot test it.
        unfair = ["rerank"] if listener == record["pairs_chosen_by"] else []
        levels = [
            f"{row.speaker} {100 * row.recall:.0f}%" + (" (with this listener's help)" if row.speaker in unfair else "")
            for row in own.itertuples()
        ]
        fair = wins[~wins["speaker"].isin(unfair) & ~wins["versus"].isin(unfair)]
        verdicts = list(_verdicts(where(fair, listener=listener)))
        by_listener.append(
            [
                f"With the listener {listener}{role(listener, record)}, recall at 1 is: {', '.join(levels)}.",
                f"By win rate, {listed(verdicts)}."
                if verdicts
                else f"No speaker{' without such help' if len(fair) < len(wins) else ''} significantly beats another.",
                *verdict_sentences(where(fair, listener=listener), "win rates by this listener"),
            ]
        )
    lengths = [
        f"{row.speaker} {row.words:.1f}" + (f" ({row.cut_off:.0%} cut off)" if row.cut_off > OFTEN_CUT else "")
        for row in recall.drop_duplicates("speaker").itertuples()
    ]
    sentences = [*_fairness(tables), too_long(arms)]
    if known := tables["data"]["trained_on"].sum():
        sentences.append(f"Left out as training images of the speaker: {known} test images.")
    sentences.append(f"Mean words in a caption: {', '.join(lengths)}.")
    if set(recall["listener"]) == {record["pairs_chosen_by"]}:
        sentences.append("No other listener checks the one that chose the pairs, so a gain may be peculiar to it.")
    if first["n"] < FEW_TARGETS:
        reach = 100 * recall[["low", "high"]].sub(recall["recall"], axis=0).abs().max(axis=None)
        sentences.append(f"So few images show only large effects: a recall is uncertain by up to {reach:.0f} points.")
    return paragraphs(opening, *by_listener, sentences)


def _fairness(tables: Tables) -> Iterator[str]:
    """What could favour one objective: a rate that suits it better, and pairs that length gives away."""
    if "search" in tables:
        chosen = tables["search"][tables["search"]["chosen"]]
        rates = [f"{row.learning_rate:g} for {row.speaker}" for row in chosen.itertuples()]
        yield f"The search on {chosen['n'].max():.0f} dev images chose a learning rate of {listed(rates)}."
    yield from search_sentences(tables["arms"], tables.get("search"), "speaker")
    if "chosen_tokens" in (pairs := tables["pairs"]):
        longer, shorter = ((sign * (pairs["chosen_tokens"] - pairs["rejected_tokens"]) > 0).sum() for sign in (1, -1))
        if abs(longer - shorter) > max(1, TELLING * len(pairs)):
            side = "longer" if longer > shorter else "shorter"
            most = f"{max(longer, shorter)} of {len(pairs)} pairs"
            yield f"The chosen caption is the {side} in {most}, so DPO can learn length."
    if told := tables["data"]["told_by_length"].sum():
        yield f"Left out, so that length does not give the pairs away: {told} training images."


def role(listener: str, record: Mapping[str, Any]) -> str:
    [speaker] = record["models"].values()
    own = record["listeners"][listener].get("weights_hash") == speaker["weights_hash"]
    roles = {"is the speaker's own base model": own, "chose the pairs": listener == record["pairs_chosen_by"]}
    clauses = [words for words, holds in roles.items() if holds]
    return f", which {listed(clauses)}" if clauses else ""


def _verdicts(wins: pd.DataFrame) -> Iterator[str]:
    for row in wins[wins["reliable"]].itertuples():
        ahead = row.win_rate > 0.5
        rate = (row.win_rate, row.low, row.high) if ahead else (1 - row.win_rate, 1 - row.high, 1 - row.low)
        winner, loser = (row.speaker, row.versus) if ahead else (row.versus, row.speaker)
        yield f"{winner} beats {loser} ({interval([100 * value for value in rate], '.0f')}%)"
