"""Phrases that the findings share."""

from collections.abc import Iterable, Sequence
from itertools import groupby


def listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def paragraphs(*groups: Iterable[str]) -> str:
    """Make a paragraph of each group of sentences. Empty sentences and groups are left out."""
    return "\n\n".join(filter(None, (" ".join(filter(None, group)) for group in groups)))


def where_it_holds(claim: str, layers: Iterable[int]) -> str:
    """For "above chance": "above chance at layers 3-5", or "not above chance at any layer"."""
    found = list(layers)
    return f"{claim} {at_layers(found)}" if found else f"not {claim} at any layer"


def at_layers(layers: Iterable[int]) -> str:
    """For 3, 4, 5 and 9: "at layers 3-5 and 9"."""
    ordered = sorted(set(map(int, layers)))
    if not ordered:
        return "at no layer"
    runs = [[layer for _, layer in run] for _, run in groupby(enumerate(ordered), lambda pair: pair[1] - pair[0])]
    spans = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return f"at {'layers' if len(ordered) > 1 else 'layer'} {listed(spans)}"
