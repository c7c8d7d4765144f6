"""The headlines of the studies that tune, and of `compare`."""

import pandas as pd

from pragmaprobe.data.tidy import (
    EFFECT,
    FROM_CONTEXT,
    HEADLINE_SPACE,
    NO_EFFECT,
    WITHOUT_CONTEXT,
    Tables,
    rows_of,
    where,
)
from pragmaprobe.findings.headlines.phrases import brief, counted, effects, null_clause
from pragmaprobe.findings.training import ended_in_warmup, first_and_last, rising_loss

SAME_ARM = ("model", "prompt_format", "train", "objective", "lora", "layers", "step", "dataset")


def depth_headline(tables: Tables) -> str:
    tests = where(tables["contrasts"], versus="base")

    def name(row: pd.Series) -> str:
        return row["objective"].upper() + ("" if row["layers"] == "all" else f" on layers {row['layers']}")

    accuracy = where(tests, metric="accuracy")
    if len(gains := effects(accuracy, sign=1)):
        return _gain(tests, gains, name(gains.iloc[0]), _near_rival(tables["contrasts"], gains))
    if len(losses := effects(accuracy)):
        top = losses.iloc[0]
        return (
            f"Tuning did not significantly raise accuracy, and {name(top)} lowered it on "
            f"{brief(top['dataset'], 'one test set')} by {-100 * top['difference']:.1f} points."
        )
    doubt = _doubt(tables) or null_clause(accuracy)
    return _unsteady(accuracy) or f"Tuning made no significant difference to accuracy; {doubt}."


def tuning_headline(tables: Tables) -> str:
    tests = where(tables["contrasts"], metric="accuracy")
    if (rivals := where(tests, objective="dpo", versus="sft")).empty:
        return depth_headline(tables)
    gains = effects(where(tests, versus="base"), sign=1)
    helped = [each.upper() for each in ("dpo", "sft") if each in set(gains["objective"])]
    base = f"{' and '.join(helped) or 'neither'} significantly beat the untuned model"
    if (found := effects(rivals)).empty:
        if len(rivals) == 1 and not _doubt(tables) and (row := rivals.iloc[0])["verdict"] != NO_EFFECT:
            leader = "DPO" if row["difference"] >= 0 else "SFT"
            return (
                f"{base[0].upper()}{base[1:]}; {leader}'s lead of {abs(100 * row['difference']):.1f} points over the"
                " other is inconclusive."
            )
        return f"DPO and SFT did not differ significantly ({_doubt(tables) or null_clause(rivals)}); {base}."
    top = found.iloc[0]
    ahead, behind = ("DPO", "SFT") if top["difference"] > 0 else ("SFT", "DPO")
    mixed = ", though not everywhere" if (found["difference"] * top["difference"] < 0).any() else ""
    count = counted(len(found), len(rivals), "tests significant")
    return (
        f"{ahead} was {abs(100 * top['difference']):.1f} points more accurate than {behind} on "
        f"{brief(top['dataset'], 'one test set')}{count}{mixed}; {base}."
    )


def tune_headline(tables: Tables) -> str:
    first, last = first_and_last(curve := tables["training"])
    outcome = "tuning may have done harm" if rising_loss(curve) else "the tuned model is saved, and is not tested here"
    return f"Up to step {len(curve)}, the training loss went from about {first:.2f} to {last:.2f}; {outcome}."


def compare_headline(tables: Tables) -> str:
    """Without questions, it rests on the probes, which say more than any distance."""
    if len(tests := rows_of(tables, "contrasts")):
        accuracy = where(tests, metric="accuracy")
        if (found := effects(accuracy)).empty:
            none = f"No model differs significantly from the base in accuracy; {null_clause(accuracy)}."
            return _unsteady(accuracy) or none
        name = brief(found["model"].iloc[0], "One model", tests["model"])
        if found["difference"].iloc[0] > 0:
            return _gain(tests, effects(accuracy, sign=1), name)
        top = found.iloc[0]
        return (
            f"The largest change is a loss: {name} is {-100 * top['difference']:.1f} points less accurate than the "
            f"base on {brief(top['dataset'], 'one test set')}."
        )
    if tables["similarity"]["shift"].eq(0).all():
        return "The models have the same hidden states as the base, at every layer."
    if (probes := main_probe_changes(tables)).empty:
        return "The hidden states differ from the base's; no probe could test whether a factor became easier to read."
    name = brief(probes["factor"].iloc[0], "the factor")
    if (found := effects(probes, "change")).empty:
        if len(leads := main_lead_changes(tables)) and len(moved := effects(leads, "change")):
            second, first = (brief(each, "one factor") for each in leads["factor"].iloc[0].split(" - ", 1))
            up, down = _layers_by_sign(moved)
            return (
                f"The hidden states sort sentences significantly more by {second}, relative to {first}, than the base's"
                f" at {up} of {leads['layer'].nunique()} layers, and less at {down or 'none'}; a probe shows no"
                " significant change."
            )
        return f"A probe for {name} does not differ significantly from the base's; {null_clause(probes)}."
    up, down = _layers_by_sign(found)
    return (
        f"At {up} of {probes['layer'].nunique()} layers, a probe reads {name} significantly better in some model than "
        f"in the base, and at {down} worse."
    )


def main_probe_changes(tables: Tables) -> pd.DataFrame:
    """Those of intent, or else of the last factor."""
    if (probes := _at_last_step(rows_of(tables, "probe_changes"))).empty:
        return probes
    return where(probes, factor="intent" if "intent" in set(probes["factor"]) else probes["factor"].iloc[-1])


def main_lead_changes(tables: Tables) -> pd.DataFrame:
    """The changes in the second factor's relative distance less the first's, in the main space."""
    rows = _at_last_step(rows_of(tables, "distance_changes", space=HEADLINE_SPACE, measure="relative"))
    factors = rows["factor"].unique() if len(rows) else []
    return where(rows, factor=f"{factors[1]} - {factors[0]}") if len(factors) > 2 else rows.iloc[:0]


def _at_last_step(rows: pd.DataFrame) -> pd.DataFrame:
    if rows.empty or "step" not in rows:
        return rows
    steps = rows["step"].fillna(0)
    return rows[steps == steps.groupby([rows["model"], rows["run"]], dropna=False).transform("max")]


def _layers_by_sign(changes: pd.DataFrame) -> list[int]:
    return [changes.loc[sign * changes["change"] > 0, "layer"].nunique() for sign in (1, -1)]


def fair_wins(tables: Tables) -> pd.DataFrame:
    """In random pools, at the lowest seed, and without the speaker that a listener helped."""
    wins = where(tables["wins"], distractors="random", seed=tables["wins"]["seed"].min())
    wins = wins[~wins[["speaker", "versus"]].eq("rerank").any(axis=1)]
    return wins.assign(difference=wins["win_rate"] - 0.5)


def game_headline(tables: Tables, chooser: str) -> str:
    """`chooser` is the listener that chose the training pairs."""
    wins = fair_wins(tables)
    own, others = where(wins, listener=chooser), wins[wins["listener"] != chooser]
    if (found := effects(own)).empty:
        return f"No speaker significantly beat another for the first listener; {null_clause(own)}."
    top = found.iloc[0]
    winner, loser = top[["speaker", "versus"] if top["difference"] > 0 else ["versus", "speaker"]]
    others = where(others, speaker=top["speaker"], versus=top["versus"])
    agreeing = effects(others, sign=1 if top["difference"] > 0 else -1)
    check = f"{len(agreeing) or 'none'} of {len(others)} other listeners confirm it"
    if len(others) == 1:
        check = f"a second listener {'confirms' if len(agreeing) else 'does not confirm'} it"
    return (
        f"{brief(winner, 'One speaker')} beat {brief(loser, 'another')} with a win rate of "
        f"{0.5 + abs(top['difference']):.0%}, for the listener that chose the training pairs; "
        f"{check if len(others) else 'no other was run'}."
    )


def _near_rival(contrasts: pd.DataFrame, gains: pd.DataFrame) -> str:
    """Names the range with the next largest gain, unless the best one is shown to beat it."""
    setting = gains.iloc[:1][[each for each in (*SAME_ARM, "metric") if each in gains and each != "layers"]]
    ranges = gains.merge(setting)["layers"].unique()[:2]
    between = contrasts[contrasts["layers"].isin(ranges) & contrasts["versus"].isin(ranges)].merge(setting)
    return f" (not clearly more than {ranges[1]})" if len(ranges) > 1 and effects(between).empty else ""


def _gain(tests: pd.DataFrame, gains: pd.DataFrame, name: str, rival: str = "") -> str:
    top = gains.iloc[0]
    same = tests.merge(gains.iloc[:1][[each for each in SAME_ARM if each in gains]])
    most = " most" if len(where(tests, metric="accuracy")) > 1 else ""
    said = (
        f"{name} raised accuracy{most}{rival}: {100 * top['difference']:+.1f} points on"
        f" {brief(top['dataset'], 'one test set')}"
    )
    harm = ", and some accuracy fell" if len(effects(where(tests, metric="accuracy"), sign=-1)) else ""
    blind, rest = where(same, metric=WITHOUT_CONTEXT), where(same, metric=FROM_CONTEXT)
    if blind.empty or blind["seeds"].iloc[0] < top["seeds"]:
        return f"{said}, which was not tested without the context{harm}."
    verdict = {EFFECT: "significant", NO_EFFECT: "too small to matter"}.get(rest["verdict"].iloc[0], "inconclusive")
    blind_gain = f"{100 * blind['difference'].iloc[0]:+z.1f}"
    return f"{said}, against {blind_gain} with the situation hidden; that difference is {verdict}{harm}."


def _unsteady(accuracy: pd.DataFrame) -> str:
    """For tests of which none shows an effect."""
    if (rows := accuracy[accuracy["reliable"]]).empty:
        return ""
    largest = 100 * max(rows["difference"], key=abs)
    return (
        f"Accuracy changed by up to {largest:+.1f} points in these runs, but the seeds are too few or too unlike to "
        "say that of the method."
    )


def _doubt(tables: Tables) -> str:
    """What makes a null result say little about tuning."""
    if ended_in_warmup(tables["arms"]):
        return "that says little, as training ended inside its warm-up"
    return "that says little, as a training loss rose" if rising_loss(tables["training"]) else ""
