"""Keep the prompts that a server refused out of a model's scores, and count them."""

import json
from collections.abc import Sequence

import numpy as np
import pandas as pd

from pragmaprobe.data.tidy import Tables
from pragmaprobe.errors import PragmaprobeError
from pragmaprobe.models.generation.replies import Reply
from pragmaprobe.models.thoughts import after_thinking
from pragmaprobe.sentences import listed

REFUSALS = "refusals"


def without_refusals(tables: Tables, replies: Sequence[Reply], model: str) -> Tables:
    """Move the refused prompts to a table of their own. Each of `tables` has one row for each reply."""
    reasons = np.array([reply.applied.get("refused", "") for reply in replies])
    refused = reasons != ""
    if not refused.any():
        return tables
    if refused.all():
        raise PragmaprobeError(
            f"The server refused all {len(replies)} prompts to {model} ({listed(sorted(set(reasons.tolist())))}), "
            "so there is nothing to score. Check --system, or leave out that set or method."
        )
    prompts = next(iter(tables.values())).filter(["item", "order"])
    refusals = prompts[refused].assign(refused=reasons[refused].tolist())
    answered = {name: table[~refused] for name, table in tables.items()}
    return {name: table.reset_index(drop=True) for name, table in (answered | {REFUSALS: refusals}).items()}


def may_hold_failures(tables: Tables) -> bool:
    """Whether an endpoint's stored part scores a refusal, or a blank reply that is not known to be the model's own."""
    marks = {name for applied in tables["sampling"]["applied"] for name in json.loads(applied)}
    texts = tables["replies"]["reply"] if "replies" in tables else tables["free_answers"]["answer"]
    blank = any(not after_thinking(text).strip() for text in texts)
    return ("refused" in marks and REFUSALS not in tables) or (blank and "empty" not in marks)


def refusal_sentences(tables: Tables) -> list[str]:
    """For a study's finding. The count covers all methods, seeds and samples."""
    refusals = tables.get(REFUSALS, pd.DataFrame(columns=["model", "dataset"]))
    counts = refusals.groupby(["model", "dataset"], sort=False).size()
    return [
        f"The server refused {count} of the prompts to {model} on {dataset}; the scores leave them out, and "
        f"{REFUSALS}.csv lists them."
        for (model, dataset), count in counts.items()
    ]
