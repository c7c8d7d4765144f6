"""Build the game's tables from the finished parts."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from pragmaprobe.analysis.intervals import proportion_difference, proportion_interval, sign_flip_p
from pragmaprobe.analysis.verdicts import significant_shares
from pragmaprobe.data.tidy import Tables, arm_order, where
from pragmaprobe.evaluation.search_table import search_table
from pragmaprobe.refgame.game import RECALL_AT, log_odds, merit, outcomes, recalled, standing

Parts = Sequence[Mapping[str, Any]]
SPEAKER = ["speaker", "objective", "lora", "layers", "seed"]
_ORDER = ("base", "rerank", "sft", "dpo")


def parts_of(parts: Parts, stage: str) -> list[Mapping[str, Any]]:
    return [part for part in parts if part["key"]["stage"] == stage]


def pairs_table(parts: Parts) -> pd.DataFrame:
    [part] = parts_of(parts, "pairs")
    return pd.DataFrame(part["pairs"])


def game_tables(parts: Parts, images: Sequence[str], absolute: Mapping[str, bool]) -> Tables:
    """`absolute` has an entry for each listener. The base's rows are repeated for each seed."""
    speakers = sorted(
        parts_of(parts, "speaker"),
        key=lambda part: (_ORDER.index(part["key"]["objective"]), arm_order(part["key"]), part["key"]["seed"]),
    )
    seeds = sorted({part["key"]["seed"] for part in speakers} - {None})
    tuned = [part for part in speakers if "arm" in part]
    named = [
        (_named(part["key"], [each["key"] for each in tuned]) | {"seed": seed}, part)
        for seed in seeds
        for part in speakers
        if part["key"]["seed"] in (None, seed)
    ]
    [pools] = (part["pools"] for part in parts_of(parts, "pools"))
    heard = parts_of(parts, "heard")
    captions, trials = [], []
    for key, part in named:
        for kind, said in part["said"].items():
            spoken = pd.DataFrame(
                [key | {"distractors": kind, "image": image} | each for image, each in zip(images, said, strict=True)]
            )
            captions.append(spoken.assign(words=spoken["caption"].str.split().str.len()))
            for listener, is_absolute in absolute.items():
                # A listener that a later command did not name has not heard that command's speakers.
                wanted = part["key"] | {"stage": "heard", "listener": listener}
                for own in (each for each in heard if each["key"] == wanted):
                    judged = _judged(
                        np.array(own["scores"][kind]), np.array(images)[np.array(pools[kind])], is_absolute
                    )
                    trials.append(captions[-1].assign(listener=listener, **judged, cut_by_listener=own["cut"][kind]))
    played, size = pd.concat(trials, ignore_index=True), len(pools["random"][0])
    tables = {
        "recall": pd.DataFrame(_recall(played, size)),
        "wins": pd.concat(_wins(played), ignore_index=True),
        "trials": played.drop(columns=["caption", "tokens", "cut_off"]),
        "captions": pd.concat(captions, ignore_index=True),
        "pools": pd.DataFrame(
            [
                (kind, images[pool[0]], images[other])
                for kind, own in pools.items()
                for pool in own
                for other in pool[1:]
            ],
            columns=["distractors", "image", "distractor"],
        ),
        "pairs": pairs_table(parts),
        "noise_floor": pd.DataFrame(row for part in speakers for row in part.get("noise_floor", ())),
        "arms": pd.DataFrame(key | part["arm"] for key, part in named if "arm" in part),
    }
    for name in ("similarity", "training"):
        tables[name] = pd.DataFrame(key | row for key, part in named for row in part.get(name, ()))
    if tried := parts_of(parts, "search"):
        tables["search"] = _search(tried, tables["arms"])
    return tables


def _search(trials: Parts, arms: pd.DataFrame) -> pd.DataFrame:
    """A trial's `accuracy` is its recall at 1."""
    ordered = sorted(
        trials,
        key=lambda part: (_ORDER.index(part["key"]["objective"]), arm_order(part["key"]), part["key"]["learning_rate"]),
    )
    search = search_table(ordered, arms, SPEAKER[1:-1]).drop(columns="train")
    return arms[SPEAKER[:-1]].drop_duplicates().merge(search)


def _named(key: Mapping[str, Any], arms: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """A tuned speaker is named by its objective, and by whatever else differs between the arms."""
    name = key["objective"]
    if key in arms:
        words = {"lora": f"LoRA {key['lora']}" if key["lora"] else "full", "layers": key["layers"]}
        name = " ".join([name.upper(), *(word for each, word in words.items() if len({arm[each] for arm in arms}) > 1)])
    return {"speaker": name} | {column: key[column] for column in SPEAKER[1:]}


def _judged(scores: np.ndarray, pools: np.ndarray, absolute: bool) -> dict[str, Any]:
    ahead, tied = standing(scores)
    best = (scores == scores.max(1, keepdims=True)).sum(1)
    return {
        "score": merit(scores, absolute),
        "posterior": expit(log_odds(scores)),
        "ahead": ahead,
        "tied": tied,
        "choice": np.where(best == 1, pools[np.arange(len(pools)), scores.argmax(1)], ""),
        "choices": best,
    }


def _recall(played: pd.DataFrame, pool: int) -> Iterator[dict[str, Any]]:
    for values, own in played.groupby(["listener", "distractors", *SPEAKER], sort=False):
        key = dict(zip(["listener", "distractors", *SPEAKER], values, strict=True))
        base = where(played, speaker="base", **{name: key[name] for name in ("listener", "distractors", "seed")})
        targets = np.arange(len(own))
        for k in (k for k in RECALL_AT if k < pool):
            hits, before = (recalled(rows["ahead"].to_numpy(), rows["tied"].to_numpy(), k) for rows in (own, base))
            level, change = proportion_interval(hits, targets), proportion_difference(hits - before, targets)
            row = key | {"k": k, "pool": pool, "chance": k / pool, "n": len(own)}
            row |= {"recall": level.value, "low": level.low, "high": level.high}
            ends = (np.nan,) * 3 if key["speaker"] == "base" else (change.value, change.low, change.high)
            row |= dict(zip(("change", "change_low", "change_high"), ends, strict=True))
            yield row | own[["words", "tokens", "cut_off", "cut_by_listener"]].mean().to_dict()


def _wins(played: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Holm's correction covers the pairs of speakers that one listener heard on one kind of pool."""
    for (listener, kind, seed), own in played.groupby(["listener", "distractors", "seed"], sort=False):
        rows = []
        for (versus, rival), (speaker, first) in combinations(own.groupby("speaker", sort=False), 2):
            # Two runs of one caption can differ by rounding.
            differ = first["caption"].to_numpy() != rival["caption"].to_numpy()
            results = outcomes(first["score"].to_numpy(), rival["score"].to_numpy()) * differ
            targets = np.arange(len(results))
            rate = proportion_interval((results + 1) / 2, targets)
            rows.append(
                {"listener": listener, "distractors": kind, "seed": seed, "speaker": speaker, "versus": versus}
                | {"win_rate": rate.value, "low": rate.low, "high": rate.high}
                | {name: int((results == sign).sum()) for name, sign in (("wins", 1), ("ties", 0), ("losses", -1))}
                | {"words": first["words"].mean(), "versus_words": rival["words"].mean()}
                | {"groups": len(targets), "p": sign_flip_p(results, targets)}
            )
        if rows:
            yield significant_shares(pd.DataFrame(rows)).drop(columns="groups")
