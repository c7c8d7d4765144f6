"""A check, and how tests decide its outcome."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, INCONCLUSIVE, NO_EFFECT
from pragmaprobe.sentences import where_it_holds

Outcome = Literal["passed", "in part", "failed", "inconclusive", "not run"]


class Check(NamedTuple):
    claim: str
    """What is true if the check is passed."""
    outcome: Outcome
    detail: str = ""


def holds(claim: str, results: Iterable[bool], things: str, advice: str = "") -> Check:
    """For a fact that needs no test, in each of several cases. `advice` is given where it fails in any."""
    found = list(map(bool, results))
    outcome: Outcome = "passed" if all(found) else "in part" if any(found) else "failed"
    count = f"True of {sum(found)} of {len(found)} {things}." if len(found) > 1 else ""
    return Check(claim, outcome, " ".join(filter(None, (count, "" if all(found) else advice))))


def shown(claim: str, results: Iterable[bool], things: str) -> Check:
    """For a claim that an interval can show, and that is not refuted where it does not."""
    found = list(map(bool, results))
    outcome: Outcome = "passed" if all(found) else "in part" if any(found) else "inconclusive"
    return Check(claim, outcome, f"Shown for {sum(found)} of {len(found)} {things}." if len(found) > 1 else "")


def tested(claim: str, tests: pd.DataFrame, things: str, change: str | pd.Series | None = "difference") -> Check:
    """For tests with verdicts. The claim needs an effect above zero in `change`, or with None on either side.

    It fails only where every test shows no effect, or the opposite one.
    """
    wins, losses = _sides(tests, change)
    outcome: Outcome = "passed" if wins.all() else "in part" if wins.any() else _without_a_win(tests, losses)
    counts = {
        "significant": wins,
        "significant in the other direction": losses,
        "too small to matter": tests["verdict"] == NO_EFFECT,
        "inconclusive": tests["verdict"] == INCONCLUSIVE,
    }
    found = {words: int(rows.sum()) for words, rows in counts.items() if rows.any()}
    if len(tests) == 1:
        return Check(claim, outcome, f"The effect is {next(iter(found))}." if outcome == "failed" else "")
    if len(found) == 1:
        return Check(
            claim, outcome, f"{'Both' if len(tests) == 2 else f'All {len(tests)}'} {things} are {next(iter(found))}."
        )
    return Check(
        claim, outcome, f"Of {len(tests)} {things}: {', '.join(f'{n} {words}' for words, n in found.items())}."
    )


def tested_by_layer(claim: str, tests: pd.DataFrame, change: str | pd.Series | None) -> Check:
    """A band covers all the layers at once, so an effect at any of them passes."""
    wins, losses = _sides(tests, change)
    detail = where_it_holds("significant", tests.loc[wins, "layer"])
    return Check(claim, "passed" if wins.any() else _without_a_win(tests, losses), f"{detail.capitalize()}.")


def _sides(tests: pd.DataFrame, change: str | pd.Series | None) -> tuple[pd.Series, pd.Series]:
    effects = tests["verdict"] == EFFECT
    is_up = True if change is None else (tests[change] if isinstance(change, str) else change) > 0
    return effects & is_up, effects & ~(effects & is_up)


def _without_a_win(tests: pd.DataFrame, losses: pd.Series) -> Outcome:
    return "failed" if (losses | (tests["verdict"] == NO_EFFECT)).all() else "inconclusive"
