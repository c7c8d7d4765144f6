"""The page of `trace`, laid out from its tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import METHOD_NAMES, SHUFFLED, Tables, ci_columns, short_names
from pragmaprobe.reports import trace_figures
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import headed, model_line, settings_line
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import VERDICTS, interval, intervals, verdict_columns

Names = dict[str, str]
_SHARE = ("recovered", "low", "high")
_CHANGE = ("difference", "low", "high")
_LIMITS = (
    "A patch shows where information that the model uses can be found, and not how it is computed. A share near zero "
    "at one token leaves room for information that is spread over several.",
    "A share is of the model's own effect. Where that effect is small, so is what was traced: read the shares beside "
    "the behaviour. DAS's two controls are shares of that same effect, and a share under another question is of that "
    "question's own.",
    "The intervals are over items, for the subspaces as they were fitted. Stars and verdicts are corrected for all the "
    "layers and regions of one model and method, by Bonferroni's rule.",
    "Each region's focus is its first layer with at least three quarters of its largest significant share. That "
    "is chosen on these items, so the share that chose it, the whole state's by default, may be slightly too high.",
    f"{VERDICTS} Here the bound is a share of the model's effect.",
)
_METHOD = (
    "An interchange (activation patching) runs a row with the residual stream of its source, at one layer and at a "
    "region's last token. Layer 0 is the first block's input, and layer i the output of block i. Subspaces are fitted "
    "without the item that they patch. DAS is distributed alignment search (Geiger et al. 2024), and the log odds are "
    "those of CausalGym (Arora, Jurafsky and Potts 2024). Every number here is in tables/, and the versions and hashes "
    "are in run.json."
)


def trace_page(
    tables: Tables,
    finding: str,
    notes: Sequence[str],
    texts: Sequence[Sequence[str]] | None,
    record: Mapping[str, Any],
) -> Page:
    names = short_names(tables["behaviour"]["model"])
    with house_style():
        sections = [
            Section("Where the meaning is carried", list(_map(tables))),
            Section("What the model saw, and how it answered", list(_behaviour(tables, texts, names))),
            Section("Controls", list(_controls(tables, names))),
            Section("Did tuning build it, or learn to read it?", list(_tuning(tables, names))),
        ]
    sources = [*(model_line(*each) for each in record["models"].items()), record["data"]["credit"]]
    closing = [
        Section("Design, and what was skipped", [Exhibit("The items.", headed(tables["data"]))], notes),
        Section("Limits", points=_LIMITS),
        Section("Method and sources", points=list(filter(None, [*sources, settings_line(record), _METHOD]))),
    ]
    return Page("pragmaprobe: tracing what is meant", finding, [*sections, *closing])


def _map(tables: Tables) -> Iterator[Exhibit]:
    if "trace" not in tables:
        return
    caption = (
        "Each text was given one hidden state from its source: its twin, which means the opposite. A cell says how "
        "far that moved the answer: 100% is as far as the source's own prompt does, and a star marks a significant "
        "share. The state is patched whole, or only along one direction that was fitted on other items. A region "
        "stands for its last token, and 'last' is the token just before the answer. Shuffled labels show how much an "
        "arbitrary direction carries."
    )
    yield Exhibit(caption, trace_figures.maps(tables), "map", tables=["trace"])
    yield Exhibit(
        "The same shares, with 95% intervals over items.", trace_figures.curves(tables), "layers", tables=["trace"]
    )


def _behaviour(tables: Tables, texts: Sequence[Sequence[str]] | None, names: Names) -> Iterator[Exhibit]:
    if texts:
        example = pd.DataFrame(texts, columns=["Prompt", "Right answer"])
        example.insert(0, "Role", ["A row", "Its source"])
        yield Exhibit("One pair. Each row is also the source of its own source.", example, prose=True)
    rows = tables["behaviour"]
    table = {
        "Model": rows["model"].map(names),
        "Question": rows["question"].map({"ask": "the main one", "other_ask": "the other"}),
        "Accuracy (%)": intervals(rows, ci_columns("accuracy"), ".0f", 100),
        "Effect (nats)": intervals(rows, ci_columns("interaction"), "+z.2f"),
        "Items that show it": [f"{share:.0%}" for share in rows["items_with_interaction"]],
        "Significant": rows["has_effect"].map({True: "yes", False: "no"}),
    }
    caption = (
        "The effect is how far the log odds of the two answers move, in the right direction, from a row to its source: "
        "in crossed items, the interaction. A liking for one answer cannot move it, though it can hold accuracy at "
        "50%. A question is traced only where the effect is significant."
    )
    yield Exhibit(caption, pd.DataFrame(table))
    if "behaviour_contrasts" in tables:
        rows = tables["behaviour_contrasts"]
        table = {"Model": rows["model"].map(names), "Against": rows["against"].map(names)}
        table["Change in the effect (nats)"] = intervals(rows, _CHANGE, "+z.2f")
        yield Exhibit(
            "The models' effects, paired by item.", pd.DataFrame(table | verdict_columns(rows, in_points=False))
        )


def _controls(tables: Tables, names: Names) -> Iterator[Exhibit]:
    if "focus" not in tables:
        return
    rows = tables["focus"].merge(tables["trace"])
    table = _site(rows, names) | {
        "Patch": rows["method"].map(METHOD_NAMES),
        "Recovered (%)": intervals(rows, _SHARE, "z.0f", 100),
    }
    table["Log odds (nats)"] = intervals(rows, ci_columns("log_odds"), "+z.2f")
    if "directions" in tables:
        cosines = rows.merge(tables["directions"], "left")["cosine"]
        table["Cosine with the answer"] = [interval([cosine], ".2f", "") for cosine in cosines]
    caption = (
        "At each region's focus, the first layer at which it carries most of what it ever does. A cosine near 1 means "
        "that the direction is only the answer word's own (its unembedding). DAS is trained to move the answer, and so "
        "can pass 100%."
    )
    yield Exhibit(caption, pd.DataFrame(table))
    if "controls" in tables and len(rows := tables["focus"].merge(tables["controls"])):
        table = _site(rows, names) | {
            "Patch": rows["method"].map(METHOD_NAMES),
            "Control": rows["control"].replace(SHUFFLED, METHOD_NAMES[SHUFFLED]),
            "Control recovers (%)": intervals(rows, ci_columns("control_recovered"), "z.0f", 100),
            "Patch less control": intervals(rows, _CHANGE, "+z.0f", 100),
            "Verdict": verdict_columns(rows)["Verdict"],
        }
        caption = (
            "A patch should beat shuffled labels, and DAS also the same training with arbitrary answer words and in "
            "the untrained model. A direction that carries the meaning, and not one word, still works under another "
            "question. If a direction from another phenomenon works too, the two share it. The verdict is on the "
            "difference."
        )
        yield Exhibit(caption, pd.DataFrame(table))


def _tuning(tables: Tables, names: Names) -> Iterator[Exhibit]:
    if "tuning" not in tables:
        return
    rows = tables["tuning"]
    caption = (
        "The gain is how much further the means' direction moves the answer in the tuned model than in the base. It "
        "has two parts. The tuned model reads better as far as the base's own state moves its answer more than it "
        "moves the base's. The rest needs the tuned model's state, and so was built by tuning. With 95% intervals, "
        "paired by item."
    )
    yield Exhibit(caption, trace_figures.tuning(rows, names), "tuning", tables=["tuning"])
    table = _site(rows.rename(columns={"tuned": "model"}), names) | {"Contrast": rows["contrast"]}
    table["Nats"] = intervals(rows, _CHANGE, "+z.3f")
    caption = (
        "A site's last three rows are changes from the receiving model's own patch. What is built is built below the "
        "site, and what is read is read above it, so a late site leaves little to read."
    )
    yield Exhibit(caption, pd.DataFrame(table | verdict_columns(rows, in_points=False)))


def _site(rows: pd.DataFrame, names: Names) -> dict[str, Any]:
    model = {"Model": rows["model"].map(names)} if len(names) > 1 else {}
    return model | {"Region": rows["region"], "Layer": rows["layer"]}
