"""Say what the comparisons that found no effect do show, and how small an effect they could have found."""

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, INCONCLUSIVE, NO_EFFECT
from pragmaprobe.reports.views import amount
from pragmaprobe.sentences import listed


def verdict_sentences(tests: pd.DataFrame, subject: str, *, in_points: bool = True, unit: str = "") -> list[str]:
    """`subject` names the rows, as in "tests against the base". Where all show an effect, there is nothing to add."""
    rest = tests[tests["verdict"] != EFFECT] if len(tests) else tests
    if rest.empty:
        return []
    excluded, unclear = rest[rest["verdict"] == NO_EFFECT], int((rest["verdict"] == INCONCLUSIVE).sum())
    beyond = f"no effect beyond {amount(excluded['bound'].max(), in_points)}{unit}"
    counts = {
        ("shows an effect", "show an effect"): len(tests) - len(rest),
        (f"shows {beyond}", f"show {beyond}"): len(excluded),
        ("is inconclusive", "are inconclusive"): unclear,
    }
    clauses = [f"{count} {words[count > 1]}" for words, count in counts.items() if count]
    # The tests that rule an effect out are often the more sensitive, and would flatter the others.
    detectable = (rest[rest["verdict"] == INCONCLUSIVE] if unclear else rest)["detectable"]
    return [f"Of the {subject}, {listed(clauses)}{detectable_clause(detectable, in_points, unit)}."]


def detectable_clause(detectable: pd.Series, in_points: bool, unit: str = "") -> str:
    known = detectable.dropna()
    if known.empty:
        return ""
    if in_points and known.median() > 1:
        return "; the run is too small to detect any effect"
    return f"; the run could detect about {amount(known.median(), in_points)}{unit}"
