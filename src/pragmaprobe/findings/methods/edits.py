"""The methods of the studies that edit a model."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import (
    ARBITRARY,
    MEAN,
    OTHER_PHENOMENON,
    OTHER_QUESTION,
    PROBE,
    SHUFFLED,
    UNTRAINED_MODEL,
    WHOLE,
    rows_of,
)
from pragmaprobe.findings.methods.answers import left_out
from pragmaprobe.findings.methods.draft import Draft, all_quoted, count, quoted, span
from pragmaprobe.sentences import at_layers, listed

_PARTS = {
    WHOLE: "whole",
    MEAN: "along the difference of the two meanings' means",
    PROBE: "along a linear probe's direction",
    SHUFFLED: "along a direction fitted on shuffled labels",
}
_CONTROLS = {
    SHUFFLED: "shuffled labels",
    ARBITRARY: "DAS trained on arbitrary answers",
    UNTRAINED_MODEL: "DAS in an untrained model",
    OTHER_QUESTION: "another question with other answer words",
    OTHER_PHENOMENON: "a direction from another phenomenon",
}


def trace_methods(run: Draft) -> Iterator[str]:
    settings, data = run.settings, run.tables["data"].iloc[0]
    way = "in the chat template" if "chat" in settings["prompt_format"] else "as raw text"
    yield (
        f"We gave {count(data['items'], 'item')} ({data['rows']:,} rows) of {run.data(run.record['data'])} to "
        f"{run.models()}, {way}. {run.sampled()} Each row was paired with the row of its item that differs only in "
        f"{quoted(data['swap'])}, and so has the other answer. A model's effect is how far the log odds of the two "
        "answers move between the two rows, and only a model with a significant effect was traced."
    )
    if (patches := rows_of(run.tables, "trace")).empty:
        return
    for (place,), own in pd.DataFrame(_places(patches), columns=["method", "place"]).groupby(["place"], sort=False):
        parts = [_PARTS.get(each) or _searched(run) for each in own["method"]]
        yield f"We patched the residual stream {place}, with the partner's state: {'; '.join(parts)}."
    if set(patches["method"]) != {WHOLE}:
        yield f"Subspaces were fitted in {settings['folds']} folds, never on the items that they patch."
    yield (
        f"We report the change in log odds {run.cite('arora2024')} as a share of the model's effect, with the 95% "
        f"interval of {run.authors('fieller1954')} over items, and Bonferroni's correction for the places of one model "
        "and method."
    )
    if len(controls := rows_of(run.tables, "controls")):
        yield (
            "Controls ran at a region's first layer where the first kind of patch carries three quarters of its "
            f"largest significant share: {listed([_CONTROLS[each] for each in controls['control'].unique()])}."
        )
    if "tuning" in run.tables:
        yield (
            "To tell what tuning built from what it learnt to read, each later model and the first were patched with "
            "each other's directions and states."
        )
    yield run.verdicts()


def _places(patches: pd.DataFrame) -> Iterator[tuple[str, str]]:
    for method, own in patches.groupby("method", sort=False):
        yield str(method), f"{at_layers(own['layer'])}, at the last token of {all_quoted(own['region'])}"


def _searched(run: Draft) -> str:
    return (
        f"in a subspace of rank {run.settings['rank']} that distributed alignment search, or DAS "
        f"{run.cite('geiger2024')}, trained for {run.settings['das_steps']} steps"
    )


def _edit(run: Draft, method: str) -> str:
    if method == "steer":
        strengths = listed([f"{each:g}" for each in run.settings["strength"]])
        return f"added the direction at {strengths} times the states' spread"
    if method == "erase":
        return f"erased the factor by LEACE {run.cite('belrose2023')}"
    if method == "patch":
        return "patched states along the direction from one context into the other"
    return f"held the {run.settings['top_heads']} attention heads that write the direction most at their mean"


def intervene_methods(run: Draft) -> Iterator[str]:
    tables = run.tables
    sets = [
        f"{count(each['questions'] // 2, 'held-out pair')} of {run.data(each)}" for each in run.record["data"].values()
    ]
    yield (
        f"We gave {listed(sets)} to {run.models()}, {run.formats('separation')}. {run.sampled()} {left_out(run)} The "
        "two questions of a pair differ only in a context that makes the utterance literal or not. A pair's "
        "separation is how much more the model favours the implied reading over the literal one in the second "
        "context, in log-probability."
    )
    if len(claims := rows_of(tables, "claims")):
        origins = [
            "half of the stimuli's groups" if each == "stimuli" else "other pairs" for each in claims["source"].unique()
        ]
        yield (
            "The intent direction is the difference between two centroids at the prompt's last token, fitted on "
            f"{', and also on '.join(origins)}."
        )
        for method, own in claims.groupby("method", sort=False):
            layers = listed(own["layers"].astype(str).unique().tolist())
            yield (
                f"At layer{'' if layers.isdigit() else 's'} {layers}, in up to {count(own['pairs'].max(), 'pair')}, we"
                f" {_edit(run, str(method))}."
            )
        yield (
            f"Each edit was repeated with the direction of form, and with {span(claims['shuffles'])} directions fitted "
            "on shuffled labels. An effect is significant if its 95% interval over pairs excludes zero, and its rank "
            "among the shuffles is significant after a correction for the tests of its method "
            f"{run.cite('westfall1993')}."
        )
    if "lens" in tables:
        yield "The logit lens read the separation from every layer, through the final norm and head."
    if "graft" in tables:
        yield (
            f"Windows of blocks from {run.models('tuned')}, were grafted into the base, and the reverse, beside "
            "scrambled changes of the same size. Shares of the gain have the interval of "
            f"{run.authors('fieller1954')}."
        )
    yield run.verdicts() if len(claims) else ""
