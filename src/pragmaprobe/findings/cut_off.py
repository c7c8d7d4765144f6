"""Say where a score measures the limit on new tokens, and not the model."""

import pandas as pd

OFTEN = 0.05


def cut_off_sentences(replies: pd.DataFrame, unanswered: "pd.Series[bool]") -> list[str]:
    """For a study's finding. `replies` has a row for each, and no `cut_off` in a row whose options were scored."""
    if "cut_off" not in replies:
        return []
    written = replies["cut_off"].notna()
    ran_out = (replies["cut_off"][written] == 1) & unanswered[written]
    return [
        f"In {own.sum()} of its {len(own)} replies, {model} reached the token limit before it gave an answer, which "
        "lowers its score; raise --max-new-tokens, in a new --out."
        for model, own in ran_out.groupby(replies["model"], sort=False)
        if own.mean() >= OFTEN
    ]
