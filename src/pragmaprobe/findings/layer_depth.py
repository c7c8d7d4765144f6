"""Say in one sentence what the tables show."""

import pandas as pd

from pragmaprobe.data.tidy import EFFECT, arm_names
from pragmaprobe.sentences import listed

MOST_TO_SPELL_OUT = 9


def depth_finding(contrasts: pd.DataFrame) -> str:
    """The sentence rests on the corrected tests against the base, and on nothing else."""
    tests = contrasts[contrasts["versus"] == "base"]
    tests = tests.assign(layers=arm_names(tests, tests), reliable=tests["verdict"] == EFFECT)
    method = listed(tests["objective"].str.upper().unique()) + (" with LoRA" if tests["lora"].all() else "")
    tuning = f"tuning by {method}" if tests["objective"].nunique() > 1 else method
    accuracy, pairs = (tests[tests["metric"] == metric] for metric in ("accuracy", "pair_accuracy"))
    one_condition = len(tests[["model", "prompt_format"]].drop_duplicates()) == 1
    describe = _spelled_out if one_condition and len(accuracy) <= MOST_TO_SPELL_OUT else _counted
    clauses = describe(accuracy, "accuracy")
    if len(pairs):
        clauses += describe(pairs, "pair accuracy (both readings of an utterance right)")
    return (
        f"In {listed(tests['model'].unique())}, {tuning} on {listed(tests['train'].unique())} {'; it '.join(clauses)}."
    )


def _spelled_out(tests: pd.DataFrame, metric: str) -> list[str]:
    clauses = []
    for dataset, rows in tests.groupby("dataset", sort=False):
        reliable, unclear = rows[rows["reliable"]], rows[~rows["reliable"]]
        moves = [
            f"{verb} {metric} on {dataset} with layers {_ranges(moved)}"
            for verb, sign in (("raised", 1), ("lowered", -1))
            if len(moved := reliable[sign * reliable["difference"] > 0])
        ]
        if not moves:
            clauses.append(f"made no significant difference to {metric} on {dataset} with layers {_ranges(unclear)}")
        else:
            rest = f", with no significant difference for {_ranges(unclear)}" if len(unclear) else ""
            clauses.append(" and ".join(moves) + rest)
    return clauses


def _counted(tests: pd.DataFrame, metric: str) -> list[str]:
    reliable = tests[tests["reliable"]]
    if reliable.empty:
        return [f"made no significant difference to {metric} in any of {len(tests)} comparisons with the base"]
    raised = int((reliable["difference"] > 0).sum())
    top = reliable.loc[reliable["difference"].abs().idxmax()]
    return [
        f"significantly raised {metric} in {raised} and lowered it in {len(reliable) - raised} of {len(tests)} "
        f"comparisons with the base, most with layers {top['layers']} of {top['model']} on {top['dataset']} "
        f"({100 * top['difference']:+.1f} points, {top['prompt_format']} format)"
    ]


def _ranges(rows: pd.DataFrame) -> str:
    units = [" points"] + [""] * (len(rows) - 1)
    changes = zip(rows["layers"], 100 * rows["difference"], units, strict=True)
    return listed([f"{layers} ({change:+.1f}{unit})" for layers, change, unit in changes])
