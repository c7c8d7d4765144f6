"""Have a judge score each answer beside its gold, in both orders."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import product

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from pragmaprobe.evaluation.rubrics import HIGHEST, LOWEST, Comparison, Rubric, parse_scores
from pragmaprobe.models.entailment import Entailer
from pragmaprobe.models.generation.local import LocalRespondent
from pragmaprobe.models.generation.replies import Reply, ReplyStore, Respondent, Sampling
from pragmaprobe.models.model import Model
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.question_prompts import answer_branches
from pragmaprobe.models.scoring import score_branches
from pragmaprobe.progress import Advance

ORDERS = (0, 1)
SCALE = np.arange(LOWEST, HIGHEST + 1)
TOO_LONG, NO_REPLY, REFUSED = "too long for the judge", "no reply", "refused: "


@dataclass(frozen=True)
class Verdict:
    comparison: int
    order: int
    score: float = np.nan
    gold_score: float = np.nan
    fault: str = ""
    """Why it is unscored."""
    reason: str = ""
    mass: float = np.nan
    """The probability that a local judge puts on the ten replies together."""
    applied: str = ""
    """The sampling settings of a written verdict."""


def written_prompts(rubric: Rubric, comparisons: Sequence[Comparison]) -> list[str]:
    return [rubric.prompt(comparison, order) for comparison, order in product(comparisons, ORDERS)]


def written_verdicts(
    judge: Respondent,
    rubric: Rubric,
    comparisons: Sequence[Comparison],
    sampling: Sampling,
    store: ReplyStore,
    advance: Advance,
) -> list[Verdict]:
    prompts = written_prompts(rubric, comparisons)
    fitting = [
        text for text in prompts if not isinstance(judge, LocalRespondent) or _fits(judge.model, judge.ids(text))
    ]
    replies = dict(zip(fitting, judge.replies(fitting, sampling, store, advance), strict=True))
    places = product(range(len(comparisons)), ORDERS)
    return [_read(Verdict(*place), replies.get(text)) for place, text in zip(places, prompts, strict=True)]


def scale_branches(prompter: Prompter, rubric: Rubric, comparison: Comparison, order: int) -> list[Branches]:
    """For answer A and then B, the ten whole replies. Without its terminator, "1" would hold all of "10"."""
    ends_turn = prompter.frame is not None or prompter.encoder_decoder
    replies = [str(score) if ends_turn else f"{score}\n" for score in SCALE]
    found = [answer_branches(prompter, rubric.prompt(comparison, order, slot), replies, "\nScore:") for slot in "AB"]
    end = (prompter.end_token,) if ends_turn else ()
    return [replace(each, options=tuple(option + end for option in each.options)) for each in found]


def expected_verdicts(
    model: Model, prompter: Prompter, rubric: Rubric, comparisons: Sequence[Comparison], advance: Advance
) -> list[Verdict]:
    """Each score is the expectation over the ten replies, renormalised, so it never fails to parse."""
    places = list(product(range(len(comparisons)), ORDERS))
    asked = {place: scale_branches(prompter, rubric, comparisons[place[0]], place[1]) for place in places}
    fitting = [
        place
        for place, pair in asked.items()
        if all(_fits(model, each.prompt + max(each.options, key=len)) for each in pair)
    ]
    branches = [each for place in fitting for each in asked[place]]
    logprobs = score_branches(model, branches, advance=advance).logprobs if branches else []
    verdicts = {place: Verdict(*place, fault=TOO_LONG) for place in places}
    for (index, order), pair in zip(fitting, np.reshape(logprobs, (-1, 2, len(SCALE))), strict=True):
        score, gold_score = (softmax(pair, axis=1) @ SCALE)[:: -1 if order else 1].tolist()
        mass = float(np.exp(logsumexp(pair, axis=1)).mean())
        verdicts[index, order] = Verdict(index, order, score, gold_score, mass=mass)
    return list(verdicts.values())


def entailment_verdicts(entailer: Entailer, comparisons: Sequence[Comparison], advance: Advance) -> list[Verdict]:
    """The probability that the answer entails the gold, out of 1. The scenario is not shown, and there is no order."""
    chances = entailer.probabilities([(each.answer, each.gold) for each in comparisons], advance)
    return [
        Verdict(index, 0, fault=TOO_LONG) if np.isnan(chance) else Verdict(index, 0, float(chance), 1.0)
        for index, chance in enumerate(chances)
    ]


def verdict_table(keys: pd.DataFrame, verdicts: Sequence[Verdict]) -> pd.DataFrame:
    """`keys` has a row for each comparison."""
    table = pd.DataFrame(map(asdict, verdicts))
    return pd.concat([keys.iloc[table.pop("comparison")].reset_index(drop=True), table], axis=1)


def both_orders(verdicts: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Average the orders. One order alone would bring the judge's bias with it, so an answer needs both.

    `order_effect` is how much more the first place gets than the second, in points.
    """
    lead = (verdicts["score"] - verdicts["gold_score"]) * (1 - 2 * verdicts["order"])
    groups = verdicts.assign(order_effect=lead).groupby(list(keys), sort=False, dropna=False)
    means = groups[["score", "gold_score", "order_effect"]].mean(skipna=False)
    return means.assign(order_effect=means["order_effect"].where(groups.size() == len(ORDERS))).reset_index()


def _read(verdict: Verdict, reply: Reply | None) -> Verdict:
    if reply is None:
        return replace(verdict, fault=TOO_LONG)
    if refusal := reply.applied.get("refused"):
        return replace(verdict, fault=REFUSED + refusal)
    verdict = replace(verdict, applied=json.dumps(reply.applied, sort_keys=True))
    if (scores := parse_scores(reply.text, cut_off=reply.cut_off)) is None:
        fault = "cut off" if reply.cut_off else "no two scores on the first line" if reply.text.strip() else NO_REPLY
        return replace(verdict, fault=fault, reason=reply.text)
    score, gold_score = scores[:: -1 if verdict.order else 1]
    return replace(verdict, score=score, gold_score=gold_score, reason=reply.text)


def _fits(model: Model, ids: Sequence[int]) -> bool:
    return len(ids) <= (model.anatomy.context_length or len(ids))
