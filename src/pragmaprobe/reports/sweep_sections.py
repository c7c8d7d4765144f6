"""The sections that the pages of the sweeps share."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from pragmaprobe.data.tidy import FROM_CONTEXT, WITHOUT_CONTEXT, Tables, arm_names, rows_of, where
from pragmaprobe.plots.palettes import colours
from pragmaprobe.reports import depth_figures as figures
from pragmaprobe.reports.change_exhibits import change_exhibits
from pragmaprobe.reports.gain_exhibits import context_exhibits, flip_exhibits, pair_exhibit
from pragmaprobe.reports.page import Exhibit, Section
from pragmaprobe.reports.sources import headed, model_line, provenance, settings_line, spelled_out
from pragmaprobe.reports.views import VERDICTS, interval, intervals, percent, verdict_columns

LIMITS = (
    "Intervals are 95% intervals over test items, clustered by group, unless they are said to be across seeds. Those "
    "over items do not cover the variation between training runs: repeat --seed to see it.",
    "A difference is significant when an exact paired test stays under 0.05 after Holm's correction. One interval "
    "can exclude zero while its difference is not significant. With several seeds, an effect also needs its "
    "interval over seeds and items to exclude zero.",
    VERDICTS,
    "Accuracy ranks the written options by their probability. It does not show what the model would answer freely, and "
    "it can rise because the model learns what right answers tend to sound like. The test without the context "
    "measures that, on prompts unlike those of training, and so may understate it.",
    "A shift shows that the states moved, not that they moved towards the speaker's meaning. The measures on the "
    "stimuli show where to, but not that the answers follow them. Their bands are not corrected across arms.",
)


def by_condition(tables: Tables, varied: str) -> Iterator[tuple[Tables, str, str]]:
    """Each model and format's rows, with `series` naming the arms; and what its titles and its files' names end in."""
    conditions = tables["arms"][["model", "prompt_format"]].drop_duplicates().to_numpy().tolist()
    for number, (model, prompt_format) in enumerate(conditions, 1):
        own = {
            name: where(table, model=model, prompt_format=prompt_format) if "model" in table else table
            for name, table in tables.items()
            if name != "predictions"
        }
        for name, table in own.items():
            if "layers" in table:
                own[name] = table.assign(series=arm_names(table, own["arms"], varied))
        if "model_contrasts" in own:
            own["model_contrasts"] = own["model_contrasts"].rename(columns={"arm": "series", "against": "rival"})
        yield (own, f": {model}, {prompt_format}", f"-{number}") if len(conditions) > 1 else (own, "", "")


def palette_of(tables: Tables) -> dict[str, str]:
    return colours(tables["arms"]["series"].unique())


def answers(tables: Tables, suffix: str) -> list[Exhibit]:
    depth = tables["depth"]
    exhibits = [
        Exhibit(
            "Accuracy, with options ranked by mean log-probability per token. Bars are 95% intervals, and each seed "
            "has its own point.",
            figures.accuracy(tables),
            f"accuracy{suffix}",
            tables=["depth", "baselines"],
        ),
        Exhibit(
            "The margin is the gold option's lead over the best other option, in nats per token. Its log-probability "
            "is summed over its tokens. Changes are paired with the base, question by question.",
            _summary(depth),
        ),
        Exhibit(
            "Paired changes from the base. DPO can widen the margin while it makes the gold answer less likely.",
            figures.changes(tables),
            f"changes{suffix}",
            tables=["depth"],
        ),
    ]
    exhibits += context_exhibits(tables["contrasts"])
    if depth["metric"].isin(list(figures.READINGS)).any():
        caption = (
            "Accuracy where the literal and where the implied reading is right, and on both questions of a pair. A "
            "model that learns only to avoid the other two kinds of option gains on all three."
        )
        exhibits.append(Exhibit(caption, figures.readings(tables), f"readings{suffix}", tables=["depth"]))
    if len(tests := rows_of(tables, "pair_tests")):
        exhibits.append(pair_exhibit(tests))
    return exhibits


def flips(tables: Tables) -> list[Exhibit]:
    if "flips" not in tables:
        return []
    tested = tables["answers"][tables["answers"]["layers"] != "base"]
    return list(flip_exhibits(tables["flips"], tested[["series", "seed", "dataset"]].drop_duplicates()))


def shift(tables: Tables, suffix: str) -> Exhibit:
    return Exhibit(
        "The relative shift of the residual stream at the prompt's last token, at each layer, as a mean over test "
        "questions with a 95% band. "
        "Layers below a tuned range cannot move.",
        figures.shift(tables),
        f"shift{suffix}",
        tables=["shift"],
    )


def changes(tables: Tables, suffix: str) -> list[Exhibit]:
    return change_exhibits(tables, palette_of(tables), suffix)


def training(tables: Tables, suffix: str) -> list[Exhibit]:
    curves = Exhibit(
        "Each step's batch, before its update. Dotted lines mark the untuned model.",
        figures.training(tables["training"]),
        f"training{suffix}",
        tables=["training"],
    )
    return [curves, _arms(tables["arms"])]


def _summary(depth: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for dataset, of_dataset in depth.groupby("dataset", sort=False):
        for (name, seed), arm in of_dataset.groupby(["series", "seed"], sort=False):
            if name == "base" and seed != depth["seed"].min():
                continue
            metric = arm.set_index("metric")
            level = ["value", "low", "high"]
            change = ["difference", "difference_low", "difference_high"]
            rows.append(
                {
                    "Test set": dataset,
                    "Tuning": name if name == "base" or depth["seed"].nunique() == 1 else f"{name}, seed {seed}",
                    "Accuracy (%)": interval(100 * metric.loc["accuracy", level], ".1f"),
                    "Change (points)": interval(100 * metric.loc["accuracy", change], "+.1f", missing=""),
                    "Gold margin": interval(metric.loc["margin", level], ".2f"),
                    "Gold log-probability": interval(metric.loc["gold_logprob", level], ".1f"),
                    "Accuracy by sum (%)": f"{100 * metric.loc['sum_accuracy', 'value']:.1f}",
                    "Without the context (%)": percent([metric["value"].get(WITHOUT_CONTEXT)])[0],
                }
            )
    return pd.DataFrame(rows)


def _arms(arms: pd.DataFrame) -> Exhibit:
    table = {
        "Tuning": arms["series"],
        "Seed": arms["seed"],
        "Trainable parameters": arms["trainable_parameters"].map("{:,}".format),
        "Share of the model": arms["trainable_share"].map("{:.1%}".format),
        "Learning rate": arms["learning_rate"].map("{:g}".format),
        "Questions": arms["questions"],
        "Pairs": arms["pairs"],
        "Steps": arms["steps"],
        "Warm-up steps": arms["warmup_steps"],
        "Questions dropped as too long": arms["dropped_too_long"],
        "Repeated options dropped": arms["dropped_repeated_options"],
    }
    caption = "Each arm starts from the base. A range or an adapter leaves embedding, final norm and head frozen."
    return Exhibit(caption, pd.DataFrame(table))


def tests(tables: Tables, rival: str) -> Exhibit:
    contrasts = tables["contrasts"][~tables["contrasts"]["metric"].isin([WITHOUT_CONTEXT, FROM_CONTEXT])]
    ends, heading = ("joint", "Over seeds and items") if "joint_low" in contrasts else ("seed", "Across seeds")
    across = intervals(contrasts, ["difference", f"{ends}_low", f"{ends}_high"], "+.1f", 100)
    table = {
        "Test set": contrasts["dataset"],
        "Metric": contrasts["metric"].str.replace("_", " "),
        "Tuning": contrasts["series"],
        "Against": contrasts["versus"].replace({"sft": "SFT"}),
        "Difference (points)": [interval(row, "+.1f") for row in 100 * contrasts[["difference", "low", "high"]].values],
        **({heading: across} if contrasts["seeds"].max() > 1 else {}),
        **verdict_columns(contrasts),
    }
    caption = (
        f"Each arm against the base and against {rival}, averaged over seeds. The test is over items. Its correction "
        "covers all comparisons with the base, and separately those between arms."
    )
    return Exhibit(caption, pd.DataFrame(table))


def controls(tables: Tables) -> Section:
    baselines = tables["baselines"].pivot_table("accuracy", "dataset", "baseline", sort=False)
    baselines = (100 * baselines).map("{:.1f}".format).rename_axis("test set").reset_index()
    return Section(
        "Controls",
        [
            Exhibit("Accuracy (%) without reading the question.", headed(baselines)),
            Exhibit(
                "Training questions that a test set also asks are dropped before sampling.", headed(tables["data"])
            ),
        ],
    )


def sources(record: Mapping[str, Any], design: str) -> Section:
    data = [entry for role, own in record["data"].items() for entry in ([own] if role == "stimuli" else own.values())]
    points = [
        *(
            f"{name}, tuned in {model['dtype']} with its weights and any tests in float32{provenance(model)}"
            for name, model in record["models"].items()
        ),
        *(f"The judge {model_line(name, facts)}" for name, facts in record.get("judges", {}).items()),
        settings_line(record),
        *(f"The recipe of {method}: {spelled_out(recipe)}." for method, recipe in record["recipes"].items()),
        *dict.fromkeys(entry["credit"] for entry in data if entry["credit"]),
        f"{design} The prompts are our own wording. Every number here is in tables/, and the versions and hashes are "
        "in run.json.",
    ]
    return Section("Method and sources", points=points)
