"""What the pages of `evaluate` and `prompting` both show. Each takes the tables of one test set."""

from collections.abc import Iterator, Mapping

import pandas as pd

from pragmaprobe.data.tidy import Tables, where
from pragmaprobe.plots.drawing import title
from pragmaprobe.reports.forest import grid, row_height
from pragmaprobe.reports.page import Exhibit
from pragmaprobe.reports.style import wrapped_panels
from pragmaprobe.reports.views import labelled, lowest_seed, percent


def by_dataset(tables: Tables, main: str) -> Iterator[tuple[str, str, dict[str, pd.DataFrame]]]:
    """Each set's name, the ending of its figures' names, and its rows of the tables, each with a `series`."""
    shown = {
        name: labelled(table, tables[main]) if {"model", "prompt_format"} <= set(table) else table
        for name, table in lowest_seed({name: t for name, t in tables.items() if "dataset" in t}).items()
    }
    datasets = tables[main]["dataset"].unique()
    for number, dataset in enumerate(datasets, 1):
        own = {name: rows for name, table in shown.items() if len(rows := where(table, dataset=dataset))}
        yield dataset, (f"-{number}" if len(datasets) > 1 else ""), own


def error_exhibit(tables: Tables, suffix: str) -> Exhibit:
    errors, shown = tables["errors"], tables["accuracy"]
    if "human_errors" in tables:
        people = tables["human_errors"].assign(series="People", method="all")
        errors, shown = (pd.concat([table, people], ignore_index=True) for table in (errors, shown))
    kinds = (errors["phenomenon"] + ": " + errors["choice_type"]).str.removeprefix(": ")
    shares = errors.assign(kind=kinds).pivot_table("share", "kind", ["series", "method"])
    conditions = shown.drop_duplicates(["series", "method"]).groupby("series", sort=False)["method"]
    figure, axes = wrapped_panels(len(conditions), row_height(len(shares)) + 0.4, sharey=True)
    figure.set_figwidth(2.8 + min(len(conditions), 3) * max(0.33 * conditions.size().max(), 2))
    for axis, (series, methods) in zip(axes, conditions, strict=True):
        own = shares.reindex(columns=[(series, method) for method in methods]).set_axis(list(methods), axis=1)
        grid(axis, own.fillna(0), errors["share"].max())
        title(axis, series)
    caption = "Which kind of wrong option was chosen, in per cent of all the phenomenon's answers."
    return Exhibit(caption, figure, f"errors{suffix}", tables=["errors", "human_errors"])


def order_exhibit(tables: Tables) -> Exhibit:
    rows = tables["order_sensitivity"]
    table = {
        "Model": rows["series"],
        "Method": rows["method"],
        "Orders": rows["orders"],
        "Worst order (%)": percent(rows["worst_order"]),
        "Best order (%)": percent(rows["best_order"]),
        "Same option in all orders (%)": percent(rows["consistency"]),
        "Favourite number": ["" if pd.isna(number) else f"{number:.0f}" for number in rows["favourite"]],
        "Chosen (%)": percent(rows["favourite_share"]),
        "Right (%)": percent(rows["gold_share"]),
    }
    caption = (
        "Sensitivity to the order of the options. The worst and the best are among the orders that all questions have. "
        "The last two columns say how often the favourite number is chosen, "
        "and how often it is the right one. A model that reads the options picks the same one in every order."
    )
    return Exhibit(caption, pd.DataFrame(table))


def level_exhibit(levels: pd.DataFrame) -> Exhibit:
    names: Mapping[str, str] = {
        "chance": "Chance",
        "longest_option": "Longest option",
        "shortest_option": "Shortest option",
        "human": "People",
    }
    table = {heading: percent(levels[column], "not known") for column, heading in names.items()}
    return Exhibit("Accuracy (%) without reading the question, and that of people.", pd.DataFrame(table))
