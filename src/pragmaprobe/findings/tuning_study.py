"""Say whether the paper's ordering holds, what tuning cost, and what changed inside."""

from collections.abc import Iterable, Iterator, Sequence

from pragmaprobe.analysis.verdicts import significant_in_every_seed
from pragmaprobe.data.tidy import EFFECT, Tables, rows_of, where
from pragmaprobe.findings.context import points
from pragmaprobe.findings.paths import difference_sentences
from pragmaprobe.findings.training import search_sentences
from pragmaprobe.findings.verdicts import verdict_sentences
from pragmaprobe.reports.sweep_sections import by_condition
from pragmaprobe.sentences import listed, paragraphs

SMALL_CHECK = 200
"""With fewer items to a task, a loss of several points would go unseen."""


def tuning_finding(tables: Tables, factors: Sequence[str]) -> str:
    parts: list[Iterable[str]] = []
    for own, _, _ in by_condition(tables, "objective"):
        model, prompt_format = own["arms"][["model", "prompt_format"]].iloc[0]
        opening = f"{model}, {prompt_format} format, tuned on {listed(own['arms']['train'].unique())}."
        parts += [[opening, *_ordering(own), *_answers(own)], _retention(own)]
        if inside := [sentence for factor in reversed(factors) for sentence in _inside(own, factor)]:
            parts.append(["In the hidden states, a change counts where it is significant in every seed.", *inside])
        parts += [_paths(own), search_sentences(own["arms"], own.get("search"), "series")]
    return paragraphs(*parts)


def _ordering(tables: Tables) -> Iterator[str]:
    rows = where(tables["contrasts"], objective="dpo", versus="sft", metric="accuracy")
    if len(rows):
        one = rows["series"].nunique() == 1
        cases = rows["dataset"] + ("" if one else " (" + rows["series"] + ")")
        shown = rows["verdict"] == EFFECT
        verdicts = {
            "holds on": shown & (rows["difference"] > 0),
            "is reversed on": shown & (rows["difference"] < 0),
            "is not shown on": ~shown,
        }
        named = cases + " (" + [points(row) for _, row in rows.iterrows()] + ")"
        clauses = [f"{verdict} {listed(named[which].tolist())}" for verdict, which in verdicts.items() if which.any()]
        yield f"By multiple choice, the paper's ordering of DPO above SFT {'; it '.join(clauses)}."
        yield from verdict_sentences(rows, "tests of that ordering")


def _answers(tables: Tables) -> Iterator[str]:
    for series, rows in where(tables["contrasts"], versus="base", metric="accuracy").groupby("series", sort=False):
        moves = [f"{row['dataset']} ({points(row)})" for _, row in rows[rows["verdict"] == EFFECT].iterrows()]
        rest = " and nowhere else" if len(moves) < len(rows) else ""
        yield f"{series} significantly changed accuracy " + (
            f"on {listed(moves)}{rest}." if moves else "on no test set."
        )


def _paths(tables: Tables) -> Iterator[str]:
    """The answers have their own tests, at the end of training."""
    if len(rows := rows_of(tables, "model_contrasts")):
        yield from difference_sentences(rows[(rows["rival"] != "base") & rows["layer"].notna()], tables["dynamics"])


def _retention(tables: Tables) -> Iterator[str]:
    if len(rows := rows_of(tables, "retention")):
        falls = rows[rows["reliable"] & (rows["difference"] < 0)]
        tested = [series for series in rows["series"].unique() if series != "base"]
        untested = [series for series in tables["arms"]["series"].unique() if series not in tested]
        named = (falls["task"] + " after " + falls["series"]).unique()
        small = f"On as few as {rows['n'].min()} items, retention is a check for collapse only. "
        yield (small if rows["n"].min() < SMALL_CHECK else "") + (
            f"General ability significantly fell on {listed(named)}."
            if len(falls)
            else f"No general task significantly fell after {listed(tested or ['no tuning'])}."
        )
        yield from verdict_sentences(rows[rows["layers"] != "base"], "tests of retention")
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
            yield f"{series} {', and '.join(clauses)}."
