"""Put numbered options to a model, and turn its scores or its replies into answers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from pragmaprobe.data.dialogues import reworded
from pragmaprobe.data.questions import Listing
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.evaluation.choice_parser import parse_choice
from pragmaprobe.evaluation.multiple_choice import Rule, grade_options
from pragmaprobe.models.generation.replies import RAW_CUE, Reply
from pragmaprobe.models.prompts import Branches, Prompter
from pragmaprobe.models.question_prompts import answer_branches, cue_branches
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.models.unknown import unknown_token

RULES: tuple[Rule, ...] = ("symbol", "sum", "per_token", "pmi")
INSTRUCTION = "Choose the best option, and answer with its number alone."
MOST_SYMBOLS = 9
"""With ten options, "1" is also the start of "10"."""


def listed_prompt(listing: Listing, examples: Sequence[Listing] = ()) -> str:
    """Ask a question with its numbered options. A set's published prompt has no place for examples; ours does."""
    if listing.published and not examples:
        return listing.published
    solved = [f"{example.text}{RAW_CUE} {example.gold + 1}" for example in examples]
    return reworded(listing.text, lambda asked: "\n\n".join((INSTRUCTION, *solved, asked)))


def unlisted_prompt(listing: Listing, examples: Sequence[Listing] = ()) -> str:
    """Ask a question without showing its options."""
    solved = [f"{example.question.text}{RAW_CUE} {example.options[example.gold]}" for example in examples]
    return reworded(listing.question.text, lambda asked: "\n\n".join((*solved, asked)))


@dataclass(frozen=True)
class ScoringRequest:
    """What one rule has a model score. Under `pmi`, the options after the bare cue follow those after the questions."""

    rule: Rule
    listings: Sequence[Listing]
    branches: Sequence[Branches]
    unknown_token: int | None = None

    def count(self, logprobs: Sequence[Sequence[float]]) -> dict[str, pd.DataFrame]:
        """Tabulate the answers and the options, from the log-probabilities of the branches."""
        answers, options = [], []
        for index, listing in enumerate(self.listings):
            branch, sums = self.branches[index], logprobs[index]
            priors = logprobs[len(self.listings) + index] if self.rule == "pmi" else ()
            lot = [listing.question.item, listing.order]
            graded = grade_options(self.rule, branch, sums, listing.gold, lot, priors)
            tokens, scores, best = graded.tokens, graded.scores, graded.best
            answers.append(
                _answer(listing, best.choice)
                | {"correct": best.correct, "mass": float(np.exp(logsumexp(sums))), "tied": best.tied}
                | {"unknown": int(self.unknown_token in sum(branch.options, branch.prompt))}
            )
            options += [
                {"item": listing.question.item, "order": listing.order, "number": place + 1}
                | {"option": listing.shown[place] + 1, "tokens": int(tokens[place]), "logprob": float(sums[place])}
                | {"score": float(scores[place]), "probability": float(probability)}
                for place, probability in enumerate(softmax(scores))
            ]
        return {"answers": _frame(answers), "options": pd.DataFrame(options)}


def scoring_request(
    rule: Rule, prompter: Prompter, listings: Sequence[Listing], examples: Sequence[Listing] = ()
) -> ScoringRequest:
    """Lay out what a rule needs scored. Those that score an option's text show no list, and need only one order."""
    unknown = unknown_token(prompter.model)
    if rule == "symbol":
        return ScoringRequest(rule, listings, [_symbols(prompter, listing, examples) for listing in listings], unknown)
    first = [listing for listing in listings if listing.order == 0]
    branches = [answer_branches(prompter, unlisted_prompt(each, examples), each.options) for each in first]
    if rule == "pmi":
        branches += [cue_branches(prompter, each.options) for each in first]
    return ScoringRequest(rule, first, branches, unknown)


def first_line(reply: str) -> str:
    return reply.lstrip().partition("\n")[0]


def read_replies(
    listings: Sequence[Listing], replies: Sequence[Reply], own_part: Callable[[str], str] = str
) -> dict[str, pd.DataFrame]:
    """Tabulate the options that written replies name. A reply that names none is wrong.

    `own_part` trims raw text, where a model invents more questions.
    """
    answers = []
    for listing, reply in zip(listings, replies, strict=True):
        final = after_thinking(reply.text)
        text = own_part(final)
        choice = parse_choice(text, listing.options, cut_off=reply.cut_off and text.lstrip() == final.lstrip())
        lengths = {"cut_off": int(reply.cut_off), "prompt_tokens": reply.prompt_tokens, "reply_tokens": reply.tokens}
        answers.append(_answer(listing, choice) | lengths)
    table = _frame(answers).astype(dict.fromkeys(("cut_off", "prompt_tokens", "reply_tokens"), "Int64"))
    return {"answers": table, "replies": table[["item", "order", "choice"]].assign(reply=[r.text for r in replies])}


def _symbols(prompter: Prompter, listing: Listing, examples: Sequence[Listing]) -> Branches:
    if len(listing.options) > MOST_SYMBOLS:
        raise PragmaprobeError(
            f"The question {listing.question.item} has {len(listing.options)} options, and symbol takes at most "
            f"{MOST_SYMBOLS}; name other methods with --method."
        )
    prompter.require_distinct(listing.options)
    text, symbols = listed_prompt(listing, examples), [str(place + 1) for place in range(len(listing.options))]
    return prompter.first_step(text, symbols) if text == listing.published else answer_branches(prompter, text, symbols)


def _answer(listing: Listing, choice: int | None) -> dict[str, Any]:
    """`choice` and `gold` are numbers as shown. `option` is the chosen one's number in the data."""
    question = listing.question
    return {
        "item": question.item,
        "order": listing.order,
        "cluster": question.cluster,
        "phenomenon": question.phenomenon,
        "choice": None if choice is None else choice + 1,
        "correct": int(choice == listing.gold),
        "gold": listing.gold + 1,
        "option": None if choice is None else listing.shown[choice] + 1,
        "choice_type": ""
        if choice is None or not question.option_types
        else question.option_types[listing.shown[choice]],
        "gold_type": question.gold_type,
    }


def _frame(answers: list[dict[str, Any]]) -> pd.DataFrame:
    return pd.DataFrame(answers).astype({"choice": "Int64", "option": "Int64"})
