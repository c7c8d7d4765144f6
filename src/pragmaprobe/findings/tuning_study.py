"""Say whether the paper's ordering holds, what tuning cost, and what changed inside."""

from collections.abc import Iterator, Sequence

import pandas as pd

from pragmaprobe.analysis.verdicts import holds_across_seeds, significant_in_every_seed
from pragmaprobe.data.tidy import Tables, rows_of, where
from pragmaprobe.reports.sweep_sections import by_condition
from pragmaprobe.reports.views import interval
from pragmaprobe.sentences import listed

SMALL_CHECK = 200
"""With fewer items to a task, a loss of several points would go unseen."""


def tuning_finding(tables: Tables, factors: Sequence[str]) -> str:
    sentences = []
    for own, _, _ in by_condition(tables, "objective"):
        model, prompt_format = own["arms"][["model", "prompt_format"]].iloc[0]
        sentences.append(f"{model}, {prompt_format} format, tuned on {listed(own['arms']['train'].unique())}.")
        inside = [_inside(own, factor) for factor in reversed(factors)]
        for part in (_ordering(own), _answers(own), _retention(own), *inside, _search(own)):
            sentences += part
    return " ".join(sentences)


def _ordering(tables: Tables) -> Iterator[str]:
    rows = where(tables["contrasts"], objective="dpo", versus="sft", metric="accuracy")
    if len(rows):
        one = rows["series"].nunique() == 1
        cases = rows["dataset"] + ("" if one else " (" + rows["series"] + ")")
        # The ordering is a claim about the objectives, and not about these seeds of them.
        shown = holds_across_seeds(rows)
        verdicts = {
            "holds on": shown & (rows["difference"] > 0),
            "is reversed on": shown & (rows["difference"] < 0),
            "is not shown on": ~shown,
        }
        named = cases + " (" + [_change(row) for _, row in rows.iterrows()] + ")"
        clauses = [f"{verdict} {listed(named[which].tolist())}" for verdict, which in verdicts.items() if which.any()]
        yield f"By multiple choice, the paper's ordering of DPO above SFT {'; it '.join(clauses)}."


def _answers(tables: Tables) -> Iterator[str]:
    for series, rows in where(tables["contrasts"], versus="base", metric="accuracy").groupby("series", sort=False):
        moves = [f"{row['dataset']} ({_change(row)})" for _, row in rows[rows["reliable"]].iterrows()]
        rest = " and nowhere else" if len(moves) < len(rows) else ""
        yield f"{series} reliably changed accuracy " + (f"on {listed(moves)}{rest}." if moves else "on no test set.")


def _change(row: pd.Series) -> str:
    """A change that the items show clearly can still rest on the luck of a few seeds."""
    unsteady = row["reliable"] and row["seed_low"] <= 0 <= row["seed_high"]
    points = interval(100 * row[["difference", "low", "high"]], "+.1f")
    return f"{points} points over items, but the interval across seeds holds 0" if unsteady else f"{points} points"


def _retention(tables: Tables) -> Iterator[str]:
    if len(rows := rows_of(tables, "retention")):
        falls = rows[rows["reliable"] & (rows["difference"] < 0)]
        tested = [series for series in rows["series"].unique() if series != "base"]
        untested = [series for series in tables["arms"]["series"].unique() if series not in tested]
        named = (falls["task"] + " after " + falls["series"]).unique()
        small = f"On as few as {rows['n'].min()} items, retention is a check for collapse only. "
        yield (small if rows["n"].min() < SMALL_CHECK else "") + (
            f"General ability reliably fell on {listed(named)}."
            if len(falls)
            else f"No general task reliably fell after {listed(tested or ['no tuning'])}."
        )
        if untested:
            yield f"Retention was not tested after {listed(untested)}."


def _inside(tables: Tables, factor: str) -> Iterator[str]:
    """A layer counts where every seed's band for all layers excludes 0, on the same side."""
    measures = {
        f"the {factor} probe's accuracy": rows_of(tables, "probe_changes", factor=factor),
        f"the relative distance of {factor}": rows_of(
            tables, "distance_changes", space="standardised", measure="relative", factor=factor
        ),
    }
    for series in tables["arms"]["series"].unique():
        clauses = []
        for name, table in measures.items():
            if len(table):
                rows = where(table, series=series)
                up, down = (int(significant_in_every_seed(rows, sign).sum()) for sign in (1, -1))
                moved = f"raised {name} at {up} and lowered it at {down} of {rows['layer'].nunique()} layers"
                clauses.append(moved if up or down else f"changed {name} at no layer")
        if clauses:
            yield f"Inside, counting what is reliable in every seed, {series} {', and '.join(clauses)}."


def _search(tables: Tables) -> Iterator[str]:
    if "search" not in tables:
        rates = tables["arms"]["learning_rate"].nunique()
        yield (
            "The learning rates were not searched." if rates > 1 else "All arms share one learning rate, not searched."
        )
        return
    if tables["search"]["inside_warmup"].any():
        yield "The search's trials ended inside their warm-up, so they never reached the rates that they stand for."
    if len(rows := tables["search"][tables["search"]["at_an_end"]]):
        yield f"The chosen rate lies at an end of the search for {listed(rows['series'].tolist())}."
