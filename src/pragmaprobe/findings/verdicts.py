"""Say what the comparisons that found no effect do show, and how small an effect they could have found."""

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, INCONCLUSIVE, NO_EFFECT
from pragmaprobe.reports.views import amount, typical_detectable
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
    return [f"Of the {subject}, {listed(clauses)}{detectable_clause(rest, in_points, unit)}."]


def detectable_clause(tests: pd.DataFrame, in_points: bool, unit: str = "") -> str:
    if pd.isna(detectable := typical_detectable(tests)):
        return ""
    if in_points and detectable > 1:
        return "; the run is too small to detect any effect"
    return f"; the run could detect about {amount(detectable, in_points)}{unit}"
