"""Say whether each model tells the contexts apart, and only then what the edits did."""

from collections.abc import Sequence

import pandas as pd

from pragmaprobe.analysis.effects import FEWEST_SHUFFLES
from pragmaprobe.data.tidy import Tables, rows_of, where
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.intervene_page import conditions
from pragmaprobe.reports.views import interval
from pragmaprobe.sentences import at_layers, listed, paragraphs

_EDITS = {
    "steer": ("steering", "raised the margin of the implied reading", "lowered the margin of the implied reading"),
    "erase": ("erasure", "widened the separation", "narrowed the separation"),
    "patch": ("patching it alone", "recovered a part of the separation", "worked against the other context"),
}
_LEAST_SHARE = 0.05


def intervene_finding(tables: Tables, levels: Sequence[str]) -> str:
    """The models that do not tell the contexts apart come first. `levels` are those of the stimuli's intent."""
    found = sorted(conditions(tables), key=lambda each: bool(each[2]["separation"]["reliable"].iloc[0]))
    return paragraphs(*(_sentences(name, own, levels) for name, _, own in found))


def _sentences(name: str, tables: Tables, levels: Sequence[str]) -> list[str]:
    [row] = tables["separation"].itertuples()
    size = f"a separation of {interval((row.separation, row.low, row.high), '+.2f')} nats in {row.pairs} held-out pairs"
    grafts = tables["graft"].groupby("tuned", sort=False) if "graft" in tables else []
    closing = [_graft(where(rows, metric="margin")) for _, rows in grafts]
    if not row.reliable:
        lack = f"{name} does not significantly tell the two contexts apart ({size})"
        return [f"{lack}, so no edit of its states can show that it uses intent.", *closing]
    sentences = [f"{name} tells the two contexts apart, with {size}."]
    for source, claims in tables["claims"].groupby("source", sort=False) if "claims" in tables else ():
        if (shuffles := claims["shuffles"].min()) < FEWEST_SHUFFLES:
            sentences.append(
                f"The tests of the direction from the {source} are inconclusive: they have {shuffles} shuffles of the "
                f"labels, and a verdict needs {FEWEST_SHUFFLES}. Raise --shuffles in a new --out, or add groups."
            )
            sentences += _checks(rows_of(tables, "erasure", source=source, direction="intent"))
            continue
        clauses = [_edit(*words, own) for method, words in _EDITS.items() if len(own := where(claims, method=method))]
        clauses += [_heads(own)] if len(own := where(claims, method="heads")) else []
        whose = (
            "the pairs' intent direction"
            if source == "pairs"
            else f"the stimuli's direction from {' to '.join(levels)}"
        )
        sentences.append(
            f"For {whose}, in {claims['pairs'].max()} pairs, against shuffled labels: {'; '.join(clauses)}."
        )
        for method, (edit, *_) in _EDITS.items():
            if len(own := where(claims, method=method)) and not own["reliable"].any():
                sentences += verdict_sentences(own, f"tests of {edit}", in_points=method == "patch")
        if len(matched := claims[claims["reliable"] & ~claims["beats_form"]]):
            places = [f"{method} {_at(own)}" for method, own in matched.groupby("method", sort=False)["layers"]]
            sentences.append(f"It did not significantly outdo the form direction under {'; '.join(places)}.")
        sentences += _checks(rows_of(tables, "erasure", source=source, direction="intent"))
    return sentences + closing


def _checks(erased: pd.DataFrame) -> list[str]:
    if erased.empty:
        return []
    unread = erased["layers"][~(erased[["probe_before_low", "new_probe_before_low"]] > 0.5).any(axis=1)]
    # A range is read at its last layer alone.
    read_at = at_layers(int(name.rpartition("-")[2]) for name in unread)
    left = erased["layers"][(erased[["probe_after_low", "new_probe_after_low"]] > 0.5).any(axis=1)]
    return [
        *([f"Even before erasure, no probe read intent {read_at}."] if len(unread) else []),
        *([f"A probe can still read intent after erasure {_at(left)}."] if len(left) else []),
    ]


def _edit(name: str, rose: str, fell: str, claims: pd.DataFrame) -> str:
    sides = {rose: claims["effect"] > 0, fell: claims["effect"] < 0}
    found = [
        f"{words} {_at(own)}"
        for words, side in sides.items()
        if len(own := claims["layers"][side & claims["reliable"]])
    ]
    return f"{name} {', and '.join(found)}" if found else f"{name} had no significant effect {_at(claims['layers'])}"


def _at(extents: pd.Series) -> str:
    names = list(dict.fromkeys(extents))
    alone = [int(name) for name in names if "-" not in name]
    onward = [f"from layer {name.partition('-')[0]} on" for name in names if "-" in name]
    return ", and ".join([at_layers(alone), *onward] if alone else onward)


def _heads(claims: pd.DataFrame) -> str:
    narrowed = claims["outcome"][claims["reliable"] & (claims["effect"] < 0)].tolist()
    if not narrowed:
        return "ablating its top heads significantly narrowed neither the gap along it nor the separation"
    return f"ablating its top heads narrowed {listed([f'the {outcome}' for outcome in narrowed])}"


def _graft(rows: pd.DataFrame) -> str:
    [gain] = where(rows, graft="tuned").itertuples()
    size = f"{interval((gain.change, gain.low, gain.high), '+.2f')} nats per token"
    if not gain.low > 0:
        return f"Tuning did not significantly widen the gold option's lead ({size}), so there is no gain to place."
    grafted, scrambled = (where(rows, graft=f"{kind} into base").set_index("layers") for kind in ("tuned", "scrambled"))

    def share(layers: str) -> str:
        return interval(100 * grafted.loc[layers, ["share", "share_low", "share_high"]], ".0f") + "%"

    # The first row has all the blocks.
    windows = grafted[grafted["share_low"] > scrambled["share"].clip(_LEAST_SHARE)].drop(
        grafted.index[0], errors="ignore"
    )
    best = "no window clearly brings any by itself"
    if len(windows):
        best = f"the best window is {windows['share'].idxmax()}, with {share(windows['share'].idxmax())}"
    whole = f"All blocks grafted bring {share(grafted.index[0])} of that"
    return f"Tuning widened the gold option's lead by {size}. {whole}; {best}."
