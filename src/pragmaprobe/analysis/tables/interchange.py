"""The statistics of interchanges. Every value is first averaged within its item, and items are independent.

A table of patches has a row for each stimulus (`row`), with its `margin`, its `source_margin`, and the margin when
`patched`. All three are log p(the source's answer) - log p(the row's own), in nats.
"""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from pragmaprobe.analysis.effects import linearised, mean_of, share_of
from pragmaprobe.analysis.intervals import ALPHA, Estimate, proportion_interval
from pragmaprobe.analysis.three_verdicts import with_bound
from pragmaprobe.analysis.verdicts import SMALLEST_EFFECT, clearly_positive, significant_by_interval
from pragmaprobe.data.tidy import (
    BUILT,
    BUILT_LESS_READ,
    GAIN,
    MEAN,
    OTHER_QUESTION,
    OTHERS_STATE,
    OTHERS_SUBSPACE,
    OWN,
    READ,
    SHUFFLED,
    by,
    where,
)

Items = Int[np.ndarray, "row"]
ByItem = Float[np.ndarray, "item"]
SITE = ["region", "layer"]
FOCUS = 0.75
"""A region's focus is its first layer that recovers this much of the most that any layer does."""


def has_effect(wholes: Float[np.ndarray, "row"], items: Items) -> bool:
    """`wholes` are each row's source margin less its own margin. A liking for one answer cancels out in them."""
    return clearly_positive(mean_of(np.bincount(items, wholes) / np.bincount(items)))


def behaviour(margins: pd.DataFrame, items: Items, question: str = "") -> pd.DataFrame:
    """For each model. `question` is "other_" for the other ask."""

    def measured(rows: pd.DataFrame) -> dict[str, Any]:
        margin = rows[f"{question}margin"]
        wholes = _by_item(rows, rows[f"{question}source_margin"] - margin, items)
        accuracy = proportion_interval((margin < 0).to_numpy(), items[rows["row"]])
        return {
            "items": len(wholes),
            **_columns("accuracy", accuracy),
            **_columns("interaction", mean_of(wholes)),
            "items_with_interaction": float(np.mean(wholes > 0)),
            "has_effect": clearly_positive(mean_of(wholes)),
        }

    return by(margins, ["model"], measured)


def behaviour_contrasts(margins: pd.DataFrame, items: Items, bound: float) -> pd.DataFrame:
    """Each later model's interaction less each earlier one's. The scale is the larger of the two."""
    wholes = {model: _wholes(rows, items) for model, rows in margins.groupby("model", sort=False)}
    tests = [
        {"model": later, "against": earlier, "scale": max(abs(wholes[later].mean()), abs(wholes[earlier].mean()))}
        | _difference(wholes[later] - wholes[earlier])
        for earlier, later in combinations(wholes, 2)
    ]
    return _tested(pd.DataFrame(tests), None, bound)


def trace_table(patches: pd.DataFrame, items: Items, bound: float) -> pd.DataFrame:
    """Each model's tests of one method are corrected together, over its regions and layers."""

    def measured(rows: pd.DataFrame) -> dict[str, Any]:
        moves, wholes = _moves(rows, items), _wholes(rows, items)
        share = share_of(moves, wholes)
        return {
            **{"recovered": share.value, "low": share.low, "high": share.high},
            **_columns("log_odds", mean_of(moves)),
            "accuracy": float(np.mean(rows["patched"] > 0)),
            "groups": len(moves),
        }

    table = by(patches, ["model", *SITE, "method"], measured)
    tested = _tested(table.assign(difference=table["recovered"]), ["model", "method"], bound)
    return tested.drop(columns="difference")


def control_table(
    patches: pd.DataFrame, controls: pd.DataFrame, focus: pd.DataFrame, items: Items, bound: float
) -> pd.DataFrame:
    """Each control beside the patch that it tests. `difference` is the patch's share less the control's.

    Under another question, a share is of that question's own effect. Every other is of the trained model's real one.
    To beat shuffled labels, the means' direction must also rank high among many shuffles: `p_rank` in `focus`.
    """
    keys, rows = ["model", *SITE, "method"], []
    real = dict(iter(patches.groupby(keys, sort=False)))
    ranks = focus.set_index(keys[:-1])["p_rank"].to_dict() if "p_rank" in focus else {}
    rivals = [((*site, MEAN), SHUFFLED, real[*site, SHUFFLED]) for site in ranks]
    if len(controls):
        rivals += [(key[:-1], key[-1], own) for key, own in controls.groupby([*keys, "control"], sort=False)]
    for key, control, own in rivals:
        wholes = _wholes(real[key], items)
        moves, own_wholes = _moves(own, items), _wholes(own, items) if control == OTHER_QUESTION else wholes
        shares = linearised(_moves(real[key], items), wholes)
        rows.append(
            dict(zip(keys, key, strict=True))
            | {"control": control, "recovered": shares.mean()}
            | {"p_rank": ranks[key[:-1]] if control == SHUFFLED else np.nan}
            | _columns("control_recovered", share_of(moves, own_wholes))
            | {"control_log_odds": moves.mean()}
            | _difference(shares - linearised(moves, own_wholes))
        )
    return _tested(pd.DataFrame(rows), ["model", "control"], bound) if rows else pd.DataFrame()


def focus_sites(patches: pd.DataFrame, items: Items) -> list[tuple[str, int]]:
    """A layer for each region that has a direction and a significant patch. The first recovers the most."""
    sites = by(
        patches, SITE, lambda rows: _difference(_moves(rows, items)) | {"has_direction": rows["has_direction"].all()}
    )
    sites, found = _tested(sites, None, 0), []
    candidates = sites[sites["has_direction"] & sites["reliable"] & (sites["difference"] > 0)]
    for region, own in candidates.groupby("region", sort=False):
        peak = own["difference"].max()
        found.append((-peak, str(region), int(own.loc[own["difference"] >= FOCUS * peak, "layer"].min())))
    return [(region, layer) for _, region, layer in sorted(found)]


def crossed_table(patches: pd.DataFrame, items: Items) -> pd.DataFrame:
    """The log odds of each receiving `model`, under each patch."""
    keys = ["tuned", *SITE, "model", "patched_with"]
    return by(patches, keys, lambda rows: _columns("log_odds", mean_of(_moves(rows, items))))


def tuning_table(patches: pd.DataFrame, items: Items, bound: float) -> pd.DataFrame:
    """Split what tuning adds to the direction's effect into what it built and what it learned to read, in nats.

    The scale is the larger of the two models' interactions. A tuned model's tests are corrected together.
    """
    tests = []
    for (tuned, region, layer), rows in patches.groupby(["tuned", *SITE], sort=False):
        receivers = [own for _, own in rows.groupby(rows["model"] == tuned)]
        if len(receivers) < 2:
            continue
        base, own = ({kind: _moves(each, items) for kind, each in side.groupby("patched_with")} for side in receivers)
        built, read = own[OWN] - own[OTHERS_STATE], own[OTHERS_STATE] - base[OWN]
        contrasts = {
            GAIN: built + read,
            BUILT: built,
            READ: read,
            BUILT_LESS_READ: built - read,
            "tuned state in the base": base[OTHERS_STATE] - base[OWN],
            "base's direction in the tuned model": own[OTHERS_SUBSPACE] - own[OWN],
            "tuned direction in the base": base[OTHERS_SUBSPACE] - base[OWN],
        }
        scale = max(abs(_wholes(where(side, patched_with=OWN), items).mean()) for side in receivers)
        site = {"tuned": tuned, "region": region, "layer": layer, "scale": scale}
        tests += [site | {"contrast": name} | _difference(values) for name, values in contrasts.items()]
    if not tests:
        return pd.DataFrame()
    table = _tested(pd.DataFrame(tests), ["tuned"], bound)
    accounts = by(table, ["tuned", *SITE], lambda rows: {"account": _account(rows.set_index("contrast"))})
    return table.merge(accounts)


def _account(tests: pd.DataFrame) -> str:
    """That one part is significant and the other is not says nothing, so their difference decides."""
    signs: Mapping[str, int] = (np.sign(tests["difference"]) * tests["reliable"]).to_dict()
    if signs[GAIN] <= 0:
        return "loss" if signs[GAIN] else "no gain"
    if signs[BUILT] > 0 and signs[READ] > 0:
        return "both"
    return {1: BUILT, -1: READ, 0: "unclear"}[signs[BUILT_LESS_READ]]


def _tested(tests: pd.DataFrame, family: list[str] | None, bound: float) -> pd.DataFrame:
    """The bound is a share of the column `scale`, if there is one."""
    tested = significant_by_interval(tests, family)
    tested["reliable"] &= tested["difference"].abs() > SMALLEST_EFFECT
    if "p_rank" in tested:
        tested["reliable"] &= ~(tested["p_rank"] * tested.groupby(family)["p_rank"].transform("count") > ALPHA)
    return with_bound(tested, bound * tested.get("scale", 1)).drop(columns="scale", errors="ignore")


def _difference(values: ByItem) -> dict[str, Any]:
    estimate = mean_of(values)
    return {"difference": estimate.value, "low": estimate.low, "high": estimate.high, "groups": len(values)}


def _columns(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def _moves(rows: pd.DataFrame, items: Items) -> ByItem:
    return _by_item(rows, rows["patched"] - rows["margin"], items)


def _wholes(rows: pd.DataFrame, items: Items) -> ByItem:
    return _by_item(rows, rows["source_margin"] - rows["margin"], items)


def _by_item(rows: pd.DataFrame, values: pd.Series, items: Items) -> ByItem:
    own = items[rows["row"]]
    return np.bincount(own, values) / np.bincount(own)
