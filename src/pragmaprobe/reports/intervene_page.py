"""The page of `intervene`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import Tables, ci_columns, rows_of, short_names, where
from pragmaprobe.reports import intervene_figures as figures
from pragmaprobe.reports.page import Exhibit, Page, Section
from pragmaprobe.reports.sources import answer_sources, model_line
from pragmaprobe.reports.style import house_style
from pragmaprobe.reports.views import VERDICTS, intervals, labelled, lowest_seed, verdict_columns

_CONDITION = ["model", "prompt_format", "dataset"]
_LIMITS = (
    "Intervals are 95% intervals over held-out pairs; those of a cost are over eight model-written neutral texts. The "
    "verdicts are corrected for their number, and the intervals are not.",
    "An effect is significant when its interval excludes zero and it stands out from those of shuffled labels, with a "
    "correction for the number of tests in its method. Finding no effect does not show that there is none.",
    "Steering that works shows that the model can follow the direction, and not that it does so unedited. An edit "
    "with a large cost may only have damaged the model.",
    "Steering, erasure and ablation act from the prompt's last token on. Later blocks can read the context again, so a "
    "model that survives an erasure may still use intent.",
    "The two contexts differ in their words as well as in what they imply, and a direction can carry either.",
    VERDICTS,
)


def conditions(tables: Tables) -> Iterator[tuple[str, str, dict[str, pd.DataFrame]]]:
    """Each model, format and set: its name, the ending of its figures' names, and its rows at the lowest seed."""
    shown, keys = (
        lowest_seed(tables, "method", "source", "tuned"),
        labelled(tables["separation"]).drop_duplicates(_CONDITION),
    )
    for number, (_, key) in enumerate(keys.iterrows(), 1):
        own = {name: rows for name, table in shown.items() if len(rows := where(table, **key[_CONDITION]))}
        name = key["series"] + (f" on {key['dataset']}" if keys["dataset"].nunique() > 1 else "")
        yield name, (f"-{number}" if len(keys) > 1 else ""), own


def intervene_page(tables: Tables, finding: str, skipped: Sequence[str], record: Mapping[str, Any]) -> Page:
    found = list(conditions(tables))
    sections = [Section("Does the model tell the contexts apart?", [_separation(found, record)])]
    with house_style():
        for name, suffix, own in found:
            for section in _methods(own, suffix, record):
                title = (f"{name}: " if len(found) > 1 else "") + section.title
                sections.append(Section(title, section.exhibits, section.points))
    design = [*(_design(name, own, record) for name, _, own in found), *_fits(record), *skipped]
    sections += [Section("Design, and what was skipped", points=design), Section("Limits", points=_LIMITS)]
    method = "Layer i is the residual stream after block i. Directions are fitted at the prompt's last token."
    return Page("pragmaprobe: interventions", finding, [*sections, answer_sources(tables, record, method)])


def _separation(found: Sequence[tuple[str, str, Tables]], record: Mapping[str, Any]) -> Exhibit:
    rows = pd.concat(own["separation"].assign(name=name) for name, _, own in found)
    table = {"Model": rows["name"], "Separation": intervals(rows, ("separation", "low", "high"), "+.2f")}
    table["Margin, literal context"] = intervals(rows, ci_columns("literal_margin"), "+.1f")
    table["Non-literal context"] = intervals(rows, ci_columns("implied_margin"), "+.1f")
    table |= {"Told apart": rows["told_apart"], "Not": rows["not_told_apart"], "Reversed": rows["reversed"]}
    caption = (
        "The margin is the log-probability of the implied reading minus that of the literal one, in nats. The "
        "separation is how much higher it lies in the non-literal context than in the literal one. A pair is told "
        f"apart from {record['settings']['least_gap']:g} nats."
    )
    return Exhibit(caption, pd.DataFrame(table))


def _methods(tables: Tables, suffix: str, record: Mapping[str, Any]) -> Iterator[Section]:
    sources = dict.fromkeys(source for table in tables.values() for source in table.get("source", ()))
    for source in sources:
        own = {
            name: rows
            for name, table in tables.items()
            if "source" in table and len(rows := where(table, source=source))
        }
        ending, origin = (
            suffix + ("-stimuli" if source == "stimuli" else ""),
            (", with the stimuli's direction" if source == "stimuli" else ""),
        )
        for title, name, build in _SECTIONS:
            if name in own:
                yield Section(title + origin, build(own, ending))
    if "patch" in record["methods"] and tables["separation"]["told_apart"].iloc[0] < 2:
        yield Section("Patching", points=["Fewer than two pairs are told apart, so there is no difference to recover."])
    if "lens" in tables:
        caption = (
            "Each layer, read through the model's own final norm and head, in all held-out pairs. It edits nothing."
        )
        yield Section("Lens", [Exhibit(caption, figures.lens_figure(tables["lens"]), f"lens{suffix}", tables=["lens"])])
    grafts = tables["graft"].groupby("tuned", sort=False) if "graft" in tables else []
    for number, (tuned, rows) in enumerate(grafts, 1):
        exhibits = _grafts(
            rows, rows_of(tables, "depth_sweep"), suffix + (f"-tuned{number}" if len(grafts) > 1 else "")
        )
        yield Section(f"Grafts from {short_names(record['tuned'])[tuned]}", exhibits)


def _steering(tables: Tables, suffix: str) -> list[Exhibit]:
    rows = tables["steering"]
    effect = figures.steering_figure(rows, ("change", "low", "high"), "Change in margin (nats)")
    cost = figures.steering_figure(rows, ci_columns("kl"), "KL on neutral text (nats)")
    exhibits = [
        Exhibit(
            "The change in the margin, over both contexts. All directions are pushed equally far.",
            effect,
            f"steering{suffix}",
            tables=["steering"],
        ),
        _claims(tables, "steer", "The slope of each line, in nats for each spread."),
        Exhibit(
            "What the same pushes cost, for each token of a neutral reply.",
            cost,
            f"steering-cost{suffix}",
            tables=["steering"],
        ),
    ]
    if "sample_answers" in tables:
        answers = tables["sample_answers"]
        names = [f"{row.direction} {row.strength:+g}" if row.strength else "unedited" for row in answers.itertuples()]
        texts = answers["answer"] + answers["cut_off"].map({True: " [...]", False: ""})
        table = answers.assign(name=names, text=texts).pivot(index=["item", "question"], columns="name", values="text")
        table = table[list(dict.fromkeys(names))].reset_index().drop(columns="item").rename(columns=str.capitalize)
        caption = f"Greedy answers in the literal context, steered at layer {answers['layer'].iloc[0]}, and not scored."
        exhibits.append(Exhibit(caption, table, prose=True))
    return exhibits


def _erasure(tables: Tables, suffix: str) -> list[Exhibit]:
    rows = tables["erasure"]
    caption = (
        "LEACE at one layer, or at each of a range. Intent is read in the held-out groups, at the last erased "
        "layer: by the probe of the unerased training groups, and by a new one that is cross-validated among the "
        "erased states. Where either stays above 50%, the erasure was not complete."
    )
    change = f"The change in the separation, which is {rows['separation'].iloc[0]:+.2f} nats in these pairs."
    return [
        Exhibit(caption, figures.erasure_figure(rows), f"erasure{suffix}", tables=["erasure"]),
        _claims(tables, "erase", change),
    ]


def _patching(tables: Tables, suffix: str) -> list[Exhibit]:
    exhibits = []
    for into, rows in tables["patching"].groupby("into", sort=False):
        caption = (
            f"The {into} context gets the other's states, in {rows['pairs'].max()} of the pairs that are told apart. "
            "100% is the whole separation. Scrambled is the same change, with its dimensions shuffled."
        )
        exhibits.append(
            Exhibit(caption, figures.patching_figure(rows), f"patching-{into}{suffix}", tables=["patching"])
        )
        if len(tokens := where(rows, span="token", direction="whole")):
            caption = "One token of the utterance at a time. Intervals, controls and costs are in tables/patching.csv."
            exhibits.append(
                Exhibit(caption, figures.token_figure(tokens), f"patching-tokens-{into}{suffix}", tables=["patching"])
            )
        whole = rows[(rows["direction"] == "whole") & (rows["span"] != "token")]
        costs = whole.assign(cost=intervals(whole, ci_columns("kl"), ".3f")).pivot(
            index="layer", columns="span", values="cost"
        )
        caption = "The KL, in nats, when the same changes are made to neutral text."
        exhibits.append(Exhibit(caption, costs[whole["span"].unique()].reset_index().rename(columns=str.capitalize)))
    if len(rows_of(tables, "claims", method="patch")):
        exhibits.append(_claims(tables, "patch", "The share that one direction recovers; 1 is the whole separation."))
    return exhibits


def _heads(tables: Tables, suffix: str) -> list[Exhibit]:
    rows, ablated = where(tables["heads"], direction="intent"), tables["ablation"]
    caption = (
        f"What each head writes along the intent direction of layer {rows['layer'].iloc[0]}, as a gap between the two "
        "levels in the training groups. Crosses mark the heads that are ablated."
    )
    table = {"Chosen by": ablated["direction"], "Heads": ablated["heads"]}
    table["Change in the gap"] = intervals(ablated, ci_columns("gap_change"), "+.2f")
    table["Change in separation"] = intervals(ablated, ("change", "low", "high"), "+.3f")
    table["KL on neutral text"] = intervals(ablated, ci_columns("kl"), ".3f")
    ablation = (
        "Each set of heads is held at its mean output, in the held-out pairs, where the gap along the intent "
        f"direction is {ablated['gap'].iloc[0]:.2f}. Blocks count from 1, and heads from 0."
    )
    return [
        Exhibit(caption, figures.heads_figure(rows), f"heads{suffix}", tables=["heads"]),
        Exhibit(ablation, pd.DataFrame(table)),
        _claims(tables, "heads", "The top heads together, against those that the controls chose."),
    ]


_SECTIONS = (
    ("Steering", "steering", _steering),
    ("Erasure", "erasure", _erasure),
    ("Patching", "patching", _patching),
    ("Attention heads", "heads", _heads),
)


def _grafts(rows: pd.DataFrame, sweep: pd.DataFrame, suffix: str) -> list[Exhibit]:
    caption = (
        "The change from the model that receives the blocks, in all held-out pairs. Scrambled is the same update, "
        "with its entries shuffled. Embedding, final norm and head are never grafted."
    )
    if len(sweep):
        caption += f" The sweep tuned each range by itself, and tested {sweep['n'].max()} questions."
    margins = where(rows, metric="margin")
    table = {"Graft": margins["graft"], "Blocks": margins["layers"]}
    table["Change in the gold's lead"] = intervals(margins, ("change", "low", "high"), "+.3f")
    table["Share of the gain (%)"] = intervals(margins, ci_columns("share"), ".0f", 100)
    table["Change in separation"] = intervals(where(rows, metric="separation"), ("change", "low", "high"), "+.2f")
    table["KL on neutral text"] = (
        pd.Series(intervals(margins, ci_columns("kl"), ".3f")).replace("undefined", "").tolist()
    )
    shares = (
        "The gold's lead is over the best other option, in nats per token, as in layer-depth. Into the tuned model, "
        "the share is that which is lost. Shares need not add up, as blocks work together."
    )
    return [
        Exhibit(caption, figures.graft_figure(rows, sweep), f"graft{suffix}", tables=["graft", "depth_sweep"]),
        Exhibit(shares, pd.DataFrame(table)),
    ]


def _claims(tables: Tables, method: str, caption: str) -> Exhibit:
    rows = where(tables["claims"], method=method)
    table = {"Layers": rows["layers"]} | ({"Outcome": rows["outcome"]} if rows["outcome"].nunique() > 1 else {})
    table["Intent"] = intervals(rows, ("effect", "low", "high"), "+.3f")
    table["Shuffled labels"] = [f"{row.shuffled_min:+.3f} to {row.shuffled_max:+.3f}" for row in rows.itertuples()]
    table["Form"] = intervals(rows, ci_columns("form"), "+.3f")
    outdone = {"Outdoes form": rows["beats_form"].map({True: "yes", False: "no"})}
    verdicts = verdict_columns(rows, in_points=False)
    return Exhibit(caption, pd.DataFrame(table | verdicts | outdone))


def _design(name: str, tables: Tables, record: Mapping[str, Any]) -> str:
    pairs, train = tables["pairs"], record["data"][tables["pairs"]["dataset"].iloc[0]]["train"]
    layers, edited = tables["separation"]["layers"].iloc[0].replace(" ", ", "), pairs["group"][pairs["edited"]]
    return (
        f"{name}: edits at layers {layers}, fitted on {train['questions'] // 2} pairs ({train['name']}), and "
        f"measured on {len(edited)} of the {len(pairs)} held-out pairs: {', '.join(edited)}. "
        "Patching draws its pairs from those that are told apart."
    )


def _fits(record: Mapping[str, Any]) -> list[str]:
    def line(role: str, facts: Mapping[str, Any], at: int) -> str:
        factor, levels = facts["factors"][at], " to ".join(facts["levels"][at])
        return f"{role} is the factor {factor} of {facts['name']}, from {levels}, fitted on half of its groups."

    stimuli = record["stimuli"]
    lines = [
        line("The form direction", stimuli["form"], 0),
        line("The stimuli's intent direction", stimuli["intent"], -1),
    ]
    tuned = [f"The tuned checkpoint {model_line(name, facts)}" for name, facts in record.get("tuned", {}).items()]
    return [" ".join((*lines, *dict.fromkeys(facts["credit"] for facts in stimuli.values()))), *tuned]
