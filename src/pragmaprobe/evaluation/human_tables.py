"""Set a model's answers beside people's, item by item and by the kind of error."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pragmaprobe.analysis.correlation import reliability
from pragmaprobe.analysis.tables.activations import ANALYSIS_SEED
from pragmaprobe.analysis.tables.people import correlation_contrasts, correlations
from pragmaprobe.analysis.verdicts import significant_estimates
from pragmaprobe.data.tidy import Tables
from pragmaprobe.evaluation.answer_tables import CONDITION

ITEMS, CHOICES = "human_shares", "human_choices"
"""What a run stores of people's answers, and does not publish as it is."""
_TEST = ["dataset", "method", "seed"]


def stored_answers(people: pd.DataFrame) -> Tables:
    """From each person's answer to each item."""
    by_item = people.groupby(["item", "phenomenon"], sort=False)["correct"].agg(people="mean", responses="size")
    steadiness = reliability(people["item"], people["participant"], people["correct"].to_numpy(), ANALYSIS_SEED)
    wrong = people[people["correct"] == 0].groupby(["item", "phenomenon", "choice_type"], sort=False).size()
    return {ITEMS: by_item.reset_index().assign(reliability=steadiness), CHOICES: wrong.reset_index(name="count")}


def with_people(tables: Tables) -> Tables:
    """The comparisons take the place of what was stored, on the items that were asked."""
    kept = {name: table for name, table in tables.items() if name not in (ITEMS, CHOICES)}
    if ITEMS not in tables or (items := _gold_probabilities(tables).merge(tables[ITEMS])).empty:
        return kept
    found = {"human_items": items.drop(columns="reliability"), "human_errors": _errors(tables, items)}
    for name, test in (("correlations", correlations), ("correlation_contrasts", correlation_contrasts)):
        if rows := list(_tests(items, test)):
            found[name] = significant_estimates(pd.DataFrame(rows), ["dataset", "seed"])
    return kept | found


def _gold_probabilities(tables: Tables) -> pd.DataFrame:
    """As a mean over the orders. For written replies, it is the share that names the gold."""
    answers, keys = tables["answers"], [*CONDITION, "item", "order"]
    chances = answers["correct"].astype(float)
    if "options" in tables:
        golds = tables["options"][[*keys, "number", "probability"]].rename(columns={"number": "gold"})
        chances = answers[[*keys, "gold"]].merge(golds, "left")["probability"].set_axis(answers.index).fillna(chances)
    by_item = chances.groupby([answers[key] for key in (*CONDITION, "item", "cluster")], sort=False).mean()
    return by_item.reset_index(name="probability")


def _tests(items: pd.DataFrame, test: Any) -> Iterator[dict[str, Any]]:
    for values, rows in items.groupby(_TEST, sort=False):
        people = rows.drop_duplicates("item").set_index("item")
        subjects = rows.groupby(["model", "prompt_format"], sort=False)
        chances = {key: own.set_index("item")["probability"].reindex(people.index).to_numpy() for key, own in subjects}
        units, ceiling = {"group": people["cluster"].to_numpy()}, np.sqrt(people["reliability"].iloc[0])
        for (model, prompt_format), row in test(chances, people["people"].to_numpy(), units, ANALYSIS_SEED):
            key = {"model": model, "prompt_format": prompt_format} | dict(zip(_TEST, values, strict=True))
            yield key | row | {"ceiling": ceiling}


def _errors(tables: Tables, items: pd.DataFrame) -> pd.DataFrame:
    """As in the models' table `errors`, `share` is of all the phenomenon's answers."""
    asked, keys = items.drop_duplicates(["dataset", "item"]), ["dataset", "phenomenon"]
    wrong = tables[CHOICES].merge(asked[["dataset", "item"]]).groupby([*keys, "choice_type"], sort=False)["count"].sum()
    table = wrong.reset_index().merge(asked.groupby(keys, as_index=False)["responses"].sum())
    return table.assign(share=table["count"] / table.pop("responses"))
