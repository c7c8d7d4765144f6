"""What a finding must say about the training, in every study that tunes."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pragmaprobe.data.arm_key import ARM
from pragmaprobe.sentences import listed
from pragmaprobe.tuning.arm import Arm

ROUNDING = 1e-3
"""Of a loss, in nats."""
ROUNDING_AFTER = 1e-2
"""Of the finished model's loss, whose pass is laid out otherwise than the base's, and may be in bfloat16."""
MOST_TO_NAME = 3


def first_and_last(curve: pd.DataFrame) -> tuple[float, float]:
    """The mean loss in the first tenth of the steps, and in the last."""
    return curve["loss"].head(_tenth(curve)).mean(), curve["loss"].tail(_tenth(curve)).mean()


def _tenth(curve: pd.DataFrame) -> int:
    return max(len(curve) // 10, 1)


def ended_in_warmup(arms: pd.DataFrame) -> int:
    """The number of arms that took no step after their warm-up."""
    return int((arms["steps"] <= arms["warmup_steps"]).sum())


def rising_loss(training: pd.DataFrame) -> str:
    """Empty unless an arm's loss ended higher than it began. `training` is the table of that name."""
    keys = [name for name in (*ARM, "seed") if name in training]
    varied = [name for name in keys if training[name].nunique() > 1]
    curves = [curve for _, curve in training.groupby(keys, sort=False, dropna=False)]
    rises = []
    for curve in curves:
        (first, last), after = first_and_last(curve), curve.iloc[-1].get("loss_change_after", 0.0)
        arm = "".join(f"{name.replace('_', ' ')} {curve[name].iloc[0]}, " for name in varied)
        if last > first + ROUNDING:
            rises.append(f"{arm}from {first:.3f} to {last:.3f}")
        # One batch is a small sample, and can be worse off in a run that goes well.
        elif after > ROUNDING_AFTER + 2 * curve["loss"].tail(_tenth(curve)).std(ddof=0):
            rises.append(f"{arm}by {after:.3f} on the last batch, after the last update")
    if not rises:
        return ""
    where = f" in {len(rises)} of {len(curves)} arms" if len(curves) > 1 else ""
    named = "; ".join(rises[:MOST_TO_NAME] + (["and more"] if len(rises) > MOST_TO_NAME else []))
    return (
        f"Warning: the training loss ended higher than it began{where} ({named}), so tuning may have done harm. "
        "Try a lower --learning-rate, or more questions."
    )


def too_long(arms: pd.DataFrame) -> str:
    """Empty unless training questions were dropped for their length. `arms` is the table of that name."""
    if not (most := arms["dropped_too_long"].max()):
        return ""
    return f"Questions dropped as too long: {'' if arms['dropped_too_long'].min() == most else 'up to '}{most}."


def tune_finding(arm: Arm, facts: dict[str, Any], curve: pd.DataFrame) -> str:
    first, last = first_and_last(curve)
    return (
        f"Tuned by {arm}, on {facts['questions']} questions of {arm.train}, to step {facts['steps']}. The training "
        f"loss went from {first:.3f} to {last:.3f} between the first and the last tenth of the steps. The "
        "checkpoint is in model/. Nothing here tests it: use evaluate or compare."
    )


def search_sentences(arms: pd.DataFrame, search: pd.DataFrame | None, name: str) -> Iterator[str]:
    """`name` is the column that names an arm."""
    if search is None:
        is_shared = arms["learning_rate"].nunique() == 1
        yield (
            "All arms share one learning rate, not searched." if is_shared else "The learning rates were not searched."
        )
        return
    if search["inside_warmup"].any():
        yield "The search's trials ended inside their warm-up, so they never reached the rates that they stand for."
    if len(rows := search[search["at_an_end"]]):
        yield f"The chosen rate lies at an end of the search for {listed(rows[name].tolist())}."
