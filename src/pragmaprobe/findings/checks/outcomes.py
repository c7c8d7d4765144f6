"""A check, and how tests decide its outcome."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, INCONCLUSIVE, NO_EFFECT
from pragmaprobe.sentences import at_layers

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


def shown(claim: str, results: Iterable[bool], things: str, refuted: Iterable[bool] = (False,)) -> Check:
    """For a claim that an interval can show. It fails only if every interval lies on the other side."""
    found = list(map(bool, results))
    unshown: Outcome = "failed" if all(refuted) else "inconclusive"
    outcome: Outcome = "passed" if all(found) else "in part" if any(found) else unshown
    return Check(claim, outcome, f"Shown for {sum(found)} of {len(found)} {things}." if len(found) > 1 else "")


def tested(claim: str, tests: pd.DataFrame, things: str, change: str | pd.Series | None = "difference") -> Check:
    """For tests with verdicts. The claim needs an effect above zero in `change`, or with None on either side.

    It fails only where every test shows no effect, or the opposite one.
    """
    wins, losses = _sides(tests, change)
    outcome: Outcome = "passed" if wins.all() else "in part" if wins.any() else _without_a_win(tests, losses)
    counts = {
        "significant": wins,
        "significant the other way": losses,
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
    """A band covers all the layers at once, so an effect at any of them passes, unless another has the opposite one."""
    wins, losses = _sides(tests, change)
    outcome: Outcome = _without_a_win(tests, losses) if not wins.any() else "in part" if losses.any() else "passed"
    sides = {"Significant": wins, "Significant the other way": losses}
    found = [f"{words} {at_layers(tests.loc[rows, 'layer'])}." for words, rows in sides.items() if rows.any()]
    return Check(claim, outcome, " ".join(found) or "Not significant at any layer.")


def between_models(tests: pd.DataFrame, rival: str) -> pd.DataFrame:
    """Without the tests between two formats of one model."""
    return tests[tests["model"] != tests[rival]] if len(tests) else tests


def _sides(tests: pd.DataFrame, change: str | pd.Series | None) -> tuple[pd.Series, pd.Series]:
    effects = tests["verdict"] == EFFECT
    is_up = True if change is None else (tests[change] if isinstance(change, str) else change) > 0
    return effects & is_up, effects & ~(effects & is_up)


def _without_a_win(tests: pd.DataFrame, losses: pd.Series) -> Outcome:
    return "failed" if (losses | (tests["verdict"] == NO_EFFECT)).all() else "inconclusive"
