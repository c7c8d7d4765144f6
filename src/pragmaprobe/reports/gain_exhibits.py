"""What a gain in accuracy is made of, for `compare` and for the sweeps. In the tables, `series` names each model."""

from collections.abc import Iterator

import pandas as pd

from pragmaprobe.data.tidy import FROM_CONTEXT, WITHOUT_CONTEXT, ci_columns, where
from pragmaprobe.reports.page import Exhibit
from pragmaprobe.reports.views import interval, intervals, verdict_columns

MOST_LISTED = 5
"""Of the questions that one model fixed on one test set, and as many that it broke."""
MOST_WITH_A_LIST = 8
_CHANGE = ["difference", "joint_low", "joint_high"]


def context_exhibits(contrasts: pd.DataFrame) -> Iterator[Exhibit]:
    against_base = where(contrasts, versus="base")
    if (rest := where(against_base, metric=FROM_CONTEXT)).empty:
        return
    whole, blind = (
        rest[["series", "dataset"]].merge(where(against_base, metric=metric))
        for metric in ("accuracy", WITHOUT_CONTEXT)
    )
    table = {
        "Test set": rest["dataset"].tolist(),
        "Model": rest["series"].tolist(),
        "Gain": intervals(whole, _CHANGE, "+z.1f", 100),
        "Without the context": intervals(blind, _CHANGE, "+z.1f", 100),
        "Share left (%)": [interval(row, "z.0f", "") for row in 100 * blind[ci_columns("share")].to_numpy(float)],
        "Needs the context": intervals(rest, _CHANGE, "+z.1f", 100),
    }
    caption = (
        "Does the gain need the situation? Each model and the base also choose among the options alone, with no "
        "context, utterance or question. A gain that remains there cannot come from reading the situation. "
        "Changes are in points, with 95% intervals over seeds and items. The verdict is on the part that needs the "
        "context."
    )
    verdicts = verdict_columns(rest)
    yield Exhibit(caption, pd.DataFrame(table | {name: verdicts[name] for name in ("Verdict", "Detectable")}))


def pair_exhibit(tests: pd.DataFrame) -> Exhibit:
    table = {"Model": tests["series"], "Test set": tests["dataset"], "Pairs": tests["pairs"]}
    table["Both right"], table["Both wrong"] = (
        intervals(tests, [name], ".4g") for name in ("both_right", "both_wrong")
    )
    caption = (
        "Do the answers follow the context? The two questions of a pair differ only in their context, so a model that "
        "ignores it never gets both right, and one that follows it at random gets both wrong just as often. The exact "
        "test sets the two counts against each other, corrected for the number of rows. An effect must also "
        "hold over the seeds."
    )
    return Exhibit(caption, pd.DataFrame(table | verdict_columns(tests)))


def flip_exhibits(flips: pd.DataFrame, runs: pd.DataFrame) -> Iterator[Exhibit]:
    """`runs` has a row for each finished model's `series`, `run` and `dataset`, also where nothing changed."""
    counts, lists = [], []
    for (dataset, series), own_runs in runs.groupby(["dataset", "series"], sort=False):
        row = {"Test set": dataset, "Model": series, "Runs": len(own_runs)}
        for change in ("fixed", "broken"):
            own = where(flips, dataset=dataset, series=series, change=change)
            times = own.groupby("id", sort=False)["id"].transform("size")
            row[change.capitalize()] = f"{len(own) / len(own_runs):.4g}"
            row[f"{change.capitalize()} in every run"] = own.loc[times == len(own_runs), "id"].nunique()
            own = own.assign(times=times, runs=len(own_runs)).drop_duplicates("id")
            turns = own.groupby(["times", "phenomenon"]).cumcount()
            lists.append(
                own.assign(turn=turns).sort_values(["times", "turn"], ascending=[False, True]).head(MOST_LISTED)
            )
        counts.append(row)
    table = pd.DataFrame(counts)
    if table["Runs"].max() == 1:
        table = table[["Test set", "Model", "Fixed", "Broken"]]
    caption = "The questions that the base got wrong and the tuned model right, and the reverse, as means over runs."
    yield Exhibit(caption, table)
    if len(listed := pd.concat(lists[: 2 * MOST_WITH_A_LIST])):
        caption = (
            f"Up to {MOST_LISTED} questions that each model fixed and broke: first those that most of its runs share, "
            "from each phenomenon in turn. The wrong answer is the base's where a question was fixed, and else the "
            "tuned model's. flips.csv has them all."
        ) + (
            f" These are the first {MOST_WITH_A_LIST} rows of the table above." if len(table) > MOST_WITH_A_LIST else ""
        )
        yield Exhibit(caption, _listed(listed), prose=True)


def _listed(flips: pd.DataFrame) -> pd.DataFrame:
    changes = [
        f"{row.series}: {row.change}" + (f" in {row.times} of {row.runs} runs" if row.runs != 1 else "")
        for row in flips.itertuples()
    ]
    texts = {"question": "Question", "gold": "Right answer", "answer": "Wrong answer"}
    shown = {heading: flips[column].tolist() for column, heading in texts.items() if column in flips}
    return pd.DataFrame({"Change": changes, "Item": (flips["dataset"] + ": " + flips["id"]).tolist(), **shown})
